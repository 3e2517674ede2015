//! Calls that wait side by side go as one command, and each keeps its own outcome.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, future::join_all};
use kvbag_core::{Bag, ErrorKind};
use kvbag_testbed::Proxy;

use crate::{
    footprint::calls,
    rig::{HOUR, Rig, all, fails, fill, numbered, open},
};

/// Several times what a connection has in flight, so that most of them wait together.
const CALLS: usize = 4000;

async fn behind_a_proxy(rig: &Rig) -> Result<(Proxy, Bag)> {
    let (mut proxies, config) = rig.behind_proxies().await?;
    let bag = open(config.with_timeout(HOUR)).await?;
    // This loads the script.
    bag.increment("first", 1, HOUR).await?;
    Ok((proxies.pop().context("no proxy")?, bag))
}

/// Queues every call before any reply can come.
async fn together<F: Future>(proxy: &Proxy, calls: impl Iterator<Item = F>) -> Vec<F::Output> {
    proxy.go_silent();
    let mut calls: Vec<_> = calls.map(|call| Box::pin(tokio::task::unconstrained(call))).collect();
    calls.iter_mut().for_each(|call| assert!(call.now_or_never().is_none()));
    proxy.resume();
    join_all(calls).await
}

pub(crate) async fn merged_increments_each_get_their_own_count(rig: Rig) -> Result<()> {
    let ((proxy, bag), raw) = (behind_a_proxy(&rig).await?, rig.node(1).await?);
    calls(&raw).await?;
    let counts = all(together(&proxy, (0..CALLS).map(|_| bag.increment("n", -3, HOUR))).await)?;
    ensure!(counts.into_iter().eq((1..=CALLS as i64).map(|count| -3 * count)));
    ensure!(bag.get("n").await?.context("no counter")? == (-3 * CALLS as i64).to_string());
    ensure!(calls(&raw).await?["evalsha"] < CALLS as u64 / 2);
    Ok(())
}

pub(crate) async fn merged_increments_count_up_to_an_overflow(rig: Rig) -> Result<()> {
    const ROOM: usize = CALLS - 700;
    let (proxy, bag) = behind_a_proxy(&rig).await?;
    bag.set("n", (i64::MAX - ROOM as i64).to_string(), HOUR).await?;
    let mut counts = HashSet::new();
    for result in together(&proxy, (0..CALLS).map(|_| bag.increment("n", 1, HOUR))).await {
        match result {
            Ok(count) => ensure!(counts.insert(count)),
            failed => fails(failed, ErrorKind::Overflow, "64 bits")?,
        }
    }
    ensure!(counts.len() == ROOM && counts.contains(&i64::MAX));
    Ok(())
}

pub(crate) async fn merged_reads_tell_hits_from_misses_and_foreign_keys(rig: Rig) -> Result<()> {
    let ((proxy, bag), raw) = (behind_a_proxy(&rig).await?, rig.node(1).await?);
    let (keys, absent, foreign) = (numbered(CALLS), 2000, 3000);
    bag.clear().await?;
    bag.set(&keys[foreign], "", HOUR).await?;
    let record = raw.keys_matching("*").await?.pop().context("no record")?;
    fill(&bag, &keys, HOUR).await?;
    bag.delete(&keys[absent]).await?;
    raw.send::<()>(redis::cmd("DEL").arg(&record)).await?;
    raw.send::<()>(redis::cmd("RPUSH").arg(&record).arg("item")).await?;

    for is_mget_allowed in [true, false] {
        calls(&raw).await?;
        let found = together(&proxy, keys.iter().map(|key| bag.get(key))).await;
        for (number, found) in found.into_iter().enumerate() {
            if number == foreign {
                fails(found, ErrorKind::Corrupt, "foreign")?;
            } else {
                ensure!(found? == (number != absent).then(|| keys[number].clone().into()));
            }
        }
        ensure!((calls(&raw).await?["get"] < CALLS as u64 / 2) == is_mget_allowed);
        raw.ask::<()>("ACL SETUSER default -mget").await?;
    }
    Ok(())
}

/// A lone caller writes to the socket itself. Other calls must not come to depend on its executor.
pub(crate) async fn a_lone_call_leaves_no_work_to_a_caller_that_has_stopped(
    rig: Rig,
) -> Result<()> {
    let (proxy, bag) = behind_a_proxy(&rig).await?;
    for _ in 0..16 {
        bag.get("key").await?;
    }
    proxy.go_silent();
    let mut stopped = Box::pin(tokio::task::unconstrained(bag.set("key", "sent", HOUR)));
    ensure!((&mut stopped).now_or_never().is_none());
    proxy.resume();
    ensure!(bag.get("key").await?.is_some_and(|value| value == "sent"));
    stopped.await?;
    Ok(())
}
