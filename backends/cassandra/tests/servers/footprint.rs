//! What the store leaves in a cluster, and what it leaves alone.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kvbag_core::{Bag, ErrorKind, Ttl};

use crate::rig::{HOUR, PROMPT, Rig, all, fails, numbered, open};

pub(crate) async fn what_is_not_ours_is_never_touched(rig: Rig) -> Result<()> {
    let (raw, theirs) = (rig.raw().await?, format!("{}_theirs", rig.table));
    raw.run(&format!("CREATE TABLE kvbag.{theirs} (name text PRIMARY KEY)"), ()).await?;
    raw.run(&format!("INSERT INTO kvbag.{theirs} (name) VALUES ('alice')"), ()).await?;
    let on_their_table = rig.config()?.with_table(&theirs).open().await;
    fails(on_their_table, ErrorKind::Corrupt, "foreign or in an unknown format")?;

    let root = open(rig.config()?.with_timeout(PROMPT).with_schema_creation([("dc1", 3)])).await?;
    // Rows that no address leads to: in another space, under a key, and nameless in a group.
    for row in ["'x', 0x6b, 0x", "'k', 0x6b, 0x6d", "'g', 0x67, 0x", "'g', 0x68, 0x"] {
        let columns = "namespace, space, name, member, value";
        raw.run(&format!("INSERT INTO {{table}} ({columns}) VALUES ('app', {row}, 0x2a)"), ())
            .await?;
    }
    let bag = root.namespace("app")?;
    bag.set("k", "", HOUR).await?;
    bag.group("g")?.set("m", "", HOUR).await?;
    ensure!(bag.keys().into_vec().await? == ["k"] && bag.groups().into_vec().await? == ["g"]);
    bag.clear().await?;
    root.clear().await?;
    ensure!(root.namespaces().into_vec().await?.is_empty());

    ensure!(raw.rows::<(Vec<u8>,)>("SELECT value FROM {table}").await? == vec![(vec![42],); 4]);
    ensure!(raw.number(&format!("SELECT count(*) FROM kvbag.{theirs}")).await? == 1);
    let replication = "SELECT toJson(replication) FROM system_schema.keyspaces \
        WHERE keyspace_name = 'kvbag'";
    let (replication,) = raw.rows::<(String,)>(replication).await?.pop().context("no keyspace")?;
    ensure!(replication.contains(r#""dc1": "1""#), "the keyspace was altered: {replication}");

    raw.run("ALTER TABLE {table} WITH comment = 'kvbag format 2'", ()).await?;
    fails(rig.config()?.open().await, ErrorKind::Corrupt, "kvbag format 2")
}

pub(crate) async fn cassandra_is_told_when_to_reclaim_a_row(rig: Rig) -> Result<()> {
    let (bag, raw) = (rig.open().await?, rig.raw().await?);
    let native_ttl = async || {
        let select = "SELECT ttl(version), ttl(deadline), ttl(value), ttl(overflow) FROM {table}";
        let row: (Option<i32>, Option<i32>, Option<i32>, Option<i32>) =
            raw.rows(select).await?.pop().context("no row")?;
        ensure!([row.1, row.2, row.3] == [row.0; 3], "the columns expire apart: {row:?}");
        Ok(row.0)
    };
    bag.set("key", "1", HOUR).await?;
    ensure!(native_ttl().await?.is_some_and(|ttl| (3500..=3611).contains(&ttl)));
    bag.touch("key", Ttl::Forever).await?;
    ensure!(native_ttl().await?.is_none());
    bag.touch("key", Duration::from_secs(600)).await?;
    bag.increment("key", 1, HOUR).await?;
    ensure!(native_ttl().await?.is_some_and(|ttl| (500..=611).contains(&ttl)));
    bag.delete("key").await?;
    ensure!(raw.number("SELECT count(*) FROM {table}").await? == 0);
    Ok(())
}

pub(crate) async fn the_largest_values_fit_a_request(rig: Rig) -> Result<()> {
    let store = rig.open().await?.store()?;
    let largest = store.capabilities().max_value_len();
    let group = Bag::builder(store).with_max_value_len(largest).build()?.group("group")?;
    // Together they are more than a request or a reply may hold.
    let (members, value) = (numbered(3), vec![7; largest]);
    all(group.set_many(members.iter().map(|member| (member, &value)), HOUR).await)?;
    ensure!(all(group.touch_many(&members, HOUR).await)?.iter().all(Option::is_some));
    let read = all(group.get_many(&members).await)?;
    ensure!(read.iter().all(|read| read.as_deref() == Some(&value)));
    let listed = group.scan().into_vec().await?;
    ensure!(listed.len() == 3 && listed.iter().all(|(_, entry)| *entry.value() == value));
    Ok(())
}
