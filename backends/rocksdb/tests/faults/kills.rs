use std::{
    collections::HashSet,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use kvbag_core::{
    ManualClock, Ttl, Version,
    store::{Address, GetOptions, Lease, LeaseOptions, Owner, Space},
};
use kvbag_rocksdb::RocksDbConfig;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{Case, MIB, cases, child, noise, open};

pub(crate) const CASES: &[Case] = cases![fifty_kills_lose_no_write_and_reuse_no_version_or_token];
pub(crate) const ROLES: &[Case] = cases![write_synced, write_unsynced];

/// The clock stands still, so tokens can rise only by what is stored. The budget is the smallest,
/// so that kills also hit flushes and compactions.
fn config(path: &Path) -> RocksDbConfig {
    let clock = ManualClock::starting_at(UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    RocksDbConfig::new(path).with_memory(8 * MIB).with_clock(clock)
}

/// One value in 64 is large enough for a blob file.
fn value_of(key: u64) -> Vec<u8> {
    noise(key, if key.is_multiple_of(64) { 100_000 } else { key as usize % 2000 })
}

async fn write_synced(path: &Path) -> Result<()> {
    write_until_killed(config(path)).await
}

async fn write_unsynced(path: &Path) -> Result<()> {
    write_until_killed(config(path).with_sync(false)).await
}

/// Prints a line for each write once it is acknowledged.
async fn write_until_killed(config: RocksDbConfig) -> Result<()> {
    let bag = open(&config).await?;
    let setters = (0..8).map(async |_| -> Result<()> {
        loop {
            let key: u64 = rand::random();
            let version = bag.set(key.to_string(), value_of(key), Ttl::Forever).await?;
            println!("set {key} {version}");
        }
    });
    let counter = async || -> Result<()> {
        loop {
            println!("count {}", bag.increment("counter", 1, Ttl::Forever).await?);
        }
    };
    let locker = async || -> Result<()> {
        let (store, lock) = (bag.store()?, Address::new("locks", Space::Locks, b"lock")?);
        if let Some(left_behind) = store.get(lock, &GetOptions::default()).await? {
            let _ = store.release(lock, Lease::decode(left_behind.value())?.owner()).await?;
        }
        loop {
            let options = LeaseOptions::new(Owner::generate(), Duration::from_secs(60));
            let lease = store.acquire(lock, &options).await?.applied().context("lock is held")?;
            println!("token {}", lease.token());
            ensure!(store.release(lock, options.owner()).await?.is_applied());
        }
    };
    tokio::try_join!(try_join_all(setters), counter(), locker())?;
    Ok(())
}

/// Kills a writer `delay` after its start or its first write, and gives what it had acknowledged.
fn acknowledged(role: &str, path: &Path, after_a_write: bool, delay: Duration) -> Result<String> {
    let mut writer = child(role, path).stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(writer.stdout.take().unwrap());
    let mut lines = String::new();
    if after_a_write {
        output.read_line(&mut lines)?;
    }
    let reader = thread::spawn(move || output.read_to_string(&mut lines).map(|_| lines));
    thread::sleep(delay);
    ensure!(writer.try_wait()?.is_none(), "the writer ended by itself");
    writer.kill()?;
    writer.wait()?;
    let mut lines = reader.join().unwrap()?;
    lines.truncate(lines.rfind('\n').unwrap_or(0));
    Ok(lines)
}

async fn fifty_kills_lose_no_write_and_reuse_no_version_or_token(path: &Path) -> Result<()> {
    let mut random = StdRng::seed_from_u64(50);
    let (mut written, mut versions) = (Vec::new(), HashSet::new());
    let (mut count, mut token, mut tokens) = (0, 0, 0);
    // Fifty kills while it writes, and ten more that may come while it recovers.
    for round in 0..60 {
        let role = if random.random() { "write_synced" } else { "write_unsynced" };
        let delay = Duration::from_micros(random.random_range(0..80_000));
        for line in acknowledged(role, path, round % 6 != 3, delay)?.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["set", key, version] => {
                    let version: Version = version.parse()?;
                    ensure!(versions.insert(version), "{version} was issued twice");
                    written.push((key.parse::<u64>()?, version));
                }
                ["count", next] => {
                    ensure!(
                        next.parse::<u64>()? > count,
                        "the counter fell from {count} to {next}"
                    );
                    count = next.parse()?;
                }
                ["token", next] => {
                    ensure!(next.parse::<u64>()? > token, "token {next} followed {token}");
                    (token, tokens) = (next.parse()?, tokens + 1);
                }
                _ => bail!("unexpected line {line:?}"),
            }
        }
    }

    let bag = open(&config(path)).await?;
    for &(key, version) in &written {
        let entry = bag.entry(key.to_string()).await?.context("an acknowledged write was lost")?;
        ensure!(entry.version() == version && *entry.value() == value_of(key));
    }
    let stored = bag.increment("counter", 0, Ttl::Forever).await?;
    ensure!((count..=count + 60).contains(&stored.try_into()?), "counted {count}, has {stored}");
    ensure!(written.len() >= 50 && count > 0 && tokens > 0, "the writers did too little");
    println!("{} sets, {count} increments and {tokens} tokens survived", written.len());
    Ok(())
}
