//! Each case runs as a child with a 64 MiB file system of its own, which goes when it ends.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kvbag_core::{Bag, ErrorKind, FencingToken, Lock, LockOptions, Ttl};
use kvbag_rocksdb::RocksDbConfig;
use libtest_mimic::Completion;

use crate::{Case, cases, child, eventually, noise, open, succeed};

pub(crate) const CASES: &[Case] = cases![
    a_store_that_fills_its_disk_can_be_emptied_and_used_again,
    space_comes_back_after_a_compaction_has_run_out_of_it,
    space_comes_back_from_the_deletes_of_an_earlier_run,
    a_disk_filled_by_another_program_still_takes_deletes_and_releases,
    a_disk_with_no_byte_left_is_read_and_loses_nothing,
];

const VALUE_LEN: usize = 16 << 10;

pub(crate) fn on_a_small_disk(role: &str, path: &Path) -> Result<Completion> {
    let mounted = || {
        let mut command = Command::new("unshare");
        let script = r#"mount -t tmpfs -o size=64m tmpfs "$0" && exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(path);
        command
    };
    if let Err(error) = succeed(mounted().arg("true")) {
        let why = format!("skipped: cannot mount a tmpfs with unshare: {error}");
        return Ok(Completion::ignored_with(why.trim()));
    }
    let child = child(role, path);
    succeed(mounted().arg(child.get_program()).args(child.get_args()))
}

fn config(disk: &Path) -> RocksDbConfig {
    RocksDbConfig::new(disk.join("store"))
}

fn take_all_space(disk: &Path) -> Result<()> {
    let mut filler = File::options().create(true).append(true).open(disk.join("filler"))?;
    while filler.write_all(&[1; 4096]).is_ok() {}
    Ok(())
}

async fn set(bag: &Bag, number: u64) -> kvbag_core::Result<()> {
    bag.set(number.to_string(), noise(number, VALUE_LEN), Ttl::Forever).await.map(drop)
}

async fn all_read_back(bag: &Bag, numbers: std::ops::Range<u64>) -> Result<()> {
    for number in numbers {
        ensure!(bag.get(number.to_string()).await? == Some(noise(number, VALUE_LEN).into()));
    }
    Ok(())
}

async fn hold_a_lock(bag: &Bag) -> Result<Lock> {
    let options = LockOptions::default().with_ttl(Duration::from_secs(600)).with_auto_renew(false);
    Ok(bag.lock("job", options).await?)
}

/// The keys below `count` are stored. Removes the first two.
async fn behaves_as_full(bag: &Bag, lock: Lock, count: u64) -> Result<()> {
    let error = set(bag, count).await.err().context("the write went through")?;
    ensure!(error.kind() == ErrorKind::Full && error.message().contains("no space"), "{error}");
    ensure!(bag.get(count.to_string()).await?.is_none());
    all_read_back(bag, 0..count).await?;
    ensure!(bag.keys().into_vec().await?.len() as u64 == count);
    ensure!(bag.delete("0").await?);
    ensure!(bag.take("1").await? == Some(noise(1, VALUE_LEN).into()));
    lock.renew().await?;
    ensure!(lock.release().await?);
    Ok(())
}

/// Gives the number of values that fit.
async fn fill(bag: &Bag) -> Result<u64> {
    let (mut count, mut refusals) = (0, 0);
    // Room comes back when a flush or a compaction ends, so one refusal is not yet the end.
    while refusals < 10 {
        if set(bag, count).await.is_ok() {
            (count, refusals) = (count + 1, 0);
        } else {
            refusals += 1;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    println!("{} MiB of values fit a disk of 64 MiB", (count * VALUE_LEN as u64) >> 20);
    ensure!(count > 1024);
    Ok(count)
}

async fn takes_half_as_many_again(bag: &Bag, count: u64) -> Result<()> {
    for number in 0..count / 2 {
        eventually("the space is back", async || set(bag, number).await.is_ok()).await?;
    }
    all_read_back(bag, 0..count / 2).await
}

async fn a_store_that_fills_its_disk_can_be_emptied_and_used_again(disk: &Path) -> Result<()> {
    let bag = open(&config(disk)).await?;
    let lock = hold_a_lock(&bag).await?;
    let count = fill(&bag).await?;
    behaves_as_full(&bag, lock, count).await?;

    bag.close().await?;
    let bag = open(&config(disk)).await?;
    all_read_back(&bag, 2..count).await?;
    bag.clear().await?;
    takes_half_as_many_again(&bag, count).await
}

/// Deletes in every table make a compaction rewrite them all, which the disk has no room for.
async fn space_comes_back_after_a_compaction_has_run_out_of_it(disk: &Path) -> Result<()> {
    let bag = open(&config(disk)).await?;
    let count = fill(&bag).await?;
    for number in (0..count).step_by(11) {
        ensure!(bag.delete(number.to_string()).await?);
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    bag.clear().await?;
    takes_half_as_many_again(&bag, count).await
}

async fn space_comes_back_from_the_deletes_of_an_earlier_run(disk: &Path) -> Result<()> {
    let bag = open(&config(disk)).await?;
    let count = fill(&bag).await?;
    bag.clear().await?;
    bag.close().await?;
    takes_half_as_many_again(&open(&config(disk)).await?, count).await
}

async fn a_disk_filled_by_another_program_still_takes_deletes_and_releases(
    disk: &Path,
) -> Result<()> {
    let bag = open(&config(disk)).await?;
    let lock = hold_a_lock(&bag).await?;
    for number in 0..100 {
        set(&bag, number).await?;
    }
    take_all_space(disk)?;
    behaves_as_full(&bag, lock, 100).await?;

    fs::remove_file(disk.join("filler"))?;
    set(&bag, 100).await?;
    ensure!(disk.join("store/RESERVE").exists());
    all_read_back(&bag, 2..101).await
}

/// Rewriting a fenced cell is let through when the store is full, so it runs the log into the end
/// of the disk while another program takes whatever the store gives up.
async fn a_disk_with_no_byte_left_is_read_and_loses_nothing(disk: &Path) -> Result<()> {
    let bag = open(&config(disk)).await?;
    for number in 0..100 {
        set(&bag, number).await?;
    }
    let (cell, mut token) = (bag.fenced_cell("cell")?, 1);
    ensure!(cell.set(token.into(), noise(token, VALUE_LEN)).await?.is_applied());
    let error = loop {
        take_all_space(disk)?;
        match cell.set((token + 1).into(), noise(token + 1, VALUE_LEN)).await {
            Ok(outcome) => ensure!(outcome.is_applied()),
            Err(error) => break error,
        }
        token += 1;
    };
    ensure!(error.kind() == ErrorKind::Full && error.message().contains("No space"), "{error}");

    let is_intact = async |bag: &Bag| {
        ensure!(bag.fenced_cell("cell")?.token().await? == Some(FencingToken::new(token)));
        all_read_back(bag, 0..100).await
    };
    ensure!(bag.delete("0").await.is_err_and(|error| error.kind() == ErrorKind::Full));
    is_intact(&bag).await?;
    bag.close().await?;
    take_all_space(disk)?;
    let bag = open(&config(disk)).await?;
    is_intact(&bag).await?;

    fs::remove_file(disk.join("filler"))?;
    eventually("writes work again", async || set(&bag, 100).await.is_ok()).await?;
    is_intact(&bag).await
}
