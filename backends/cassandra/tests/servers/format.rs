//! The stored format, against a fixture of CQL statements. Never edit the fixture.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use kvbag_core::{
    Bytes, Entry, LockOptions, Ttl, Version,
    store::{Address, Deadline, Expiry, GetOptions, PutOptions, Space, Stamp},
};

use crate::{
    raw::Raw,
    rig::{Rig, open},
};

const FIXTURE: &str = include_str!("../fixtures/format-1.cql");
const FAR_MILLIS: u64 = 4_102_444_800_123;

async fn load(rig: &Rig) -> Result<Raw> {
    let raw = rig.raw().await?;
    for statement in FIXTURE.lines() {
        raw.run(statement, ()).await?;
    }
    Ok(raw)
}

/// An entry whose version is 16 times the byte `version`.
fn named(name: &[u8], value: &[u8], version: u8, end: Option<SystemTime>) -> (Bytes, Entry) {
    let deadline = end.map_or(Deadline::NEVER, Deadline::at);
    let stamp = Stamp::new(Version::from_bytes([version; 16]), deadline);
    (name.to_vec().into(), Entry::new(value.to_vec().into(), stamp))
}

pub(crate) async fn the_fixture_is_read_whole(rig: Rig) -> Result<()> {
    load(&rig).await?;
    let root = rig.open().await?;
    let (app, far) = (root.namespace("app")?, Some(UNIX_EPOCH + Duration::from_millis(FAR_MILLIS)));
    ensure!(root.namespaces().into_vec().await?.contains(&"app".to_owned()));
    ensure!(root.scan().into_vec().await? == [named(b"root", b"", b'A', None)]);

    let mut entries = app.scan().into_vec().await?;
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [
        named(b"'\xff\0", b"\0\xff", b'C', None),
        named(b"alice", b"token", b'B', far),
        named(b"hits", b"-9007199254740993", b'D', far),
        named(b"large", b"overflowed", b'K', None),
    ];
    ensure!(entries == expected, "{entries:?}");
    ensure!(app.groups().into_vec().await? == ["cart"]);
    let members = app.group("cart")?.scan().into_vec().await?;
    ensure!(members == [named(b"apple", b"3", b'E', far), named(b"pear", b"1", b'F', None)]);
    let cell = app.fenced_cell("cell")?;
    ensure!((cell.token().await?, cell.get().await?) == (Some(7.into()), Some("state".into())));

    // The conditions of writes read rows too.
    ensure!(app.cas("alice", expected[1].1.version(), "new", Ttl::Forever).await?.is_applied());
    ensure!(app.add("expired", "new", Ttl::Forever).await?.is_applied());
    ensure!(app.increment("hits", -2, Ttl::Forever).await? == -9_007_199_254_740_995);
    ensure!(app.try_lock("held", LockOptions::default()).await?.is_none());
    let lock = app.try_lock("released", LockOptions::default()).await?.context("not released")?;
    ensure!(lock.token().get() == FAR_MILLIS * 1000 + 1);
    Ok(())
}

/// Namespace, space, name, member, version, deadline, value and overflow.
type Row = (String, String, Vec<u8>, Vec<u8>, Vec<u8>, i64, Vec<u8>, Vec<u8>);

async fn rows(raw: &Raw) -> Result<Vec<Row>> {
    raw.rows(
        "SELECT namespace, space, name, member, version, deadline, value, overflow FROM {table}",
    )
    .await
}

pub(crate) async fn writes_give_the_rows_of_the_fixture(rig: Rig) -> Result<()> {
    let (old, new) = (load(&rig).await?, Rig::new(rig.servers.clone()));
    let (source, target) = (open(rig.config()?).await?.store()?, new.open().await?.store()?);
    let mut expected = Vec::new();
    for mut row in rows(&old).await? {
        let address = match &*row.1 {
            "k" => Address::new(&row.0, Space::Keys, &row.2)?,
            "l" => Address::new(&row.0, Space::Locks, &row.2)?,
            _ => Address::new(&row.0, Space::Group(&row.2), &row.3)?,
        };
        let Some(entry) = source.get(address, &GetOptions::default()).await? else { continue };
        let overflows = !row.7.is_empty();
        let value = entry.value().repeat(if overflows { 1000 } else { 1 });
        let options = PutOptions::new(Expiry::at(entry.deadline()));
        ensure!(target.put(address, &value, &options).await?.outcome().is_applied());

        // Every write makes a new version.
        let written = target.get(address, &GetOptions::default()).await?.context("absent")?;
        row.4[1..].copy_from_slice(&written.version().to_bytes());
        if overflows {
            row.7 = [&row.4[1..], &value].concat();
        }
        expected.push(row);
    }
    let written = rows(&new.raw().await?).await?;
    ensure!(written.len() == 10 && written == expected, "{written:?}");
    Ok(())
}
