//! `format-1.db` is a store in format 1, which every release must read. Never change it.
//!
//! It was written by `faults --child write_the_fixture DIRECTORY`.

use std::{
    fs,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use kvbag_core::{
    Bag, LockOptions, ManualClock, Ttl,
    store::{Cursor, ScanOptions, ScanTarget, Space},
};

use crate::{Case, ask, cases, config, connect, file, open, value};

pub(crate) const CASES: &[Case] = cases![
    a_store_in_format_1_is_read,
    a_new_store_is_written_in_format_1,
    saved_cursors_are_those_of_format_1
];
pub(crate) const ROLES: &[Case] = cases![write_the_fixture];

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1.db");
const WRITTEN_AT: Duration = Duration::from_secs(1_700_000_000);
const HOUR: Duration = Duration::from_secs(3600);

async fn open_at_its_time(directory: &Path) -> Result<Bag> {
    let clock = ManualClock::starting_at(UNIX_EPOCH + WRITTEN_AT);
    Ok(open(config(directory).with_clock(clock)).await?)
}

async fn write_the_fixture(directory: &Path) -> Result<()> {
    let root = open_at_its_time(directory).await?;
    let shop = root.namespace("shop")?;
    root.set("for ever", "value", Ttl::Forever).await?;
    shop.set(b"\0\xff'", "", HOUR).await?;
    shop.set("large", value(1, 10_000), Ttl::Forever).await?;
    shop.group("cart")?.set("apples", "3", HOUR).await?;
    ensure!(shop.fenced_cell("cell")?.set(7.into(), "fenced").await?.is_applied());
    // Dropping the lock would release it.
    let options = LockOptions::default().with_ttl(HOUR).with_auto_renew(false);
    std::mem::forget(shop.lock("job", options).await?);
    Ok(root.store()?.close().await?)
}

async fn a_store_in_format_1_is_read(directory: &Path) -> Result<()> {
    fs::copy(FIXTURE, file(directory))?;
    let query = "SELECT version FROM kvbag WHERE value = CAST('3' AS BLOB)";
    let version: [u8; 16] = ask(&connect(directory)?, query)?;
    let root = open_at_its_time(directory).await?;
    let shop = root.namespace("shop")?;

    let for_ever = root.entry("for ever").await?.context("a key is missing")?;
    ensure!(for_ever.value() == "value" && for_ever.expires_at().is_none());
    ensure!(shop.get(b"\0\xff'").await? == Some("".into()));
    ensure!(shop.get("large").await? == Some(value(1, 10_000).into()));
    let apples = shop.group("cart")?.entry("apples").await?.context("a member is missing")?;
    ensure!(apples.value() == "3" && apples.version().to_bytes() == version);
    ensure!(apples.expires_at() == Some(UNIX_EPOCH + WRITTEN_AT + HOUR));
    let cell = shop.fenced_cell("cell")?;
    ensure!(cell.token().await? == Some(7.into()) && cell.get().await? == Some("fenced".into()));
    ensure!(shop.try_lock("job", LockOptions::default()).await?.is_none());
    Ok(())
}

async fn a_new_store_is_written_in_format_1(directory: &Path) -> Result<()> {
    // Versions and the owners of locks are random, and with them the checksums.
    let describe = "SELECT (SELECT group_concat(sql) FROM sqlite_schema) || \
        (SELECT kvbag_format FROM kvbag_format) || \
        group_concat(concat_ws(' ', hex(key), deadline, length(version), length(value)) ORDER BY key) \
        FROM kvbag";
    let fixture = directory.join("fixture");
    fs::create_dir(&fixture)?;
    fs::copy(FIXTURE, file(&fixture))?;
    write_the_fixture(directory).await?;
    let (new, old): (String, String) =
        (ask(&connect(directory)?, describe)?, ask(&connect(&fixture)?, describe)?);
    ensure!(new == old, "{new}\n{old}");
    Ok(())
}

async fn saved_cursors_are_those_of_format_1(directory: &Path) -> Result<()> {
    fs::copy(FIXTURE, file(directory))?;
    let root = open_at_its_time(directory).await?;
    let (store, shop) = (root.store()?, root.namespace("shop")?);
    shop.group("cart")?.set("pears", "1", HOUR).await?;
    shop.group("shelf")?.set("plums", "2", HOUR).await?;
    let entries = |space| ScanTarget::Entries { namespace: "shop", space };
    for (target, saved, next) in [
        (entries(Space::Keys), &b"\x04shopk\0\xff'\0"[..], "large"),
        (entries(Space::Group(b"cart")), &b"\x04shopg\0\x04cartapples\0"[..], "pears"),
        (ScanTarget::Groups { namespace: "shop" }, &b"\x04shopg\0\x04caru"[..], "shelf"),
        (ScanTarget::Namespaces, &b"\x01"[..], "shop"),
    ] {
        let (first, saved) = (ScanOptions::default().with_limit(1), Cursor::new(saved));
        ensure!(store.scan(target, &first).await?.next() == Some(&saved), "{target:?}");
        let rest = store.scan(target, &first.with_cursor(saved)).await?;
        ensure!(rest.items().iter().map(|it| it.name()).eq([next]), "{target:?}");
    }
    Ok(())
}
