use bytes::Bytes;
use kvbag_core::{Entry, store::Address};

use crate::{record::Record, shards::Slot};

/// Where a write's value comes from. Unless from the rule, the rule sees and gives empty values,
/// and none is copied under a lock.
pub(crate) enum Value {
    Ruled,
    Given(Record),
    Kept,
}

impl Value {
    #[inline]
    pub(crate) fn shown_to_rule(&self, slot: &Slot) -> Entry {
        match self {
            Self::Ruled => slot.entry(),
            Self::Given(_) | Self::Kept => Entry::new(Bytes::new(), slot.stamp),
        }
    }

    #[inline]
    pub(crate) fn len(&self, live: Option<&Slot>, ruled: &Entry) -> usize {
        match (self, live) {
            (Self::Given(record), _) | (Self::Kept, Some(Slot { record, .. })) => {
                record.value_len()
            }
            _ => ruled.value().len(),
        }
    }

    #[inline]
    pub(crate) fn into_record(self, address: Address<'_>, ruled: &Entry) -> Record {
        match self {
            Self::Given(record) => record,
            Self::Ruled | Self::Kept => Record::new(address, ruled.value()),
        }
    }

    #[inline]
    pub(crate) fn overwrite(self, slot: &mut Slot, address: Address<'_>, ruled: &Entry) {
        slot.stamp = ruled.stamp();
        if !matches!(self, Self::Kept) {
            slot.record = self.into_record(address, ruled);
        }
    }
}
