//! A capped buffer of payloads or signatures, without their bodies.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use super::{participation::Participation, sets::SetsByKey};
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
pub(super) type Position = u64;

/// What a buffer holds.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Payloads,
    Signatures,
}

impl Content {
    /// The slot whose finalization ends an item's use.
    fn final_slot(self, data: &AttestationData) -> Slot {
        match self {
            Self::Payloads => data.target_slot(),
            Self::Signatures => data.slot(),
        }
    }

    /// How many of `held` items one honest source can account for in one slot. A validator signs
    /// once, and may lead several proofs that overlap.
    fn honest_share(self, held: usize) -> usize {
        match self {
            Self::Payloads => (held / 32).max(2),
            Self::Signatures => 1,
        }
    }
}

pub(crate) struct Buffer {
    pub(super) cap: Cap,
    content: Content,
    items: BTreeMap<Position, Item>,
    /// By root, then lowest participant.
    by_root: BTreeSet<(Root, ValidatorIndex, Position)>,
    roots: SetsByKey<Root, Position>,
    /// Nobody asks for signatures by validator, so only payloads have it.
    participation: Option<Participation>,
    /// An item's source is its lowest participant. Within a group, the fewest participants first.
    sources: SetsByKey<(ValidatorIndex, Slot), (usize, Position)>,
    /// The data of each root, under the position of its oldest item.
    data: BTreeMap<Position, AttestationData>,
    by_slot: BTreeSet<(Slot, Position)>,
    by_final_slot: BTreeSet<(Slot, Position)>,
    bytes: u64,
    next_position: Position,
}

impl Buffer {
    pub(super) fn new(cap: Cap, content: Content) -> Self {
        Self {
            cap,
            content,
            items: BTreeMap::new(),
            by_root: BTreeSet::new(),
            roots: SetsByKey::new(),
            participation: matches!(content, Content::Payloads).then(Participation::default),
            sources: SetsByKey::new(),
            data: BTreeMap::new(),
            by_slot: BTreeSet::new(),
            by_final_slot: BTreeSet::new(),
            bytes: 0,
            next_position: 0,
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage { count: self.items.len(), bytes: self.bytes, roots: self.data.len() }
    }

    /// Oldest first.
    pub(crate) fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    /// Oldest first.
    pub(crate) fn items_of(&self, root: Root) -> impl Iterator<Item = &Item> {
        self.roots.get(root).into_iter().flatten().filter_map(|position| self.items.get(position))
    }

    /// The payloads in which `validator` takes part, oldest first.
    pub(crate) fn items_with(&self, validator: ValidatorIndex) -> impl Iterator<Item = &Item> {
        let candidates = self.participation.iter().flat_map(move |it| it.candidates(validator));
        let items = candidates.filter_map(|position| self.items.get(&position));
        items.filter(move |item| item.summary.participants.contains(validator))
    }

    pub(crate) fn count_of(&self, root: Root) -> usize {
        self.roots.get(root).map_or(0, BTreeSet::len)
    }

    /// The data of each root, in the order of its oldest item.
    pub(crate) fn data(&self) -> impl Iterator<Item = &AttestationData> {
        self.data.values()
    }

    /// The data that has the most items, and their number.
    pub(crate) fn largest_root(&self) -> Option<(&AttestationData, usize)> {
        let positions = self.roots.largest()?;
        Some((&self.items.get(positions.first()?)?.summary.data, positions.len()))
    }

    /// The items of `root` whose lowest participant is in `lowest`, in that participant's order.
    pub(super) fn find(
        &self,
        root: Root,
        lowest: RangeInclusive<ValidatorIndex>,
    ) -> impl Iterator<Item = (Position, &Item)> {
        let keys =
            self.by_root.range((root, *lowest.start(), 0)..=(root, *lowest.end(), Position::MAX));
        keys.filter_map(|&(.., position)| Some((position, self.items.get(&position)?)))
    }

    pub(super) fn covers(&self, wanted: &Summary) -> bool {
        self.find(wanted.data.root(), 0.into()..=wanted.participants.lowest())
            .any(|(_, item)| item.summary.participants.covers(&wanted.participants))
    }

    pub(super) fn is_too_old(&self, data: &AttestationData, floor: Floor) -> bool {
        floor.has_aged(data.slot()) || floor.has_finalized(self.content.final_slot(data))
    }

    /// Appends an item in place of those that it covers and of any excess, and returns the records
    /// that left. If the item would itself be evicted, it alone leaves: nothing may be lost to make
    /// room for what is not kept.
    pub(super) fn insert(&mut self, item: Item) -> Vec<RecordId> {
        let (id, own_position) = (item.id, self.next_position);
        self.next_position += 1;
        let mut removed = self.remove_covered_by(&item.summary);
        self.insert_at(own_position, item);
        while let Some(position) = self.next_to_evict() {
            let evicted = self.remove(position);
            if position == own_position {
                removed.into_iter().for_each(|(position, item)| self.insert_at(position, item));
                return vec![id];
            }
            removed.extend(evicted.map(|item| (position, item)));
        }
        removed.into_iter().map(|(_, item)| item.id).collect()
    }

    fn insert_at(&mut self, position: Position, item: Item) {
        let Summary { data, participants, .. } = &item.summary;
        self.by_root.insert((data.root(), participants.lowest(), position));
        let oldest = self.oldest_of(data.root());
        if oldest.is_none_or(|oldest| position < oldest) {
            if let Some(oldest) = oldest {
                self.data.remove(&oldest);
            }
            self.data.insert(position, data.clone());
        }
        self.roots.insert(data.root(), position);
        if let Some(participation) = &mut self.participation {
            participation.insert(participants, position);
        }
        let source = (participants.lowest(), data.slot());
        self.sources.insert(source, (participants.iter().len(), position));
        self.by_slot.insert((data.slot(), position));
        self.by_final_slot.insert((self.content.final_slot(data), position));
        self.bytes += item.summary.bytes();
        self.items.insert(position, item);
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<Item> {
        let item = self.items.remove(&position)?;
        let Summary { data, participants, .. } = &item.summary;
        self.by_root.remove(&(data.root(), participants.lowest(), position));
        self.roots.remove(data.root(), &position);
        if let Some(participation) = &mut self.participation {
            participation.remove(participants, position);
        }
        if let Some(data) = self.data.remove(&position)
            && let Some(oldest) = self.oldest_of(data.root())
        {
            self.data.insert(oldest, data);
        }
        let source = (participants.lowest(), data.slot());
        self.sources.remove(source, &(participants.iter().len(), position));
        self.by_slot.remove(&(data.slot(), position));
        self.by_final_slot.remove(&(self.content.final_slot(data), position));
        self.bytes -= item.summary.bytes();
        Some(item)
    }

    fn oldest_of(&self, root: Root) -> Option<Position> {
        self.roots.get(root)?.first().copied()
    }

    fn remove_covered_by(&mut self, cover: &Summary) -> Vec<(Position, Item)> {
        let participants = &cover.participants;
        let positions: Vec<_> = self
            .find(cover.data.root(), participants.lowest()..=participants.highest())
            .filter(|(_, item)| participants.covers(&item.summary.participants))
            .map(|(position, _)| position)
            .collect();
        positions
            .into_iter()
            .filter_map(|position| Some((position, self.remove(position)?)))
            .collect()
    }

    pub(super) fn pop_oldest(&mut self) -> Option<Item> {
        self.remove(*self.items.first_key_value()?.0)
    }

    /// Past the cap, a source that floods a slot is evicted first, and otherwise the earliest slot.
    fn next_to_evict(&self) -> Option<Position> {
        if self.items.len() <= self.cap.count() && self.bytes <= self.cap.bytes() {
            return None;
        }
        let share = self.content.honest_share(self.items.len());
        match self.sources.largest().filter(|items| items.len() > share) {
            Some(flood) => flood.first().map(|&(_, position)| position),
            None => self.by_slot.first().map(|&(_, position)| position),
        }
    }

    /// Looks at the head of each order only, so pruning costs what it removes.
    pub(super) fn pop_too_old(&mut self, floor: Floor) -> Option<Item> {
        let aged = self.by_slot.first().filter(|(slot, _)| floor.has_aged(*slot));
        let finalized = self.by_final_slot.first().filter(|(slot, _)| floor.has_finalized(*slot));
        self.remove(aged.or(finalized)?.1)
    }
}
