//! Made-up nodes.

use kvbag_discovery::{NodeId, NodeRecord, PeerCache, PeerCacheConfig};

pub(crate) const LOCAL: u32 = 0;

pub(crate) fn id(number: u32) -> NodeId {
    let mut bytes = [0; 32];
    bytes[28..].copy_from_slice(&number.to_be_bytes());
    bytes.into()
}

pub(crate) fn number(id: NodeId) -> u32 {
    u32::from_be_bytes(*id.as_bytes().last_chunk().unwrap())
}

/// A record in a subnet of its own.
pub(crate) fn node(number: u32) -> NodeRecord {
    node_at_seq(number, 1)
}

pub(crate) fn node_at_seq(number: u32, seq: u64) -> NodeRecord {
    let [.., high, low] = number.to_be_bytes();
    let record = NodeRecord::new(id(number), seq, format!("node {number}, seq {seq}"));
    record.unwrap().with_ip([20, high, low, 1])
}

pub(crate) fn config() -> PeerCacheConfig {
    PeerCacheConfig::new("test", id(LOCAL))
}

pub(crate) fn known(cache: &PeerCache) -> Vec<u32> {
    cache.peers().iter().map(|peer| number(peer.record().id())).collect()
}
