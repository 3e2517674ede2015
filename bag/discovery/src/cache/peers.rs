//! The peers, and who gives way to whom when a cap is reached.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use ahash::{HashMap, HashMapExt};
use kvbag_persistence::write_behind::PendingWrites;

use super::{
    Admission, PeerCacheConfig,
    format::Key,
    subnet::{Subnet, SubnetRules},
};
use crate::{NodeId, NodeRecord, Peer, moment::Moment, peer::DialHistory};

/// The order in which peers give way: the least is the first to go.
type EvictionKey = (DialHistory, Moment, NodeId);

fn eviction_key(peer: &Peer) -> EvictionKey {
    // Hearing of a peer that no longer answers says nothing for it.
    let last_worked =
        peer.last_contact.filter(|_| peer.dial_history() == DialHistory::StoppedWorking);
    (peer.dial_history(), last_worked.unwrap_or(peer.last_seen), peer.record.id())
}

#[derive(Debug)]
pub(super) struct PeerTable {
    cap: usize,
    retention: Duration,
    freshness: Duration,
    rules: SubnetRules,
    bootstrap: BTreeSet<NodeId>,
    peers: HashMap<NodeId, Peer>,
    by_age: BTreeSet<(Moment, NodeId)>,
    by_ip: BTreeSet<(IpAddr, NodeId)>,
    /// The peers that came, went or changed since [`take_changed`](Self::take_changed).
    changed: Vec<NodeId>,
    /// Bootstrap nodes are in neither of these, so nothing displaces them.
    eviction_order: BTreeSet<EvictionKey>,
    by_subnet: HashMap<Subnet, BTreeSet<EvictionKey>>,
    /// The peers to which no subnet's cap applies: all of them, by address, and each address's count.
    uncapped: BTreeSet<EvictionKey>,
    uncapped_by_ip: HashMap<IpAddr, BTreeSet<EvictionKey>>,
    uncapped_counts: BTreeSet<(usize, IpAddr)>,
}

impl PeerTable {
    pub(super) fn new(config: &PeerCacheConfig) -> Self {
        Self {
            cap: config.max_peers,
            retention: config.retention,
            freshness: config.freshness,
            rules: config.subnets,
            bootstrap: config.bootstrap.iter().map(NodeRecord::id).collect(),
            peers: HashMap::new(),
            by_age: BTreeSet::new(),
            by_ip: BTreeSet::new(),
            changed: Vec::new(),
            eviction_order: BTreeSet::new(),
            by_subnet: HashMap::new(),
            uncapped: BTreeSet::new(),
            uncapped_by_ip: HashMap::new(),
            uncapped_counts: BTreeSet::new(),
        }
    }

    pub(super) fn get(&self, id: NodeId) -> Option<&Peer> {
        self.peers.get(&id)
    }

    pub(super) fn len(&self) -> usize {
        self.peers.len()
    }

    /// The order lets a seeded dispenser repeat its choices.
    pub(super) fn in_order_of_id(&self) -> impl Iterator<Item = &Peer> {
        let mut peers: Vec<_> = self.peers.values().collect();
        peers.sort_unstable_by_key(|peer| peer.record.id());
        peers.into_iter()
    }

    pub(super) fn bootstrap(&self) -> impl Iterator<Item = &Peer> {
        self.bootstrap.iter().filter_map(|&id| self.get(id))
    }

    pub(super) fn ids_at(&self, ip: IpAddr) -> impl Iterator<Item = NodeId> {
        let (lowest, highest) = (NodeId::from([0; 32]), NodeId::from([u8::MAX; 32]));
        self.by_ip.range((ip, lowest)..=(ip, highest)).map(|&(_, id)| id)
    }

    pub(super) fn take_changed(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn is_bootstrap(&self, id: NodeId) -> bool {
        self.bootstrap.contains(&id)
    }

    pub(super) fn is_fresh(&self, time: Moment, now: Moment) -> bool {
        now.since(time) < self.freshness
    }

    pub(super) fn expiry(&self, peer: &Peer) -> Moment {
        peer.last_seen.plus(self.retention)
    }

    /// Takes in a peer that is new or has moved, if there is room or others should give way.
    pub(super) fn admit(
        &mut self,
        peer: Peer,
        now: Moment,
        pending: &mut PendingWrites<Key>,
    ) -> Result<(), Admission> {
        let id = peer.record.id();
        if !self.is_bootstrap(id) {
            for displaced in self.peers_to_displace(&peer.record, now)? {
                self.remove(displaced, pending);
            }
        }
        // The change is noted first, so that a removal by `restore` is the later of the two.
        pending.changed(Key::Peer(id), ());
        self.restore(peer, pending);
        Ok(())
    }

    /// Takes in a peer without writing it, then evicts one wherever a cap is passed.
    pub(super) fn restore(&mut self, peer: Peer, pending: &mut PendingWrites<Key>) {
        let subnets = self.rules.of(&peer.record);
        self.put(peer);
        for subnet in subnets {
            let members =
                self.by_subnet.get(&subnet).filter(|members| members.len() > self.rules.cap);
            if let Some(&(.., least)) = members.and_then(BTreeSet::first) {
                self.remove(least, pending);
            }
        }
        if self.peers.len() > self.cap
            && let Some(&(.., least)) = self.eviction_order.first()
        {
            self.remove(least, pending);
        }
    }

    /// Changes a peer, if it is known. `change` must leave its addresses alone.
    pub(super) fn update(
        &mut self,
        id: NodeId,
        pending: &mut PendingWrites<Key>,
        change: impl FnOnce(&mut Peer),
    ) -> bool {
        let Some(mut peer) = self.take(id) else { return false };
        change(&mut peer);
        self.put(peer);
        pending.changed(Key::Peer(id), ());
        true
    }

    pub(super) fn remove(&mut self, id: NodeId, pending: &mut PendingWrites<Key>) -> bool {
        self.take(id).inspect(|_| pending.removed(Key::Peer(id))).is_some()
    }

    pub(super) fn expire(&mut self, now: Moment, pending: &mut PendingWrites<Key>) {
        while let Some(&(last_seen, id)) = self.by_age.first()
            && last_seen.plus(self.retention) <= now
        {
            if self.is_bootstrap(id) {
                self.update(id, pending, |peer| peer.last_seen = now);
            } else {
                self.take(id);
                pending.expired(Key::Peer(id));
            }
        }
    }

    /// Records cost nothing to make up, so a flood of them must not displace the peers that work.
    fn peers_to_displace(
        &self,
        record: &NodeRecord,
        now: Moment,
    ) -> Result<Vec<NodeId>, Admission> {
        let mut displaced = Vec::new();
        for members in self.rules.of(record).iter().filter_map(|it| self.by_subnet.get(it)) {
            let mut others = members.iter().filter(|(.., id)| *id != record.id());
            if others.clone().filter(|(.., id)| !displaced.contains(id)).count() >= self.rules.cap {
                let replaceable = others.find(|&&other| self.is_replaceable(other, now));
                displaced.push(replaceable.ok_or(Admission::SubnetFull)?.2);
            }
        }
        if displaced.is_empty() && self.peers.len() >= self.cap && self.get(record.id()).is_none() {
            // No cap holds back a flood from private addresses, so it must displace its own first.
            let busiest = self.uncapped_counts.last().filter(|(count, _)| *count > self.rules.cap);
            let busiest = busiest.and_then(|(_, ip)| self.uncapped_by_ip.get(ip));
            let uncapped = self.uncapped_ip(record).map(|_| &self.uncapped);
            let mut choices = [busiest, uncapped, Some(&self.eviction_order)].into_iter().flatten();
            let least = choices.find_map(|peers| self.least_needed(peers, now));
            displaced.push(least.ok_or(Admission::Full)?);
        }
        Ok(displaced)
    }

    /// The first of `peers` that has not worked lately.
    fn least_needed(&self, peers: &BTreeSet<EvictionKey>, now: Moment) -> Option<NodeId> {
        let first_working = (DialHistory::Working, Moment::default(), NodeId::from([0; 32]));
        let mut heads = peers.first().into_iter().chain(peers.range(first_working..).next());
        let least = heads.find(|&&(history, time, _)| {
            history < DialHistory::StoppedWorking || !self.is_fresh(time, now)
        });
        least.map(|&(.., id)| id)
    }

    fn uncapped_ip(&self, record: &NodeRecord) -> Option<IpAddr> {
        record.ips().next().filter(|_| self.rules.of(record).is_empty())
    }

    fn change_uncapped(
        &mut self,
        peer: &Peer,
        change: impl Fn(&mut BTreeSet<EvictionKey>) -> bool,
    ) {
        let Some(ip) = self.uncapped_ip(&peer.record) else { return };
        change(&mut self.uncapped);
        let peers = self.uncapped_by_ip.entry(ip).or_default();
        self.uncapped_counts.remove(&(peers.len(), ip));
        change(peers);
        if peers.is_empty() {
            self.uncapped_by_ip.remove(&ip);
        } else {
            self.uncapped_counts.insert((peers.len(), ip));
        }
    }

    /// Whether a peer gives way within its subnet. One in backoff does not, or a subnet of dead
    /// nodes would take turns at being dialled.
    fn is_replaceable(&self, (history, time, id): EvictionKey, now: Moment) -> bool {
        let is_due = || self.get(id).is_some_and(|peer| !peer.is_backing_off(now));
        match history {
            DialHistory::OnlyFailed => is_due(),
            DialHistory::Untried => !self.is_fresh(time, now),
            DialHistory::StoppedWorking => !self.is_fresh(time, now) && is_due(),
            DialHistory::Working => false,
        }
    }

    /// Only this and [`take`](Self::take) change the peers, which keeps every order in step.
    fn put(&mut self, peer: Peer) {
        let id = peer.record.id();
        self.take(id);
        self.changed.push(id);
        self.by_age.insert((peer.last_seen, id));
        self.by_ip.extend(peer.record.ips().map(|ip| (ip, id)));
        if !self.is_bootstrap(id) {
            self.eviction_order.insert(eviction_key(&peer));
            self.change_uncapped(&peer, |peers| peers.insert(eviction_key(&peer)));
            for subnet in self.rules.of(&peer.record) {
                self.by_subnet.entry(subnet).or_default().insert(eviction_key(&peer));
            }
        }
        self.peers.insert(id, peer);
    }

    fn take(&mut self, id: NodeId) -> Option<Peer> {
        let peer = self.peers.remove(&id)?;
        self.changed.push(id);
        self.by_age.remove(&(peer.last_seen, id));
        for ip in peer.record.ips() {
            self.by_ip.remove(&(ip, id));
        }
        self.eviction_order.remove(&eviction_key(&peer));
        self.change_uncapped(&peer, |peers| peers.remove(&eviction_key(&peer)));
        for subnet in self.rules.of(&peer.record) {
            if let Some(members) = self.by_subnet.get_mut(&subnet) {
                members.remove(&eviction_key(&peer));
                if members.is_empty() {
                    self.by_subnet.remove(&subnet);
                }
            }
        }
        Some(peer)
    }
}
