//! Between an ENR and the cache's record, whose bytes are the ENR's text form.

use std::net::IpAddr;

use discv5::Enr;
use kvbag_core::{ErrorKind, Result};
use kvbag_discovery::{NodeId, NodeRecord};

/// The id of the node that signed `enr`.
pub fn node_id(enr: &Enr) -> NodeId {
    enr.node_id().raw().into()
}

/// The record that a cache keeps for `enr`. Only an ENR far past its limit of 300 bytes would fail.
pub fn to_record(enr: &Enr) -> Result<NodeRecord> {
    let record = NodeRecord::new(node_id(enr), enr.seq(), enr.to_base64())?;
    let ips = enr.ip4().map(IpAddr::V4).into_iter().chain(enr.ip6().map(IpAddr::V6));
    Ok(ips.fold(record, NodeRecord::with_ip))
}

/// The ENR in `record`. It is [`Corrupt`](ErrorKind::Corrupt) unless its signature holds and it
/// has the record's id, sequence number and addresses, by which bans and caps were judged.
pub fn to_enr(record: &NodeRecord) -> Result<Enr> {
    let enr = str::from_utf8(record.bytes()).ok().and_then(|text| text.parse::<Enr>().ok());
    enr.filter(|enr| to_record(enr).is_ok_and(|own| own == *record)).ok_or_else(|| {
        ErrorKind::Corrupt.because(format!("the record of {} is not its signed ENR", record.id()))
    })
}
