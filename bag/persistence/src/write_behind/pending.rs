use std::{collections::BTreeMap, hash::Hash};

use ahash::{HashMap, HashMapExt};
use kvbag_core::Version;

/// Tells a change from a later one to the same key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edit(u64);

/// How the bag differs from the state in memory.
///
/// It keeps the last change of each key and not a queue, so it is bounded and never full. A key
/// stays pending until the bag has acknowledged that change, so a write that fails or is dropped
/// needs no cleaning up. `V` is `()` for an owner that looks values up when it writes them.
#[derive(Debug)]
pub struct PendingWrites<K, V = ()> {
    pending: BTreeMap<K, Change<V>>,
    /// Every key that the bag may hold, with the version last acknowledged.
    stored: HashMap<K, Option<Version>>,
    last_edit: Edit,
}

#[derive(Debug)]
struct Change<V> {
    /// The first change that the bag lacks.
    first: Edit,
    last: Edit,
    /// `None` for a removal.
    value: Option<V>,
}

impl<K, V> Default for PendingWrites<K, V> {
    fn default() -> Self {
        Self { pending: BTreeMap::new(), stored: HashMap::new(), last_edit: Edit::default() }
    }
}

impl<K: Copy + Ord + Hash, V> PendingWrites<K, V> {
    /// Notes that the bag was found to hold `key`.
    pub fn loaded(&mut self, key: K, version: Version) {
        self.stored.insert(key, Some(version));
    }

    /// Notes that `key` has a new value.
    pub fn changed(&mut self, key: K, value: V) {
        self.note(key, Some(value));
    }

    /// Notes that `key` is gone. One that was never sent leaves no trace, which bounds what is
    /// pending during an outage.
    pub fn removed(&mut self, key: K) {
        if self.stored.contains_key(&key) {
            self.note(key, None);
        } else {
            self.pending.remove(&key);
        }
    }

    /// Notes that `key` has expired. A stored copy that is up to date expires by itself.
    pub fn expired(&mut self, key: K) {
        if !self.pending.contains_key(&key) {
            self.stored.remove(&key);
        }
        self.removed(key);
    }

    /// The last change of each pending key, in key order. A removal has no value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (K, Edit, Option<&V>)> {
        self.pending.iter().map(|(&key, change)| (key, change.last, change.value.as_ref()))
    }

    /// Like [`iter`](Self::iter), for the keys that lack `edit` or a change before it.
    pub fn iter_up_to(&self, edit: Edit) -> impl Iterator<Item = (K, Edit, Option<&V>)> {
        let due = self.pending.iter().filter(move |(_, change)| change.first <= edit);
        due.map(|(&key, change)| (key, change.last, change.value.as_ref()))
    }

    /// The latest change to any key.
    pub fn last_edit(&self) -> Edit {
        self.last_edit
    }

    /// Notes that a write is about to leave, and gives the version that it should find. It gives
    /// `None` if the write is no longer needed.
    ///
    /// The key counts as stored from now on, since the write may apply without an answer.
    pub(super) fn sending(&mut self, key: K) -> Option<Option<Version>> {
        self.pending.contains_key(&key).then(|| *self.stored.entry(key).or_default())
    }

    /// Notes that the bag has taken a value. It has no version if it expired on the way.
    pub(super) fn value_saved(&mut self, key: K, edit: Edit, version: Option<Version>) {
        self.stored.insert(key, version);
        self.acknowledge(key, edit);
    }

    pub(super) fn removal_saved(&mut self, key: K, edit: Edit) {
        self.stored.remove(&key);
        self.acknowledge(key, edit);
    }

    /// A key that changed again while `edit` was being written stays pending.
    fn acknowledge(&mut self, key: K, edit: Edit) {
        match self.pending.get_mut(&key) {
            Some(change) if change.last == edit => drop(self.pending.remove(&key)),
            Some(change) => change.first = change.first.max(Edit(edit.0 + 1)),
            None => {}
        }
    }

    fn note(&mut self, key: K, value: Option<V>) {
        self.last_edit.0 += 1;
        let last = self.last_edit;
        let change = self.pending.entry(key).or_insert(Change { first: last, last, value: None });
        (change.last, change.value) = (last, value);
    }
}
