//! The stored format, against a fixture that `redis-cli` can load too. Never edit the fixture.

use anyhow::{Context, Result, ensure};
use kvbag_core::store::{Address, Expiry, PutOptions, Space};
use kvbag_testbed::rig::fixture::{is_read_whole, named};
use redis::{Cmd, Value};

use crate::{raw::Raw, rig::Rig};

const FIXTURE: &str = include_str!("../fixtures/format-1.redis");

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

pub(crate) async fn the_fixture_is_read_whole(rig: Rig) -> Result<()> {
    load(&rig).await?;
    is_read_whole(&rig.open().await?, &[named(b"}\xff\0{", b"\0\xff", b'C', None)]).await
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
