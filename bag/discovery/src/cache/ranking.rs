//! Peers in the order of how likely a dial is to work, so that choosing some needs no search.

use std::collections::BTreeMap;

use ahash::HashMap;
use rand::{Rng, seq::index::sample};

use crate::NodeId;

/// How likely a dial is to work, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    FreshContact,
    StaleContact,
    FreshSighting,
    StaleSighting,
    Failed(u32),
}

#[derive(Debug, Default)]
pub(super) struct Ranking {
    /// No list is empty.
    by_rank: BTreeMap<Rank, Vec<NodeId>>,
    /// Where each peer is in `by_rank`.
    positions: HashMap<NodeId, (Rank, usize)>,
}

impl Ranking {
    pub(super) fn contains(&self, id: NodeId) -> bool {
        self.positions.contains_key(&id)
    }

    /// Gives the peer a rank, or with `None` removes it.
    pub(super) fn set(&mut self, id: NodeId, rank: Option<Rank>) {
        self.remove(id);
        if let Some(rank) = rank {
            let equals = self.by_rank.entry(rank).or_default();
            self.positions.insert(id, (rank, equals.len()));
            equals.push(id);
        }
    }

    /// Up to `count` of the best peers, with equals in random order.
    pub(super) fn best(&self, count: usize, rng: &mut impl Rng) -> Vec<NodeId> {
        let mut best = Vec::new();
        for equals in self.by_rank.values() {
            let wanted = equals.len().min(count - best.len());
            if wanted == 0 {
                break;
            }
            best.extend(sample(rng, equals.len(), wanted).into_iter().map(|at| equals[at]));
        }
        best
    }

    fn remove(&mut self, id: NodeId) {
        let Some((rank, at)) = self.positions.remove(&id) else { return };
        let Some(equals) = self.by_rank.get_mut(&rank) else { return };
        equals.swap_remove(at);
        if let Some(&moved) = equals.get(at) {
            self.positions.insert(moved, (rank, at));
        } else if equals.is_empty() {
            self.by_rank.remove(&rank);
        }
    }
}
