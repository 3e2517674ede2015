//! The stored format, which never changes.

use anyhow::{Result, ensure};
use kvbag_core::{
    KeyValueStore, Ttl,
    store::{Address, Cursor, Deadline, Expiry, PutOptions, ScanOptions, ScanTarget, Space},
};
use kvbag_testbed::rig::fixture::{is_read_whole, named};

use crate::rig::{Rig, open};

const FIXTURE: &str = include_str!("../fixtures/format-1.sql");

async fn load(rig: &Rig) -> Result<()> {
    rig.sql(&format!("CREATE SCHEMA {}; {FIXTURE}", rig.schema)).await.map(drop)
}

pub(crate) async fn the_fixture_is_read_whole(rig: &Rig) -> Result<()> {
    load(rig).await?;
    let root = open(rig.config()?.with_table("fixture")).await?;
    is_read_whole(&root, &[named(b"'%_\\\xff\0", b"\0\xff", b'C', None)]).await
}

pub(crate) async fn a_new_table_has_the_layout_and_the_rows_of_the_fixture(
    rig: &Rig,
) -> Result<()> {
    load(rig).await?;
    let (app, raw) = (rig.open().await?.namespace("app")?, rig.raw().await?);
    let far = Deadline::from_unix_millis(4_102_444_800_123);
    let (store, alice) = (rig.config()?.open().await?, b"\x03appkalice");
    let (address, how) = (Address::decode(alice)?, PutOptions::new(Expiry::at(far)));
    ensure!(store.put(address, b"token", &how).await?.outcome().is_applied());
    app.group("cart")?.set("pear", "1", Ttl::Forever).await?;

    let same = "SELECT count(*) FROM kvbag JOIN fixture USING (key, deadline, value)
        WHERE octet_length(kvbag.version) = 16";
    ensure!(raw.sql(same).await? == "3" && raw.sql("SELECT count(*) FROM kvbag").await? == "3");
    let layout = |table: &str| {
        format!(
            "SELECT concat_ws(' ', attname, atttypid, attnotnull) FROM pg_attribute
                WHERE attrelid = '{table}'::regclass ORDER BY attnum;
            SELECT split_part(pg_get_indexdef(indexrelid), ' USING ', 2) FROM pg_index
                WHERE indrelid = '{table}'::regclass ORDER BY 1"
        )
    };
    ensure!(raw.sql(&layout("kvbag")).await? == raw.sql(&layout("fixture")).await?);
    Ok(())
}

pub(crate) async fn saved_cursors_are_those_of_format_1(rig: &Rig) -> Result<()> {
    load(rig).await?;
    let root = open(rig.config()?.with_table("fixture")).await?;
    let store = root.store()?;
    root.namespace("app")?.group("shelf")?.set("plum", "2", Ttl::Forever).await?;
    let entries = |space| ScanTarget::Entries { namespace: "app", space };
    for (target, saved, next) in [
        (entries(Space::Keys), &b"\x03appk'%_\\\xff\0\0"[..], "alice"),
        (entries(Space::Group(b"cart")), &b"\x03appg\0\x04cartapple\0"[..], "pear"),
        (ScanTarget::Groups { namespace: "app" }, &b"\x03appg\0\x04caru"[..], "shelf"),
        (ScanTarget::Namespaces, &b"\x01"[..], "app"),
    ] {
        let (first, saved) = (ScanOptions::default().with_limit(1), Cursor::new(saved));
        ensure!(store.scan(target, &first).await?.next() == Some(&saved), "{target:?}");
        let rest = store.scan(target, &first.with_cursor(saved)).await?;
        ensure!(rest.items().iter().map(|it| it.name()).eq([next]), "{target:?}");
    }
    Ok(())
}
