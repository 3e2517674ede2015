//! Everything that the cache knows, in memory. No I/O happens here.

use std::time::Duration;

use ahash::HashSet;
use kvbag_core::{ErrorKind, Result};
use kvbag_persistence::write_behind::PendingWrites;

use super::{
    PeerCacheConfig, bans::BanTable, departed::Departed, format::Key, peers::PeerTable,
    selection::Selection,
};
use crate::{Ban, BanReason, BanTarget, NodeId, NodeRecord, Peer, moment::Moment};

/// Lookups return the same nodes again and again, which must not cost a write each time.
const SIGHTING_PRECISION: Duration = Duration::from_secs(60);

/// What [`PeerCache::insert`](super::PeerCache::insert) did with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Admission {
    /// The peer is new.
    Added,
    /// The record replaced one with a lower sequence number.
    Updated,
    /// The cache has a record with this sequence number, and keeps that one.
    Known,
    /// Refused: the cache has seen a record with a higher sequence number.
    Outdated,
    /// Refused: it is the local node's.
    Local,
    /// Refused: it has no IP address that could be dialled.
    NoAddress,
    /// Refused: the peer is new, and it or its address is banned.
    Banned,
    /// Refused: its subnet is at the cap.
    SubnetFull,
    /// Refused: the cache is full of bootstrap nodes and peers that worked lately.
    Full,
}

#[derive(Debug)]
pub(crate) struct Index {
    pub(super) config: PeerCacheConfig,
    pub(super) peers: PeerTable,
    pub(super) bans: BanTable,
    pub(super) pending: PendingWrites<Key>,
    /// The pending keys that a flush is writing.
    pub(super) reserved: HashSet<Key>,
    pub(super) selection: Selection,
    departed: Departed,
    now: Moment,
}

impl Index {
    pub(super) fn new(config: PeerCacheConfig, now: Moment) -> Self {
        let (peers, bans) = (PeerTable::new(&config), BanTable::new(config.max_bans));
        let departed = Departed::new(config.max_peers);
        let (pending, reserved, selection) = Default::default();
        Self { config, peers, bans, pending, reserved, selection, departed, now }
    }

    /// Sets the time by which all else is judged, and drops what has expired. It runs each time the
    /// index is locked for a choice, so no choice is made from rankings that are out of date.
    pub(super) fn advance_to(&mut self, now: Moment) {
        self.now = now;
        self.peers.expire(now, &mut self.pending);
        self.bans.expire(now, &mut self.pending);
        self.update_rankings();
    }

    pub(crate) fn now(&self) -> Moment {
        self.now
    }

    pub(crate) fn insert(&mut self, record: NodeRecord) -> Admission {
        let (id, seq) = (record.id(), record.seq());
        if seq < self.departed.lowest_seq(id) {
            return Admission::Outdated;
        }
        // A dial may report success after its peer was displaced, and must not restore the address.
        if self.selection.dialled(id).any(|dialled| record.withdraws_address_of(dialled)) {
            self.departed.note_withdrawal(id, seq);
        }
        let outdates_what_is_known = match self.peers.get(id) {
            Some(known) => record.withdraws_address_of(&known.record),
            None => self.departed.contains(id),
        };
        let admission = self.admit(record);
        match admission {
            Admission::Added => self.departed.note_return(id),
            Admission::Updated | Admission::Known => {}
            // The record is refused, yet it shows that the older ones are no longer true.
            _ if outdates_what_is_known => {
                self.peers.remove(id, &mut self.pending);
                self.departed.note_withdrawal(id, seq);
            }
            _ => {}
        }
        self.update_rankings();
        admission
    }

    /// Says whether the peer was known. One that was displaced may still be connected.
    pub(super) fn remove(&mut self, id: NodeId) -> bool {
        self.departed.note_removal(id);
        self.peers.remove(id, &mut self.pending)
    }

    fn admit(&mut self, record: NodeRecord) -> Admission {
        let (id, now) = (record.id(), self.now);
        if id == self.config.local {
            return Admission::Local;
        }
        if record.ips().next().is_none() {
            return Admission::NoAddress;
        }
        let success = match self.peers.get(id) {
            None if self.is_banned(&record) && !self.peers.is_bootstrap(id) => {
                return Admission::Banned;
            }
            None => Admission::Added,
            Some(known) if record.seq() < known.record.seq() => return Admission::Outdated,
            Some(known) if record.seq() == known.record.seq() => {
                if now.since(known.last_seen) >= SIGHTING_PRECISION {
                    self.peers.update(id, &mut self.pending, |peer| peer.last_seen = now);
                }
                return Admission::Known;
            }
            Some(known) if record.ips().eq(known.record.ips()) => {
                self.peers.update(id, &mut self.pending, |peer| {
                    (peer.record, peer.last_seen) = (record, now);
                });
                return Admission::Updated;
            }
            // Neither contacts nor failures say anything about a new address.
            Some(_) => Admission::Updated,
        };
        self.peers
            .admit(Peer::heard_of(record, now), now, &mut self.pending)
            .err()
            .unwrap_or(success)
    }

    pub(crate) fn record_contact(&mut self, id: NodeId) -> bool {
        let now = self.now;
        self.peers.update(id, &mut self.pending, |peer| {
            (peer.last_seen, peer.last_contact) = (now, Some(now));
            (peer.failures, peer.retry_at) = (0, None);
        })
    }

    /// Notes that a connection made to `record` is working, unless the peer has since moved,
    /// misbehaved or been removed.
    pub(crate) fn confirm(&mut self, record: &NodeRecord) {
        if self.has_misbehaved(record) || self.departed.was_removed(record.id()) {
            return;
        }
        // It may have been displaced while it was being dialled. If it has withdrawn the address
        // since, the record is outdated and is refused.
        self.insert(record.clone());
        if self.is_at(record) {
            self.record_contact(record.id());
        }
    }

    /// Whether the peer is known, and at the addresses that `record` gives.
    pub(crate) fn is_at(&self, record: &NodeRecord) -> bool {
        self.peers.get(record.id()).is_some_and(|peer| peer.record.ips().eq(record.ips()))
    }

    pub(crate) fn record_failure(&mut self, id: NodeId) -> bool {
        let (now, backoff) = (self.now, self.config.dial_backoff);
        self.peers.update(id, &mut self.pending, |peer| {
            peer.failures = peer.failures.saturating_add(1);
            peer.retry_at = Some(now.plus(backoff.after(peer.failures)));
        })
    }

    pub(crate) fn ban(&mut self, target: BanTarget, reason: BanReason) -> Result<Ban> {
        self.ban_for(target, reason, self.config.ban_duration(reason))
    }

    pub(super) fn ban_for(
        &mut self,
        target: BanTarget,
        reason: BanReason,
        duration: Duration,
    ) -> Result<Ban> {
        let ban = Ban { target: target.canonical(), reason, until: self.now.plus(duration) };
        let in_force = self.bans.impose(ban, &mut self.pending).ok_or_else(|| {
            let cap = self.config.max_bans;
            ErrorKind::Full.because(format!("all {cap} bans in force outlast the one on {target}"))
        })?;
        if let (BanTarget::Node(id), BanReason::Misbehaviour) = (target, reason) {
            // It must not be among the first to be offered once the ban ends.
            self.peers.update(id, &mut self.pending, |peer| peer.last_contact = None);
        }
        Ok(in_force)
    }

    pub(super) fn is_banned(&self, record: &NodeRecord) -> bool {
        self.bans.on(record).next().is_some()
    }

    pub(super) fn has_misbehaved(&self, record: &NodeRecord) -> bool {
        self.bans.on(record).any(|ban| ban.reason != BanReason::TooManyPeers)
    }

    pub(crate) fn bootstrap(&self) -> impl Iterator<Item = &Peer> {
        self.peers.bootstrap()
    }
}
