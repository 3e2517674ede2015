use std::collections::BTreeSet;

use ahash::HashMap;

use crate::{NodeId, moment::Moment};

/// At most one time for each peer, with the earliest at hand.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    times: HashMap<NodeId, Moment>,
    by_time: BTreeSet<(Moment, NodeId)>,
}

impl Schedule {
    pub(super) fn contains(&self, id: NodeId) -> bool {
        self.times.contains_key(&id)
    }

    /// Replaces the peer's time, or with `None` removes it.
    pub(super) fn set(&mut self, id: NodeId, time: Option<Moment>) {
        if let Some(old) = self.times.remove(&id) {
            self.by_time.remove(&(old, id));
        }
        if let Some(time) = time {
            self.times.insert(id, time);
            self.by_time.insert((time, id));
        }
    }

    /// Removes a peer whose time has come.
    pub(super) fn pop_due(&mut self, now: Moment) -> Option<NodeId> {
        let &(_, id) = self.by_time.first().filter(|&&(time, _)| time <= now)?;
        self.set(id, None);
        Some(id)
    }
}
