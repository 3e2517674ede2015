//! Nothing here reads or writes while it waits: the store must act by itself.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use kvbag_core::{Bag, ManualClock, Ttl};
use kvbag_rocksdb::RocksDbConfig;

use crate::{Case, MIB, cases, eventually, files, noise, open};

pub(crate) const CASES: &[Case] = cases![
    expired_small_values_leave_the_disk_unread,
    expired_blobs_leave_the_files_that_they_share_with_live_ones,
    data_that_expired_while_the_store_was_closed_leaves_the_disk,
    deleted_data_leaves_the_disk,
    a_single_expired_record_leaves_within_a_day,
];

const HOUR: Duration = Duration::from_secs(3600);

fn config(path: &Path, clock: &ManualClock) -> RocksDbConfig {
    RocksDbConfig::new(path).with_sync(false).with_memory(8 * MIB).with_clock(clock.clone())
}

fn data_bytes(path: &Path) -> u64 {
    let entries = fs::read_dir(path).unwrap().flatten();
    let data = entries.filter(|entry| entry.file_name() != "RESERVE");
    data.filter_map(|entry| Some(entry.metadata().ok()?.len())).sum()
}

/// Writes 16 MiB, of which one entry in eight stays for ever and the rest for `ttl`.
async fn fill(bag: &Bag, path: &Path, value_len: usize, ttl: Ttl) -> Result<u64> {
    let count = 16 * MIB / value_len as u64;
    for number in 0..count {
        let ttl = if number.is_multiple_of(8) { Ttl::Forever } else { ttl };
        bag.set(number.to_string(), noise(number, value_len), ttl).await?;
    }
    ensure!(data_bytes(path) >= 15 * MIB);
    Ok(count)
}

async fn only_the_eighth_stays(bag: &Bag, path: &Path, value_len: usize) -> Result<()> {
    eventually("the waste has left the disk", async || data_bytes(path) < 3 * MIB).await?;
    for number in (0..16 * MIB / value_len as u64).step_by(8) {
        ensure!(bag.get(number.to_string()).await? == Some(noise(number, value_len).into()));
    }
    Ok(())
}

async fn expired_values_leave(path: &Path, value_len: usize) -> Result<()> {
    let clock = ManualClock::new();
    let bag = open(&config(path, &clock)).await?;
    fill(&bag, path, value_len, HOUR.into()).await?;
    clock.advance(HOUR);
    only_the_eighth_stays(&bag, path, value_len).await
}

async fn expired_small_values_leave_the_disk_unread(path: &Path) -> Result<()> {
    expired_values_leave(path, 4 << 10).await
}

async fn expired_blobs_leave_the_files_that_they_share_with_live_ones(path: &Path) -> Result<()> {
    expired_values_leave(path, 128 << 10).await
}

async fn data_that_expired_while_the_store_was_closed_leaves_the_disk(path: &Path) -> Result<()> {
    let clock = ManualClock::new();
    fill(&open(&config(path, &clock)).await?, path, 4 << 10, HOUR.into()).await?;
    clock.advance(HOUR);
    let bag = open(&config(path, &clock)).await?;
    clock.advance(Duration::from_secs(60));
    only_the_eighth_stays(&bag, path, 4 << 10).await
}

async fn deleted_data_leaves_the_disk(path: &Path) -> Result<()> {
    let clock = ManualClock::new();
    let bag = open(&config(path, &clock)).await?;
    let count = fill(&bag, path, 4 << 10, Ttl::Forever).await?;
    let doomed = (0..count).filter(|number| !number.is_multiple_of(8));
    for deleted in bag.delete_many(doomed.map(|number| number.to_string())).await {
        ensure!(deleted?);
    }
    clock.advance(Duration::from_secs(60));
    only_the_eighth_stays(&bag, path, 4 << 10).await
}

async fn a_single_expired_record_leaves_within_a_day(path: &Path) -> Result<()> {
    let clock = ManualClock::new();
    let bag = open(&config(path, &clock)).await?;
    let secret = noise(u64::MAX, 32);
    let on_disk =
        || files(path).iter().any(|(_, bytes)| bytes.windows(secret.len()).any(|at| at == secret));
    bag.set("lasting", noise(1, 50_000), Ttl::Forever).await?;
    bag.set("secret", &secret, HOUR).await?;
    ensure!(on_disk());
    clock.advance(25 * HOUR);
    eventually("the record has left the disk", async || !on_disk()).await?;
    ensure!(bag.get("lasting").await?.is_some());
    Ok(())
}
