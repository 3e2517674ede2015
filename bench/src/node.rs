//! What a peer-to-peer node's calls cost, each beside the plain call that it builds on.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use kvbag::{
    Bag,
    attestations::{AttestationConfig, AttestationData, Cap, Inserted},
    blocking,
    discovery::{Admission, NodeRecord, PeerCacheConfig},
};

use crate::{
    Plan,
    backend::{self, Backend, Ours, scratch_directory},
    contender::{Contender, Load},
    data::{expect_hit, key, value},
    node_growth,
    rounds::Comparison,
};

const VALIDATORS: u32 = 1024;

/// More than any round inserts.
const ROOM: usize = 1 << 22;

pub async fn compare(ours: &Ours, plan: Plan) -> Result<Vec<Comparison>> {
    match ours.backend {
        Backend::Ring => {
            let (blocking, get) = (blocking_gets(ours), ours.get(ours.load));
            let mut ratios =
                vec![plan.compare("blocking_get_vs_async", 0.9, &blocking, &get).await?];
            ratios.extend(node_growth::compare(ours.load, plan).await?);
            Ok(ratios)
        }
        Backend::Rocksdb => inserts(ours, plan).await,
        _ => Ok(Vec::new()),
    }
}

/// The usual insert finds room, in a store that syncs as it does by default. The hardest case is a
/// flood without syncing: each insert also deletes a record, and no sync hides its other work.
async fn inserts(unsynced: &Ours, plan: Plan) -> Result<Vec<Comparison>> {
    let (load, directory) = (Load { timed_one_in: 1, ..unsynced.load }, scratch_directory()?);
    let synced = kvbag::open(&format!("rocksdb://{}", directory.path().display())).await?;
    let mut ratios = Vec::new();
    for (root, suffix, cap, target) in
        [(&synced, "", Some(ROOM), Some(0.5)), (&unsynced.root, "_in_a_flood", None, None)]
    {
        let set = backend::set(&root.namespace("bench")?, load);
        let (signatures, peers) =
            (signatures(root, load, cap).await?, peers(root, load, cap).await?);
        for (store, inserts) in [("attestation", signatures), ("peer", peers)] {
            let name = format!("{store}_insert_vs_set{suffix}");
            ratios.push(plan.compare(&name, target, &inserts, &set).await?);
        }
    }
    synced.close().await?;
    Ok(ratios)
}

/// On threads that belong to no runtime, as a synchronous program's do.
fn blocking_gets(ours: &Ours) -> Contender {
    let bag = blocking::Bag::from(ours.bag.clone());
    Contender::new(ours.load, move |mut task| {
        let (bag, (sender, outcome)) = (bag.clone(), tokio::sync::oneshot::channel());
        let repeat = move || {
            while task.goes_on() {
                expect_hit(bag.get(key(task.pick()))?.map(|found| found.len()))?;
            }
            Ok(task)
        };
        std::thread::spawn(move || drop(sender.send(repeat())));
        Box::pin(async move { outcome.await? })
    })
}

async fn signatures(root: &Bag, load: Load, cap: Option<usize>) -> Result<Contender> {
    let mut config = AttestationConfig::new().with_max_lead(u64::MAX);
    if let Some(cap) = cap {
        config = config.with_max_signatures(Cap::new(cap, u64::MAX));
    }
    let store = config.open(root.namespace("attestations")?).await?;
    let sent = Arc::new(AtomicU32::new(0));
    Ok(contender!(load, [store, sent], |task| {
        let number = sent.fetch_add(1, Relaxed);
        let (slot, signer) = (number / VALIDATORS, u64::from(number % VALIDATORS));
        let data = AttestationData::new(id(slot), u64::from(slot), 0, "data")?;
        let inserted = store.insert_signature(&data, signer, value(task.pick())).await?;
        ensure!(inserted == Inserted::Stored, "a signature was refused")
    }))
}

/// Each peer is new.
async fn peers(root: &Bag, load: Load, cap: Option<usize>) -> Result<Contender> {
    let mut config = PeerCacheConfig::new("bench", id(u32::MAX).into());
    if let Some(cap) = cap {
        config = config.with_max_peers(cap);
    }
    let (cache, sent) = (config.open(root.namespace("peers")?).await?, Arc::new(AtomicU32::new(0)));
    Ok(contender!(load, [cache, sent], |task| {
        let record = peer(sent.fetch_add(1, Relaxed))?;
        ensure!(cache.insert(record).await? == Admission::Added, "a peer was refused")
    }))
}

/// Each is in a subnet of its own.
pub fn peer(number: u32) -> Result<NodeRecord> {
    let address = Ipv4Addr::from((20 << 24) + (number << 8));
    Ok(NodeRecord::new(id(number).into(), 1, value(number as usize))?.with_ip(address))
}

pub fn id(number: u32) -> [u8; 32] {
    let mut id = [0; 32];
    id[..4].copy_from_slice(&number.to_be_bytes());
    id
}
