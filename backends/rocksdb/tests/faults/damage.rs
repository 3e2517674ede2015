//! Files that have changed behind the store's back, and writes that the system refuses.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use kvbag_core::{Bag, ErrorKind, Ttl};
use kvbag_rocksdb::RocksDbConfig;

use crate::{Case, cases, child, files, noise, open, succeed};

pub(crate) const CASES: &[Case] = cases![
    a_log_that_is_cut_short_loses_only_the_torn_write,
    a_damaged_log_is_refused_until_the_loss_is_accepted,
    a_damaged_table_or_blob_is_an_error_and_never_a_miss,
    a_write_that_meets_an_io_error_is_applied_once,
];
pub(crate) const ROLES: &[Case] = cases![count_through_io_errors];

const KEYS: u64 = 20;

/// Leaves the values in the log. The next open moves them to a table or a blob file.
async fn write_and_close(config: &RocksDbConfig, value_len: usize) -> Result<()> {
    let bag = open(config).await?;
    for number in 0..KEYS {
        bag.set(number.to_string(), noise(number, value_len), Ttl::Forever).await?;
    }
    Ok(bag.close().await?)
}

fn damage(path: &Path, extension: &str, change: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let found = files(path).into_iter().find(|(name, _)| name.ends_with(extension));
    let (name, mut bytes) = found.context("there is no such file")?;
    change(&mut bytes);
    Ok(fs::write(path.join(name), bytes)?)
}

fn flip_a_bit_of_value(number: u64) -> impl FnOnce(&mut Vec<u8>) {
    move |bytes| {
        let start = noise(number, 16);
        let at = bytes.windows(start.len()).position(|found| found == start).unwrap();
        bytes[at] ^= 1;
    }
}

async fn holds_only_the_first(bag: &Bag, count: u64) -> Result<()> {
    for number in 0..KEYS {
        let expected = (number < count).then(|| noise(number, 1000).into());
        ensure!(bag.get(number.to_string()).await? == expected, "key {number} is wrong");
    }
    Ok(())
}

async fn a_log_that_is_cut_short_loses_only_the_torn_write(path: &Path) -> Result<()> {
    let config = RocksDbConfig::new(path);
    write_and_close(&config, 1000).await?;
    damage(path, ".log", |bytes| bytes.truncate(bytes.len() - 500))?;
    holds_only_the_first(&open(&config).await?, KEYS - 1).await
}

async fn a_damaged_log_is_refused_until_the_loss_is_accepted(path: &Path) -> Result<()> {
    let config = RocksDbConfig::new(path);
    write_and_close(&config, 1000).await?;
    damage(path, ".log", flip_a_bit_of_value(10))?;
    for _ in 0..2 {
        let error = open(&config).await.err().context("it opened")?;
        ensure!(error.kind() == ErrorKind::Corrupt, "{error}");
        ensure!(error.message().contains("checksum"), "{error}");
    }
    open(&config.clone().with_sync(false)).await?.close().await?;
    holds_only_the_first(&open(&config).await?, 10).await
}

async fn a_damaged_table_or_blob_is_an_error_and_never_a_miss(path: &Path) -> Result<()> {
    for (extension, value_len) in [("sst", 8000), ("blob", 100_000)] {
        let path = path.join(extension);
        let config = RocksDbConfig::new(&path);
        write_and_close(&config, value_len).await?;
        open(&config).await?.close().await?;
        damage(&path, extension, flip_a_bit_of_value(10))?;

        let bag = open(&config).await?;
        let failures = [
            bag.get("10").await.err(),
            bag.add("10", "other", Ttl::Forever).await.err(),
            bag.scan().into_vec().await.err(),
        ];
        let kinds = failures.map(|error| error.map(|error| error.kind()));
        ensure!(kinds == [Some(ErrorKind::Corrupt); 3], "{extension}: {kinds:?}");
        ensure!(bag.get("5").await? == Some(noise(5, value_len).into()));
    }
    Ok(())
}

/// No file of the child may pass 1,024 blocks, so its log fails again and again.
async fn a_write_that_meets_an_io_error_is_applied_once(path: &Path) -> Result<()> {
    let (mut limited, child) = (Command::new("sh"), child("count_through_io_errors", path));
    limited.args(["-c", r#"trap "" XFSZ && ulimit -f 1024 && exec "$@""#, "sh"]);
    succeed(limited.arg(child.get_program()).args(child.get_args()))?;
    ensure!(open(&RocksDbConfig::new(path)).await?.get("count").await? == Some("200".into()));
    Ok(())
}

async fn count_through_io_errors(path: &Path) -> Result<()> {
    let bag = open(&RocksDbConfig::new(path)).await?;
    // It fills the log, but compresses to fit a table.
    let padding = vec![0; 20_000];
    for expected in 1..=200 {
        let (set, count) = tokio::join!(
            bag.set("padding", &padding, Ttl::Forever),
            bag.increment("count", 1, Ttl::Forever)
        );
        ensure!(set.and(count)? == expected);
    }
    Ok(())
}
