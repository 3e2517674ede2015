//! Which peers seed a lookup, and which each dispenser may offer.
//!
//! The rankings hold only the peers that may be chosen, so a choice costs the same however many
//! are banned, in backoff or in use. A peer is ranked again when it changes, when a ban on it
//! begins or ends, and when the passing of time alters its rank.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use rand::Rng;

use super::{
    Index,
    ranking::{Rank, Ranking},
    schedule::Schedule,
};
use crate::{BanTarget, NodeId, NodeRecord, Peer, moment::Moment, peer::DialHistory};

/// Tells the dispensers of one cache apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DispenserId(u64);

#[derive(Debug, Default)]
pub(super) struct Selection {
    /// All peers but the bootstrap nodes and those that have misbehaved.
    seeds: Ranking,
    dispensers: BTreeMap<DispenserId, Offers>,
    /// When each peer's backoff or freshness next ends.
    rank_changes: Schedule,
}

/// The peers as one dispenser sees them.
#[derive(Debug, Default)]
struct Offers {
    /// The peers that are not banned, in backoff, in use or resting.
    offerable: Ranking,
    in_use: HashMap<NodeId, Uses>,
    /// It is not stored: after a restart, the peers just disconnected are the best ones to dial.
    resting: Schedule,
}

/// The candidates and connections of one peer.
#[derive(Debug, Default)]
struct Uses {
    count: usize,
    /// The record that was given out to be dialled. The peer may have been displaced since.
    dialled: Option<NodeRecord>,
}

impl Selection {
    /// The records of a peer that dials and outgoing connections may still report on.
    pub(super) fn dialled(&self, id: NodeId) -> impl Iterator<Item = &NodeRecord> {
        self.dispensers.values().filter_map(move |offers| offers.in_use.get(&id)?.dialled.as_ref())
    }
}

impl Index {
    /// The bootstrap nodes, then up to `count` of the best others.
    pub(super) fn seeds(&self, count: usize, rng: &mut impl Rng) -> Vec<NodeRecord> {
        let bootstrap = self.bootstrap().filter(|peer| !self.has_misbehaved(&peer.record));
        let others = self.selection.seeds.best(count, rng);
        let others = others.into_iter().filter_map(|id| self.peers.get(id));
        bootstrap.chain(others).map(|peer| peer.record.clone()).collect()
    }

    pub(crate) fn add_dispenser(&mut self) -> DispenserId {
        let mut offers = Offers::default();
        for peer in self.peers.in_order_of_id().filter(|peer| self.is_dialable(peer)) {
            offers.offerable.set(peer.record.id(), Some(self.rank(peer)));
        }
        let dispensers = &mut self.selection.dispensers;
        let id = DispenserId(dispensers.last_key_value().map_or(0, |(last, _)| last.0 + 1));
        dispensers.insert(id, offers);
        id
    }

    pub(crate) fn remove_dispenser(&mut self, dispenser: DispenserId) {
        self.selection.dispensers.remove(&dispenser);
    }

    /// The peer's record, if the dispenser may offer it.
    pub(crate) fn offerable(&self, dispenser: DispenserId, id: NodeId) -> Option<&NodeRecord> {
        let offers = self.selection.dispensers.get(&dispenser)?;
        self.peers.get(id).filter(|_| offers.offerable.contains(id)).map(Peer::record)
    }

    /// Up to `count` of the best peers that the dispenser may offer.
    pub(crate) fn best_offerable(
        &self,
        dispenser: DispenserId,
        count: usize,
        rng: &mut impl Rng,
    ) -> Vec<NodeId> {
        let offers = self.selection.dispensers.get(&dispenser);
        offers.map(|offers| offers.offerable.best(count, rng)).unwrap_or_default()
    }

    /// Keeps the dispenser from offering a peer, until a call of [`end_use`](Self::end_use).
    pub(crate) fn begin_use(
        &mut self,
        dispenser: DispenserId,
        id: NodeId,
        dialled: Option<NodeRecord>,
    ) {
        let Some(offers) = self.selection.dispensers.get_mut(&dispenser) else { return };
        let uses = offers.in_use.entry(id).or_default();
        uses.count += 1;
        uses.dialled = dialled.or(uses.dialled.take());
        offers.offerable.set(id, None);
    }

    /// The peer then rests, so that one which hangs up at once is not dialled in a loop.
    pub(crate) fn end_use(&mut self, dispenser: DispenserId, id: NodeId) {
        let rest_end = self.now().plus(self.config.dial_backoff.first);
        let Some(offers) = self.selection.dispensers.get_mut(&dispenser) else { return };
        if let Entry::Occupied(mut uses) = offers.in_use.entry(id) {
            uses.get_mut().count -= 1;
            if uses.get().count == 0 {
                uses.remove();
            }
        }
        offers.resting.set(id, Some(rest_end));
    }

    /// Ranks again each peer whose rank may have changed since the last call.
    pub(super) fn update_rankings(&mut self) {
        let (now, mut ids) = (self.now(), self.peers.take_changed());
        for target in self.bans.take_changed() {
            match target {
                BanTarget::Node(id) => ids.push(id),
                BanTarget::Ip(ip) => ids.extend(self.peers.ids_at(ip)),
            }
        }
        let Selection { dispensers, rank_changes, .. } = &mut self.selection;
        for schedule in dispensers.values_mut().map(|it| &mut it.resting).chain([rank_changes]) {
            ids.extend(std::iter::from_fn(|| schedule.pop_due(now)));
        }
        ids.dedup();
        ids.into_iter().for_each(|id| self.rank_again(id));
    }

    fn rank_again(&mut self, id: NodeId) {
        let peer = self.peers.get(id);
        let is_seed =
            peer.is_some_and(|it| !self.peers.is_bootstrap(id) && !self.has_misbehaved(&it.record));
        let is_dialable = peer.is_some_and(|peer| self.is_dialable(peer));
        let rank = peer.map(|peer| self.rank(peer));
        let next_change = peer.and_then(|peer| self.next_rank_change(peer));

        self.selection.rank_changes.set(id, next_change);
        self.selection.seeds.set(id, rank.filter(|_| is_seed));
        for offers in self.selection.dispensers.values_mut() {
            let is_free = !offers.in_use.contains_key(&id) && !offers.resting.contains(id);
            offers.offerable.set(id, rank.filter(|_| is_dialable && is_free));
        }
    }

    fn is_dialable(&self, peer: &Peer) -> bool {
        !peer.is_backing_off(self.now()) && !self.is_banned(&peer.record)
    }

    fn rank(&self, peer: &Peer) -> Rank {
        let is_fresh = |time| self.peers.is_fresh(time, self.now());
        match peer.dial_history() {
            DialHistory::Working
                if peer.failures == 0 && peer.last_contact.is_some_and(is_fresh) =>
            {
                Rank::FreshContact
            }
            DialHistory::Working => Rank::StaleContact,
            DialHistory::Untried if is_fresh(peer.last_seen) => Rank::FreshSighting,
            DialHistory::Untried => Rank::StaleSighting,
            DialHistory::OnlyFailed | DialHistory::StoppedWorking => Rank::Failed(peer.failures),
        }
    }

    /// It must cover every time that [`rank`](Self::rank) and `is_dialable` compare with the clock.
    fn next_rank_change(&self, peer: &Peer) -> Option<Moment> {
        let stale_at = peer.last_contact.unwrap_or(peer.last_seen).plus(self.config.freshness);
        peer.retry_at.into_iter().chain([stale_at]).filter(|&time| time > self.now()).min()
    }
}
