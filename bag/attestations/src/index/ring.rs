//! A FIFO ring buffer of payloads or signatures, without their bodies.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use crate::{
    AttestationData, Cap, Root, Slot, Usage, ValidatorIndex,
    floor::Floor,
    record::{RecordId, Summary},
};

#[derive(Clone)]
pub(crate) struct Item {
    pub(crate) id: RecordId,
    pub(crate) summary: Summary,
}

/// A position in the order of arrival.
pub(super) type Place = u64;

pub(crate) struct Ring {
    pub(super) cap: Cap,
    /// The slot whose finalization ends an item's use.
    final_slot: fn(&AttestationData) -> Slot,
    items: BTreeMap<Place, Item>,
    /// By root, then lowest participant.
    by_root: BTreeSet<(Root, ValidatorIndex, Place)>,
    by_slot: BTreeSet<(Slot, Place)>,
    by_final_slot: BTreeSet<(Slot, Place)>,
    bytes: u64,
    next_place: Place,
}

impl Ring {
    pub(super) fn new(cap: Cap, final_slot: fn(&AttestationData) -> Slot) -> Self {
        Self {
            cap,
            final_slot,
            items: BTreeMap::new(),
            by_root: BTreeSet::new(),
            by_slot: BTreeSet::new(),
            by_final_slot: BTreeSet::new(),
            bytes: 0,
            next_place: 0,
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage { count: self.items.len(), bytes: self.bytes }
    }

    /// Oldest first.
    pub(crate) fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    /// Oldest first.
    pub(crate) fn items_of(&self, root: Root) -> impl Iterator<Item = &Item> {
        let found: BTreeMap<_, _> = self.find(root, 0.into()..=u64::MAX.into()).collect();
        found.into_values()
    }

    /// The items of `root` whose lowest participant is in `lowest`, in that participant's order.
    pub(super) fn find(
        &self,
        root: Root,
        lowest: RangeInclusive<ValidatorIndex>,
    ) -> impl Iterator<Item = (Place, &Item)> {
        let keys =
            self.by_root.range((root, *lowest.start(), 0)..=(root, *lowest.end(), Place::MAX));
        keys.filter_map(|&(.., place)| Some((place, self.items.get(&place)?)))
    }

    pub(super) fn covers(&self, wanted: &Summary) -> bool {
        self.find(wanted.data.root(), 0.into()..=wanted.participants.lowest())
            .any(|(_, item)| item.summary.participants.covers(&wanted.participants))
    }

    pub(super) fn is_too_old(&self, data: &AttestationData, floor: Floor) -> bool {
        floor.has_aged(data.slot()) || floor.has_finalized((self.final_slot)(data))
    }

    /// Appends an item. The ring may be over its cap until [`pop_excess`](Self::pop_excess) is done.
    pub(super) fn push(&mut self, item: Item) {
        let (place, Summary { data, participants, .. }) = (self.next_place, &item.summary);
        self.next_place += 1;
        self.by_root.insert((data.root(), participants.lowest(), place));
        self.by_slot.insert((data.slot(), place));
        self.by_final_slot.insert(((self.final_slot)(data), place));
        self.bytes += item.summary.bytes();
        self.items.insert(place, item);
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<Item> {
        let item = self.items.remove(&place)?;
        let Summary { data, participants, .. } = &item.summary;
        self.by_root.remove(&(data.root(), participants.lowest(), place));
        self.by_slot.remove(&(data.slot(), place));
        self.by_final_slot.remove(&((self.final_slot)(data), place));
        self.bytes -= item.summary.bytes();
        Some(item)
    }

    pub(super) fn remove_covered_by(&mut self, cover: &Summary) -> Vec<Item> {
        let participants = &cover.participants;
        let places: Vec<_> = self
            .find(cover.data.root(), participants.lowest()..=participants.highest())
            .filter(|(_, item)| participants.covers(&item.summary.participants))
            .map(|(place, _)| place)
            .collect();
        places.into_iter().filter_map(|place| self.remove(place)).collect()
    }

    pub(super) fn pop_oldest(&mut self) -> Option<Item> {
        self.remove(*self.items.first_key_value()?.0)
    }

    pub(super) fn pop_excess(&mut self) -> Option<Item> {
        let is_over = self.items.len() > self.cap.count() || self.bytes > self.cap.bytes();
        is_over.then(|| self.pop_oldest())?
    }

    /// Looks at the head of each order only, so pruning costs what it removes.
    pub(super) fn pop_too_old(&mut self, floor: Floor) -> Option<Item> {
        let aged = self.by_slot.first().filter(|(slot, _)| floor.has_aged(*slot));
        let finalized = self.by_final_slot.first().filter(|(slot, _)| floor.has_finalized(*slot));
        self.remove(aged.or(finalized)?.1)
    }
}
