//! The stored format, against a fixture of CQL statements. Never edit the fixture.

use anyhow::{Context, Result, ensure};
use kvbag_core::{
    Ttl,
    store::{Address, Expiry, GetOptions, PutOptions, Space},
};
use kvbag_testbed::rig::fixture::{is_read_whole, named};

use crate::{
    raw::Raw,
    rig::{Rig, open},
};

const FIXTURE: &str = include_str!("../fixtures/format-1.cql");

async fn load(rig: &Rig) -> Result<Raw> {
    let raw = rig.raw().await?;
    for statement in FIXTURE.lines() {
        raw.run(statement, ()).await?;
    }
    Ok(raw)
}

pub(crate) async fn the_fixture_is_read_whole(rig: Rig) -> Result<()> {
    load(&rig).await?;
    let root = rig.open().await?;
    let particular =
        [named(b"'\xff\0", b"\0\xff", b'C', None), named(b"large", b"overflowed", b'K', None)];
    is_read_whole(&root, &particular).await?;
    ensure!(root.namespace("app")?.add("expired", "new", Ttl::Forever).await?.is_applied());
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
