//! What the bag has yet to be told.
//!
//! It keeps the last change of each record, not a queue, so it is bounded and never full: a write
//! is of a record in the mirror, and a removal is of one that the bag may hold.

use std::{collections::HashMap, sync::Arc};

use kvbag_core::{Ttl, Version};

use super::format::Name;

pub(super) enum Change {
    Write(Vec<u8>, Ttl),
    Remove,
}

#[derive(Default)]
pub(super) struct Journal {
    pending: HashMap<Name, Arc<Change>>,
    /// The names that the bag may hold, each with its last known version.
    sent: HashMap<Name, Option<Version>>,
}

impl Journal {
    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn found(&mut self, name: Name, version: Version) {
        self.sent.insert(name, Some(version));
    }

    pub(super) fn note(&mut self, name: Name, change: Change) {
        if matches!(change, Change::Remove) && !self.sent.contains_key(&name) {
            self.pending.remove(&name);
        } else {
            self.pending.insert(name, Arc::new(change));
        }
    }

    pub(super) fn pending(&self) -> Vec<(Name, Arc<Change>)> {
        self.pending.iter().map(|(name, change)| (*name, Arc::clone(change))).collect()
    }

    /// The version that a change is to replace, or `None` if the record came and went unsent.
    pub(super) fn sending(&mut self, name: Name) -> Option<Option<Version>> {
        self.pending.contains_key(&name).then(|| *self.sent.entry(name).or_default())
    }

    pub(super) fn saved(&mut self, name: Name, change: &Arc<Change>, version: Option<Version>) {
        if self.pending.get(&name).is_some_and(|last| Arc::ptr_eq(last, change)) {
            self.pending.remove(&name);
        }
        match **change {
            Change::Write(..) => self.sent.insert(name, version),
            Change::Remove => self.sent.remove(&name),
        };
    }
}
