//! Options of a table or a keyspace that its owner may set, before the store opens or after.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kvbag_core::{Condition::IfAbsent, ErrorKind::InvalidConfig, Guarantee, Ttl};
use tokio::time::timeout;

use crate::{
    raw::Raw,
    rig::{HOUR, PROMPT, Rig, all, config, eventually, fails, numbered, open},
};

const SCHEMA: &str = include_str!("../../schema.cql");

/// The URL of a keyspace that belongs to one case.
fn own_keyspace(rig: &Rig, replicas: u32) -> String {
    let url = rig.url.replace("/kvbag?", &format!("/{}?", rig.table));
    url.replace("create=dc1:1", &format!("create=dc1:{replicas}"))
}

pub(crate) async fn a_table_made_by_hand_with_other_options_gives_the_same_answers(
    rig: Rig,
) -> Result<()> {
    let raw = rig.raw().await?;
    let options = "CLUSTERING ORDER BY (member DESC) AND default_time_to_live = 60";
    raw.run(&format!("{SCHEMA} AND {options}"), ()).await?;
    let (group, members) = (rig.open().await?.group("group")?, numbered(300));
    all(group.set_many(members.iter().zip(&members), Ttl::Forever).await)?;
    ensure!(group.keys().into_vec().await? == members, "members are missing or out of order");
    let falling = group.range_rev(..).into_vec().await?;
    ensure!(falling.iter().map(|(name, _)| name).eq(members.iter().rev()));
    let checked = group.transaction().check("absent", IfAbsent).set("new", "", Ttl::Forever);
    ensure!(checked.commit().await?.is_applied());
    ensure!(raw.number("SELECT count(ttl(version)) FROM {table}").await? == 0);
    Ok(())
}

pub(crate) async fn a_delete_everywhere_leaves_no_row_and_shadows_no_later_write(
    rig: Rig,
) -> Result<()> {
    let (bag, other, raw) = (rig.open().await?, rig.open().await?, rig.raw().await?);
    bag.set("key", "", HOUR).await?;
    ensure!(bag.delete_everywhere("key").await? && !bag.delete_everywhere("key").await?);
    ensure!(raw.number("SELECT count(*) FROM {table}").await? == 0);

    // Each `add` succeeds only after the delete, and so while that is still being confirmed.
    let race = async |key: &String| {
        bag.set(key, "old", HOUR).await?;
        let add = async {
            while other.add(key, "new", HOUR).await?.is_conflict() {}
            Ok(())
        };
        tokio::try_join!(bag.delete_everywhere(key), add)?;
        ensure!(bag.get(key).await?.is_some_and(|value| value == "new"), "a write was lost");
        Ok(())
    };
    try_join_all(numbered(20).iter().map(race)).await.map(drop)
}

pub(crate) async fn too_little_grace_for_replicas_is_refused_at_open_and_after(
    rig: Rig,
) -> Result<()> {
    let url = own_keyspace(&rig, 2);
    let config = config(&url)?.with_timeout(PROMPT);
    let (bag, raw) = (open(config.clone()).await?, Raw::connect(&url).await?);
    raw.run("ALTER TABLE {table} WITH gc_grace_seconds = 0", ()).await?;
    fails(config.open().await, InvalidConfig, "gc_grace_seconds = 0")?;
    eventually(async || fails(bag.get("key").await, InvalidConfig, "gc_grace_seconds = 0")).await?;

    raw.run("ALTER TABLE {table} WITH gc_grace_seconds = 10800", ()).await?;
    eventually(async || Ok(bag.get("key").await?)).await.map(drop)
}

pub(crate) async fn a_store_that_opened_as_durable_takes_no_write_that_is_not(
    rig: Rig,
) -> Result<()> {
    let url = own_keyspace(&rig, 1);
    let config = config(&url)?.with_timeout(PROMPT);
    let (bag, raw) = (open(config.clone()).await?, Raw::connect(&url).await?);
    bag.require([Guarantee::Durable])?;
    bag.set("kept", "", HOUR).await?;
    let alter = |is_on| format!("ALTER KEYSPACE {} WITH durable_writes = {is_on}", rig.table);

    raw.run(&alter(false), ()).await?;
    let refused = async || fails(bag.set("key", "", HOUR).await, InvalidConfig, "durable_writes");
    // The driver's own copy of the schema would take up to a minute to show the change.
    timeout(Duration::from_secs(30), eventually(refused)).await??;
    ensure!(bag.get("kept").await?.is_some());
    let check = bag.group("group")?.transaction().check("member", IfAbsent);
    ensure!(check.clone().commit().await?.is_applied(), "checks alone are a read");
    fails(check.set("member", "", HOUR).commit().await, InvalidConfig, "durable_writes")?;
    let reopened = open(config).await?;
    ensure!(reopened.require([Guarantee::Durable]).is_err());
    reopened.set("key", "", HOUR).await?;

    raw.run(&alter(true), ()).await?;
    eventually(async || Ok(bag.set("key", "", HOUR).await?)).await.map(drop)
}
