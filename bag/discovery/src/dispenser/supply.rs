//! Who is offered next.

use std::collections::{HashMap, VecDeque, hash_map};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::DispenserConfig;
use crate::{NodeId, NodeRecord, Peer, cache::Index, moment::Moment};

/// The queues hold ids, and a peer is judged as it leaves them: a ban or a newer record that
/// arrives in between is never missed.
#[derive(Debug)]
pub(super) struct Supply {
    /// The best peers known at the start, then the bootstrap nodes.
    opening: VecDeque<NodeId>,
    /// What lookups have found, oldest first.
    buffer: VecDeque<NodeId>,
    capacity: usize,
    engaged: Engaged,
    rng: StdRng,
}

/// The peers that are not to be offered because they are, or just were, in use.
#[derive(Debug, Default)]
struct Engaged {
    /// How many candidates and connections each has.
    holds: HashMap<NodeId, usize>,
    /// Not stored: after a restart, the peers just disconnected are the best ones to dial.
    resting_until: HashMap<NodeId, Moment>,
    /// The same rests in the order that they end.
    rests: VecDeque<(Moment, NodeId)>,
}

impl Engaged {
    fn contains(&self, id: NodeId, now: Moment) -> bool {
        self.holds.contains_key(&id) || self.resting_until.get(&id).is_some_and(|&end| now < end)
    }

    fn rest(&mut self, id: NodeId, now: Moment, until: Moment) {
        while let Some(&(end, rested)) = self.rests.front().filter(|&&(end, _)| end <= now) {
            self.rests.pop_front();
            if self.resting_until.get(&rested) == Some(&end) {
                self.resting_until.remove(&rested);
            }
        }
        self.resting_until.insert(id, until);
        self.rests.push_back((until, id));
    }

    fn offerable<'a>(&self, id: NodeId, index: &'a Index) -> Option<&'a NodeRecord> {
        index.dialable(id).filter(|_| !self.contains(id, index.now()))
    }
}

impl Supply {
    pub(super) fn new(config: &DispenserConfig, index: &Index) -> Self {
        let mut rng = config.seed.map_or_else(rand::make_rng, StdRng::seed_from_u64);
        let best = index.best(config.buffer, &mut rng, |peer| index.is_dialable(peer));
        let mut opening: VecDeque<_> = best.iter().map(|peer| peer.record.id()).collect();
        for id in index.bootstrap().map(|peer| peer.record.id()) {
            if !opening.contains(&id) {
                opening.push_back(id);
            }
        }
        let (buffer, engaged) = Default::default();
        Self { opening, buffer, capacity: config.buffer, engaged, rng }
    }

    pub(super) fn random_target(&mut self) -> NodeId {
        self.rng.random::<[u8; 32]>().into()
    }

    /// Drops from the buffer whoever can no longer be offered, and counts the rest.
    pub(super) fn buffered(&mut self, index: &Index) -> usize {
        self.buffer.retain(|&id| self.engaged.offerable(id, index).is_some());
        self.buffer.len()
    }

    /// Buffers a peer, and says whether it is a new candidate. A full buffer drops its oldest.
    pub(super) fn stock(&mut self, id: NodeId, index: &Index) -> bool {
        if self.engaged.offerable(id, index).is_none() || self.buffer.contains(&id) {
            return false;
        }
        if self.buffer.len() >= self.capacity {
            self.buffer.pop_front();
        }
        self.buffer.push_back(id);
        true
    }

    pub(super) fn take_ready(&mut self, index: &Index) -> Option<NodeRecord> {
        loop {
            let id = self.opening.pop_front().or_else(|| {
                let len = Some(self.buffer.len()).filter(|&len| len > 0)?;
                self.buffer.remove(self.rng.random_range(0..len))
            })?;
            if let Some(record) = self.engaged.offerable(id, index) {
                return Some(record.clone());
            }
        }
    }

    /// The last resort, since it goes through the whole cache.
    pub(super) fn take_cached(&mut self, index: &Index) -> Option<NodeRecord> {
        let is_offerable = |peer: &Peer| {
            index.is_dialable(peer) && !self.engaged.contains(peer.record.id(), index.now())
        };
        index.best(1, &mut self.rng, is_offerable).first().map(|peer| peer.record.clone())
    }

    pub(super) fn hold(&mut self, id: NodeId) {
        *self.engaged.holds.entry(id).or_default() += 1;
    }

    /// Ends a hold. The peer rests, so that one which hangs up at once is not dialled in a loop.
    pub(super) fn release(&mut self, id: NodeId, index: &Index) {
        if let hash_map::Entry::Occupied(mut holds) = self.engaged.holds.entry(id) {
            *holds.get_mut() -= 1;
            if *holds.get() == 0 {
                holds.remove();
            }
        }
        self.engaged.rest(id, index.now(), index.now().plus(index.first_dial_pause()));
    }
}
