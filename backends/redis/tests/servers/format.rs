//! The stored format, against a fixture that `redis-cli` can load too. Never edit the fixture.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use kvbag_core::{
    Bytes, Entry, LockOptions, Ttl, Version,
    store::{Address, Deadline, Expiry, PutOptions, Space, Stamp},
};
use redis::{Cmd, Value};

use crate::{raw::Raw, rig::Rig};

const FIXTURE: &str = include_str!("../fixtures/format-1.redis");
const FAR_MILLIS: u64 = 4_102_444_800_123;

async fn load(rig: &Rig) -> Result<()> {
    for line in FIXTURE.lines() {
        let words = line.split(' ').map(unquoted).collect::<Result<Vec<_>>>()?;
        Raw::plant(rig.servers.url(), Cmd::new().arg(words)).await?;
    }
    Ok(())
}

fn unquoted(word: &str) -> Result<Vec<u8>> {
    let mut pieces = word.trim_matches('"').split(r"\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16)?);
        bytes.extend(piece[2..].bytes());
    }
    Ok(bytes)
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
        named(b"alice", b"token", b'B', far),
        named(b"hits", b"-9007199254740993", b'D', far),
        named(b"}\xff\0{", b"\0\xff", b'C', None),
    ];
    ensure!(entries == expected, "{entries:?}");
    ensure!(app.groups().into_vec().await? == ["cart"]);
    let members = app.group("cart")?.scan().into_vec().await?;
    ensure!(members == [named(b"apple", b"3", b'E', far), named(b"pear", b"1", b'F', None)]);
    let cell = app.fenced_cell("cell")?;
    ensure!((cell.token().await?, cell.get().await?) == (Some(7.into()), Some("state".into())));

    // The scripts decode records too.
    ensure!(app.cas("alice", expected[0].1.version(), "new", Ttl::Keep).await?.is_applied());
    ensure!(app.entry("alice").await?.context("alice is gone")?.expires_at() == far);
    ensure!(app.increment("hits", -2, Ttl::Forever).await? == -9_007_199_254_740_995);
    ensure!(app.try_lock("held", LockOptions::default()).await?.is_none());
    let lock = app.try_lock("released", LockOptions::default()).await?.context("not released")?;
    ensure!(lock.token().get() == FAR_MILLIS * 1000 + 1);
    Ok(())
}

/// Each key with its contents and expiry. Versions are blanked, as every write makes a new one.
async fn contents(raw: &Raw) -> Result<Vec<(Vec<u8>, Value, i64)>> {
    let mut contents = Vec::new();
    for key in raw.keys_matching("*").await? {
        let held = match raw.send::<Vec<u8>>(redis::cmd("GET").arg(&key)).await {
            Ok(record) => Value::BulkString([&record[..4], &record[20..]].concat()),
            Err(_) => {
                raw.send(redis::cmd("ZRANGE").arg(&key).arg(&["0", "-1", "WITHSCORES"])).await?
            }
        };
        let expiry = raw.send(redis::cmd("PEXPIRETIME").arg(&key)).await?;
        contents.push((key, held, expiry));
    }
    Ok(contents)
}

pub(crate) async fn writes_give_the_bytes_of_the_fixture(rig: Rig) -> Result<()> {
    load(&rig).await?;
    let (raw, store) = (rig.node(1).await?, rig.open().await?.store()?);
    let expected = contents(&raw).await?;
    let keys = raw.keys_matching("*}r*").await?;
    let mut entries = Vec::new();
    for key in &keys {
        let address = Address::decode(&key["kvbag:{0000}r".len()..])?;
        entries.push((address, store.get(address, &Default::default()).await?.context("absent")?));
    }
    ensure!(entries.iter().filter(|(address, _)| address.space() == Space::Locks).count() == 3);

    raw.ask::<()>("FLUSHDB").await?;
    for (address, entry) in entries {
        let options = PutOptions::new(Expiry::at(entry.deadline()));
        ensure!(store.put(address, entry.value(), &options).await?.outcome().is_applied());
    }
    let written = contents(&raw).await?;
    ensure!(written == expected, "{written:?}");
    Ok(())
}
