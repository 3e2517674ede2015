//! Attestations to test with, and a look at what is really stored.

use kvbag::Bag;
use kvbag_attestations::{AttestationData, Participants, Payload};

/// Of two in one slot, the higher `fork` has the larger root.
pub(crate) fn data(slot: u64, fork: u8, target: u64) -> AttestationData {
    let mut root = [0; 32];
    root[0] = fork;
    root[24..].copy_from_slice(&slot.to_be_bytes());
    AttestationData::new(root, slot, target, format!("data {slot}/{fork}")).unwrap()
}

pub(crate) fn at(slot: u64) -> AttestationData {
    data(slot, 0, slot)
}

pub(crate) fn voters(indices: &[u64]) -> Participants {
    Participants::new(indices.iter().copied()).unwrap()
}

pub(crate) fn payload(data: &AttestationData, indices: &[u64]) -> Payload {
    Payload::new(data.clone(), voters(indices), format!("proof {} {indices:?}", data.root()))
}

pub(crate) fn sized(data: &AttestationData, indices: &[u64], proof_len: usize) -> Payload {
    Payload::new(data.clone(), voters(indices), vec![data.slot().get() as u8; proof_len])
}

/// The length of each record in a group.
pub(crate) async fn stored(bag: &Bag, group: &str) -> kvbag::Result<Vec<usize>> {
    let records = bag.group(group)?.scan().into_vec().await?;
    Ok(records.iter().map(|(_, entry)| entry.value().len()).collect())
}
