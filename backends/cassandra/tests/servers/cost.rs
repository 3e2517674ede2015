//! How many requests a call takes, by the node's own count.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kvbag_core::Ttl;

use crate::{
    raw::Raw,
    rig::{HOUR, Rig, all, eventually, numbered},
};

const STATEMENTS: &str = "SELECT CAST(value AS bigint) FROM system_views.cql_metrics \
    WHERE name = 'prepared_statements_executed'";

async fn writes_to(raw: &Raw, keyspace: &str, table: &str) -> Result<i64> {
    raw.number(&format!(
        "SELECT count FROM system_views.local_write_latency \
         WHERE keyspace_name = '{keyspace}' AND table_name = '{table}'"
    ))
    .await
}

#[derive(Debug, PartialEq, Eq)]
enum Cost {
    Plain(i64),
    Paxos(i64),
}

pub(crate) async fn an_uncontended_call_takes_the_documented_requests(rig: Rig) -> Result<()> {
    use Cost::{Paxos, Plain};

    let (bag, raw) = (rig.open().await?, rig.raw().await?);
    let counts = async || {
        anyhow::Ok((raw.number(STATEMENTS).await?, writes_to(&raw, "system", "paxos").await?))
    };
    // The counts are the whole node's, so a driver's own queries can spoil an attempt.
    eventually(async || {
        bag.clear().await?;
        let mut before = counts().await?;
        let mut took = async |call: &str, expected: Cost| {
            let now = counts().await?;
            let kind = if now.1 > before.1 { Paxos } else { Plain };
            let cost = kind(now.0 - std::mem::replace(&mut before, now).0);
            ensure!(cost == expected, "{call} took {cost:?}");
            Ok(())
        };
        ensure!(bag.add("key", "1", HOUR).await?.is_applied());
        took("add", Paxos(1)).await?;
        ensure!(bag.add("key", "1", HOUR).await?.is_conflict());
        took("a failed add", Paxos(1)).await?;
        let version = bag.set("key", "2", HOUR).await?;
        took("set", Paxos(1)).await?;
        ensure!(bag.cas("key", version, "3", HOUR).await?.is_applied());
        took("cas", Paxos(1)).await?;
        ensure!(bag.get("key").await?.is_some());
        took("get", Paxos(1)).await?;
        ensure!(bag.get_stale_ok("key").await?.is_some());
        took("a stale-ok get", Plain(1)).await?;
        bag.increment("key", 1, HOUR).await?;
        took("increment", Paxos(2)).await?;
        bag.set("key", "5", Ttl::Keep).await?;
        took("a set that keeps the TTL", Paxos(2)).await?;
        ensure!(bag.delete("key").await?);
        took("delete", Paxos(1)).await?;
        bag.group("group")?.scan().into_vec().await?;
        took("listing a group", Plain(1)).await
    })
    .await
}

pub(crate) async fn calls_that_wait_for_a_partition_share_a_transaction(rig: Rig) -> Result<()> {
    let (bag, raw) = (rig.open().await?, rig.raw().await?);
    let mut numbers = try_join_all((0..256).map(|_| bag.increment("counter", 1, HOUR))).await?;
    numbers.sort_unstable();
    ensure!(numbers == Vec::from_iter(1..=256));
    let for_increments = writes_to(&raw, "kvbag", &rig.table).await?;
    ensure!((1..=32).contains(&for_increments), "256 increments took {for_increments} writes");

    let members = numbered(256);
    all(bag.group("group")?.set_many(members.iter().zip(&members), HOUR).await)?;
    let for_members = writes_to(&raw, "kvbag", &rig.table).await? - for_increments;
    ensure!((1..=64).contains(&for_members), "256 members took {for_members} writes");
    Ok(())
}
