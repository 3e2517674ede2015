//! Each case runs in a process of its own, whose memory it measures.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kvbag_core::Ttl;
use kvbag_rocksdb::RocksDbConfig;

use crate::{Case, MIB, cases, noise, open};

pub(crate) const CASES: &[Case] = cases![
    memory_levels_off_under_ten_budgets_of_small_values,
    memory_levels_off_under_ten_budgets_of_blobs,
];
pub(crate) const SLOW_CASES: &[Case] = cases![memory_stays_level_under_forty_budgets_of_blobs];

const BUDGET: u64 = 64 * MIB;

async fn memory_levels_off_under_ten_budgets_of_small_values(path: &Path) -> Result<()> {
    memory_levels_off(path, 2 << 10, 10).await
}

async fn memory_levels_off_under_ten_budgets_of_blobs(path: &Path) -> Result<()> {
    memory_levels_off(path, 256 << 10, 10).await
}

async fn memory_stays_level_under_forty_budgets_of_blobs(path: &Path) -> Result<()> {
    memory_levels_off(path, 256 << 10, 40).await
}

fn resident() -> Result<u64> {
    Ok(memory_stats::memory_stats().context("cannot read memory use")?.physical_mem as u64)
}

async fn memory_levels_off(path: &Path, value_len: u64, budgets: usize) -> Result<()> {
    let bag = open(&RocksDbConfig::new(path).with_sync(false).with_memory(BUDGET)).await?;
    let key = |number: u64| noise(number, 16);
    let (at_start, per_step) = (resident()?, MIB / value_len);
    let values: Vec<_> = (0..per_step).map(|seed| noise(seed, value_len as usize)).collect();

    let (mut written, mut peaks) = (0, vec![0; budgets]);
    for peak in &mut peaks {
        for _ in 0..BUDGET / MIB {
            for set in bag.set_many((written..).map(key).zip(&values), Ttl::Forever).await {
                set?;
            }
            written += per_step;
            // Reads all over the store keep the cache full.
            let old = (0..per_step.div_ceil(8)).map(|_| key(rand::random_range(0..written)));
            for value in bag.get_many(old).await {
                value?.context("a value is missing")?;
            }
            *peak = resident()?.saturating_sub(at_start).max(*peak);
        }
    }

    let mib: Vec<_> = peaks.iter().map(|peak| peak / MIB).collect();
    println!("values of {value_len} bytes, MiB resident at each budget written: {mib:?}");
    let (first_half, second_half) = peaks.split_at(budgets / 2);
    let (first_half, second_half) =
        (*first_half.iter().max().unwrap(), *second_half.iter().max().unwrap());
    ensure!(second_half <= first_half + BUDGET / 2, "memory is still growing: {mib:?}");
    ensure!(second_half <= 3 * BUDGET, "memory is far over the budget: {mib:?}");
    Ok(())
}
