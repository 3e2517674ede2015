//! Which records are still needed, and the attestation data that they share.

use std::collections::{BTreeSet, HashMap, hash_map::Entry};

use crate::{AttestationData, Root, record::RecordId};

/// Counts what needs each record: a place in a ring, a validator's latest vote, or, for a
/// promotion, a record that it promoted. A record that nothing needs is garbage.
#[derive(Default)]
pub(super) struct Holds {
    records: HashMap<RecordId, Held>,
    /// With the number of records that carry it.
    data: HashMap<Root, (AttestationData, usize)>,
    /// What may be stored and is not needed.
    pub(super) garbage: BTreeSet<RecordId>,
}

#[derive(Default)]
struct Held {
    holders: usize,
    root: Option<Root>,
    promoted_by: Option<RecordId>,
}

impl Holds {
    pub(super) fn hold(&mut self, id: RecordId) {
        self.records.entry(id).or_default().holders += 1;
    }

    /// Keeps `data` for as long as the record is held, and returns the copy that all share.
    pub(super) fn share(&mut self, id: RecordId, data: AttestationData) -> AttestationData {
        self.records.entry(id).or_default().root = Some(data.root());
        let (shared, records) = self.data.entry(data.root()).or_insert((data, 0));
        *records += 1;
        shared.clone()
    }

    /// Keeps `promotion` for as long as the record is held.
    pub(super) fn promote(&mut self, id: RecordId, promotion: RecordId) {
        let held = self.records.get_mut(&id);
        if held.is_some_and(|held| held.promoted_by.replace(promotion).is_none()) {
            self.hold(promotion);
        }
    }

    pub(super) fn release(&mut self, id: RecordId) {
        let Entry::Occupied(mut held) = self.records.entry(id) else { return };
        held.get_mut().holders -= 1;
        if held.get().holders > 0 {
            return;
        }
        let Held { root, promoted_by, .. } = held.remove();
        self.garbage.insert(id);
        if let Some(Entry::Occupied(mut shared)) = root.map(|root| self.data.entry(root)) {
            shared.get_mut().1 -= 1;
            if shared.get().1 == 0 {
                shared.remove();
            }
        }
        if let Some(promotion) = promoted_by {
            self.release(promotion);
        }
    }

    pub(super) fn is_held(&self, id: RecordId) -> bool {
        self.records.contains_key(&id)
    }

    pub(super) fn data(&self, root: Root) -> Option<&AttestationData> {
        self.data.get(&root).map(|(data, _)| data)
    }

    pub(super) fn roots(&self) -> usize {
        self.data.len()
    }
}
