//! What a node's choices cost in a large store, beside the same call in one a tenth of the size.

use std::{hint::black_box, time::Duration};

use anyhow::{Result, ensure};
use kvbag::{
    attestations::{
        AttestationConfig, AttestationData, AttestationStore, Cap, Inserted, Payload, Pool,
        ValidatorIndex,
    },
    discovery::{DispenserConfig, PeerCacheConfig},
};

use crate::{
    Plan,
    contender::{Contender, Load},
    node::{id, peer},
    rounds::Comparison,
};

const SMALL: u32 = 2000;
const ROOTS: u32 = 8;

/// A candidate that is dropped rests for this long.
const BRIEF: Duration = Duration::from_millis(1);

/// Twice the ratio of a call that grows with the store. Even one that does not is slower in the large
/// store, which outgrows the processor's cache.
const TARGET: f64 = 0.2;

const NAMES: [&str; 5] =
    ["seeds", "try_next", "signed_data", "most_signed", "payloads_for_validator"];

pub async fn compare(load: Load, plan: Plan) -> Result<Vec<Comparison>> {
    let load = load.with_tasks(1);
    let (large, small) = (calls(10 * SMALL, load).await?, calls(SMALL, load).await?);
    let mut ratios = Vec::new();
    for (name, (large, small)) in NAMES.into_iter().zip(large.iter().zip(&small)) {
        ratios.push(plan.compare(&format!("{name}_vs_a_tenth"), TARGET, large, small).await?);
    }
    Ok(ratios)
}

/// In the order of [`NAMES`]. Each answer is as long at any size.
async fn calls(size: u32, load: Load) -> Result<[Contender; 5]> {
    let config = PeerCacheConfig::new("bench", id(u32::MAX).into())
        .with_max_peers(size as usize)
        .with_dial_backoff(BRIEF, BRIEF);
    let cache = config.open(kvbag::open("memory://").await?).await?;
    cache.insert_many((0..size).map(peer).collect::<Result<Vec<_>>>()?).await?;
    let dispenser = DispenserConfig::new().start_without_lookups(&cache)?;
    let store = attestations(size).await?;
    Ok([
        contender!(load, [cache], |task| black_box(cache.seeds(16))),
        contender!(load, [dispenser], |task| black_box(dispenser.try_next()?)),
        contender!(load, [store], |task| black_box(store.signed_data())),
        contender!(load, [store], |task| black_box(store.most_signed())),
        contender!(load, [store], |task| store.payloads_for_validator(Pool::Known, 0).await?),
    ])
}

/// Each validator has one signature and one payload.
async fn attestations(validators: u32) -> Result<AttestationStore> {
    let cap = Cap::new(validators as usize, u64::MAX);
    let config = AttestationConfig::new().with_max_signatures(cap);
    let store = config.with_max_payloads(Pool::Known, cap).open(kvbag::open("memory://").await?);
    let store = store.await?;
    for number in 0..validators {
        let data = AttestationData::new(id(number % ROOTS), 1, 0, "data")?;
        let validator = ValidatorIndex::from(u64::from(number));
        let signed = store.insert_signature(&data, validator, "signature").await?;
        let payload = Payload::new(data, validator.into(), "proof");
        let proved = store.insert_payload(Pool::Known, &payload).await?;
        ensure!([signed, proved] == [Inserted::Stored; 2], "an attestation was refused");
    }
    Ok(store)
}
