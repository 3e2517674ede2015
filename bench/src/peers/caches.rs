use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use moka::policy::EvictionPolicy;

use super::opendal_get;
use crate::{
    Plan,
    backend::{CACHE_BYTES, Ours},
    data::{TTL, expect_hit, key, value},
    rounds::Comparison,
};

fn owned(at: usize) -> (String, Bytes) {
    (key(at).to_owned(), Bytes::copy_from_slice(value(at)))
}

pub async fn beside_the_ring(ours: &Ours, plan: Plan) -> Result<Vec<Comparison>> {
    let (load, capacity) = (ours.load, 10 * ours.load.keys);
    let moka = moka::future::Cache::builder().max_capacity(capacity as u64).time_to_live(TTL);
    let moka = moka.build_with_hasher(ahash::RandomState::new());
    for (key, value) in (0..load.keys).map(owned) {
        moka.insert(key, value).await;
    }
    // Twice the keys, as its shards fill unevenly. More would only spread its tables thin.
    let quick = Arc::new(quick_cache::sync::Cache::new(2 * load.keys));
    (0..load.keys).map(owned).for_each(|(key, value)| quick.insert(key, value));

    let moka_get = contender!(load, [moka], |task| {
        expect_hit(moka.get(key(task.pick())).await.map(|found| found.len()))?
    });
    let moka_set = contender!(load, [moka], |task| {
        let (key, value) = owned(task.pick());
        moka.insert(key, value).await
    });
    let quick_get = contender!(load, [quick], |task| {
        expect_hit(quick.get(key(task.pick())).map(|found| found.len()))?
    });
    Ok(vec![
        plan.compare("memory_get_vs_moka", 2.0, &ours.get(load), &moka_get).await?,
        plan.compare("memory_get_vs_quick_cache", 0.8, &ours.get(load), &quick_get).await?,
        plan.compare("memory_set_vs_moka", 3.0, &ours.set(load), &moka_set).await?,
    ])
}

pub async fn beside_moka(ours: &Ours, plan: Plan) -> Result<Vec<Comparison>> {
    let load = ours.load;
    let raw = moka::sync::Cache::builder()
        .max_capacity(CACHE_BYTES)
        .weigher(|key: &String, value: &Bytes| (key.len() + value.len()) as u32)
        .eviction_policy(EvictionPolicy::lru())
        .time_to_live(TTL)
        .build_with_hasher(ahash::RandomState::new());
    (0..load.keys).map(owned).for_each(|(key, value)| raw.insert(key, value));
    let raw = contender!(load, [raw], |task| {
        expect_hit(raw.get(key(task.pick())).map(|found| found.len()))?
    });

    let cache = moka::future::Cache::builder().eviction_policy(EvictionPolicy::lru());
    let service = opendal::services::Moka::new(cache).max_capacity(CACHE_BYTES).time_to_live(TTL);
    let opendal = opendal_get(service, load).await?;
    Ok(vec![
        plan.compare("moka_get_vs_raw", 0.8, &ours.get(load), &raw).await?,
        plan.compare("moka_get_vs_opendal", 1.5, &ours.get(load), &opendal).await?,
    ])
}
