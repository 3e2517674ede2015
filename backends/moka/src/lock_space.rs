//! Leases and fenced cells. They are kept out of the cache, which could evict them.

use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use kvbag_core::{
    Entry, ErrorKind, Result,
    store::{
        Address, Deadline,
        rules::{Effect, Ruling},
    },
};

use crate::{index::Ordered, weight::cost};

pub(crate) struct LockSpace {
    entries: Ordered,
    by_deadline: BTreeSet<(Deadline, Arc<[u8]>)>,
    bytes: u64,
    max_bytes: u64,
}

impl LockSpace {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self { entries: Ordered::new(), by_deadline: BTreeSet::new(), bytes: 0, max_bytes }
    }

    pub(crate) fn entries(&self) -> &Ordered {
        &self.entries
    }

    pub(crate) fn apply<T>(
        &mut self,
        address: Address<'_>,
        now: SystemTime,
        rule: impl FnOnce(Option<&Entry>, SystemTime) -> Ruling<T>,
    ) -> Result<T> {
        self.sweep(now);
        let key = address.encode();
        let live = self.entries.get(key.as_slice());
        let (effect, answer) = rule(live, now)?;
        match effect {
            Effect::Leave => {}
            Effect::Remove => self.remove(&key),
            Effect::Write(entry) => {
                let others = self.bytes - live.map_or(0, |live| cost(&key, live));
                if others + cost(&key, &entry) > self.max_bytes {
                    return Err(ErrorKind::Full.because(format!(
                        "locks and fenced cells would take more than `lock_bytes`, which is {}",
                        self.max_bytes
                    )));
                }
                self.remove(&key);
                self.insert(key.into(), entry);
            }
        }
        Ok(answer)
    }

    /// Drops every entry that has expired.
    pub(crate) fn sweep(&mut self, now: SystemTime) {
        while let Some((deadline, key)) = self.by_deadline.first()
            && deadline.has_passed(now)
        {
            self.remove(&Arc::clone(key));
        }
    }

    pub(crate) fn empty(&mut self) {
        *self = Self::new(self.max_bytes);
    }

    fn insert(&mut self, key: Arc<[u8]>, entry: Entry) {
        self.bytes += cost(&key, &entry);
        self.by_deadline.insert((entry.deadline(), Arc::clone(&key)));
        self.entries.insert(key, entry);
    }

    fn remove(&mut self, key: &[u8]) {
        if let Some((key, entry)) = self.entries.remove_entry(key) {
            self.bytes -= cost(&key, &entry);
            self.by_deadline.remove(&(entry.deadline(), key));
        }
    }
}
