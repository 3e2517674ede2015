//! Keeps kad's table to the nodes that are alive. kad itself holds on to a dead node until a new
//! one wants its place, and the provider would not restore the copies that it had.

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;
use kvbag_core::ErrorKind;
use libp2p::{
    Multiaddr, PeerId,
    kad::K_VALUE,
    request_response::{Event, Message, OutboundFailure, OutboundRequestId},
};
use tokio::time::Instant;

use super::{driver::Driver, greeting, node_id};

/// How many nodes that stopped answering are still greeted, so that a partition can heal, and for
/// how long. Seeds are greeted for ever.
const MAX_LOST: usize = 64;
const LOST_FOR: Duration = Duration::from_secs(3600);

pub(super) struct Lost {
    peer: PeerId,
    addresses: Vec<Multiaddr>,
    since: Instant,
}

impl Driver {
    pub(super) fn greet(&mut self, peer: PeerId, addresses: Vec<Multiaddr>) -> OutboundRequestId {
        let greeting = self.own_greeting();
        self.swarm.behaviour_mut().greetings.send_request_with_addresses(&peer, greeting, addresses)
    }

    fn own_greeting(&self) -> Bytes {
        if self.advertised.is_empty() {
            return greeting::encode(self.swarm.listeners());
        }
        greeting::encode(&self.advertised)
    }

    pub(super) fn on_heartbeat(&mut self) {
        self.lost.retain(|lost| lost.since.elapsed() < LOST_FOR);
        let known = self.table.iter().map(|peer| (*peer, vec![]));
        let lost = self.lost.iter().map(|lost| (lost.peer, lost.addresses.clone()));
        let seeds = self.seeds.iter().filter(|(seed, _)| !self.table.contains(seed));
        let seeds = seeds.map(|(seed, address)| (*seed, vec![address.clone()]));
        for (peer, addresses) in known.chain(lost).chain(seeds).collect::<Vec<_>>() {
            self.greet(peer, addresses);
        }
    }

    pub(super) fn on_greeting(&mut self, event: Event<Bytes, Bytes>) {
        let (peer, id, outcome) = match event {
            Event::Message { peer, message: Message::Request { request, channel, .. }, .. } => {
                if self.admit(peer, &request) {
                    let greeting = self.own_greeting();
                    let _ = self.swarm.behaviour_mut().greetings.send_response(channel, greeting);
                }
                return;
            }
            Event::Message {
                peer, message: Message::Response { request_id, response }, ..
            } => {
                let is_sound = self.admit(peer, &response);
                (peer, request_id, is_sound.then_some(()).ok_or("a malformed greeting".to_owned()))
            }
            Event::OutboundFailure { peer, request_id, error, .. } => {
                if matches!(error, OutboundFailure::Timeout) {
                    let _ = self.swarm.disconnect_peer_id(peer);
                }
                (peer, request_id, Err(error.to_string()))
            }
            Event::InboundFailure { .. } | Event::ResponseSent { .. } => return,
        };
        if outcome.is_err() {
            self.evict(peer);
        }
        if let Some(reply) = self.greetings.remove(&id) {
            let failed = |cause| ErrorKind::Unavailable.because(format!("{peer}: {cause}"));
            let _ = reply.send(outcome.map_err(failed));
        }
    }

    /// Offers kad a node at exactly the addresses of its greeting, unless that is malformed.
    fn admit(&mut self, peer: PeerId, greeting: &[u8]) -> bool {
        let Some(addresses) = greeting::decode(greeting) else { return false };
        let addresses: Vec<_> = addresses.into_iter().flat_map(|it| it.with_p2p(peer)).collect();
        let kad = &mut self.swarm.behaviour_mut().kad;
        let known = kad.kbucket(peer).and_then(|bucket| {
            let entry = bucket.iter().find(|entry| *entry.node.key.preimage() == peer)?;
            Some(entry.node.value.clone().into_vec())
        });
        for address in &addresses {
            kad.add_address(&peer, address.clone());
        }
        for stale in known.iter().flatten().filter(|it| !addresses.contains(it)) {
            kad.remove_address(&peer, stale);
        }
        self.lost.retain(|lost| lost.peer != peer);
        if known.is_none() || addresses.is_empty() {
            self.publish_table();
        }
        true
    }

    fn evict(&mut self, peer: PeerId) {
        let Some(entry) = self.swarm.behaviour_mut().kad.remove_peer(&peer) else { return };
        tracing::debug!(%peer, "a neighbour stopped answering");
        if self.lost.len() == MAX_LOST {
            self.lost.pop_front();
        }
        let addresses = entry.node.value.into_vec();
        self.lost.push_back(Lost { peer, addresses, since: Instant::now() });
        self.publish_table();
    }

    /// Tells the provider if kad's table has changed.
    pub(super) fn publish_table(&mut self) {
        let mut table = HashSet::new();
        for bucket in self.swarm.behaviour_mut().kad.kbuckets() {
            table.extend(bucket.iter().map(|entry| *entry.node.key.preimage()));
        }
        if table != self.table {
            self.knows_everyone &= table.len() < K_VALUE.get();
            *self.neighbours.lock() = table.iter().flat_map(node_id).collect();
            self.table = table;
            self.inbox.ownership_changed();
        }
    }
}
