//! What the manager knows of its items without asking the store.
//!
//! The invariant: every item in the store has a slot here that is at least as large and lasts at
//! least as long. So a slot is widened before a write, and narrowed only when the outcome is known.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Bound,
    time::SystemTime,
};

use kvbag_core::store::Deadline;

use crate::{Item, ItemName, Resource, item::Revision};

/// What an item is charged besides its key and value. It covers the item's place in the index.
const OVERHEAD: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub(super) charge: u64,
    pub(super) deadline: Deadline,
    pub(super) revision: Revision,
}

impl Slot {
    pub(super) fn of(item: &Item) -> Self {
        let charge = item.name.resource().key().len() + item.value.len() + OVERHEAD;
        Self {
            charge: charge as u64,
            deadline: Deadline::at(item.expires_at),
            revision: item.revision,
        }
    }

    /// This slot, grown to have room for `other` too.
    pub(super) fn covering(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or(self);
        Self {
            charge: self.charge.max(other.charge),
            deadline: self.deadline.max(other.deadline),
            ..self
        }
    }

    pub(super) fn expires_at(self) -> SystemTime {
        self.deadline.to_time().unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

/// A write that may have been applied, or still may be. Its slot stays wide until it is settled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Doubt {
    pub(super) settles_at: SystemTime,
    /// Whether the store may hold a value that readers of `new_data` were not told of.
    pub(super) owes_arrival: bool,
}

#[derive(Default)]
pub(super) struct Index {
    slots: BTreeMap<ItemName, Slot>,
    by_deadline: BTreeSet<(Deadline, ItemName)>,
    bytes: u64,
    /// Each has a slot, so the quota bounds these too.
    pub(super) doubts: HashMap<ItemName, Doubt>,
    /// The names that a write is at work on.
    pub(super) busy: HashSet<ItemName>,
}

impl Index {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn slot(&self, name: &ItemName) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    pub(super) fn set(&mut self, name: &ItemName, slot: Option<Slot>) {
        let old = match slot {
            Some(slot) => self.slots.insert(name.clone(), slot),
            None => {
                self.doubts.remove(name);
                self.slots.remove(name)
            }
        };
        if let Some(old) = old {
            self.bytes -= old.charge;
            self.by_deadline.remove(&(old.deadline, name.clone()));
        }
        if let Some(slot) = slot {
            self.bytes += slot.charge;
            self.by_deadline.insert((slot.deadline, name.clone()));
        }
    }

    pub(super) fn forget_expired(&mut self, now: SystemTime) {
        while let Some((_, name)) = self.by_deadline.first().filter(|(at, _)| at.has_passed(now)) {
            self.set(&name.clone(), None);
        }
    }

    /// Slots in the order of their names. Those of a resource, and of a namespace, are adjacent.
    pub(super) fn slots_from(
        &self,
        start: Bound<ItemName>,
    ) -> impl Iterator<Item = (&ItemName, &Slot)> {
        self.slots.range((start, Bound::Unbounded))
    }

    pub(super) fn first_resource(&self, start: Bound<ItemName>) -> Option<Resource> {
        self.slots_from(start).next().map(|(name, _)| name.resource().clone())
    }
}
