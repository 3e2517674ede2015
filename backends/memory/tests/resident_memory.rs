//! The byte cap against the process's real memory. One test, so that the process is its own.

use std::time::Duration;

use anyhow::{Context, ensure};
use kvbag_core::Bag;
use kvbag_memory::MemoryConfig;

const CAP: usize = 64 << 20;
const HOUR: Duration = Duration::from_secs(3600);

fn resident() -> anyhow::Result<usize> {
    Ok(memory_stats::memory_stats().context("the system does not tell")?.physical_mem)
}

#[tokio::test]
async fn a_hundred_times_the_cap_leaves_the_process_within_one_and_a_half() -> anyhow::Result<()> {
    let ring = Bag::new(MemoryConfig::ring().with_max_bytes(CAP as u64).open().await?);
    let (value, mut keys, mut peak) = (vec![7; 256 << 10], (0_u64..).map(u64::to_be_bytes), 0);

    // Sizes change from one filling to the next, which is what fragments a heap.
    for longest in [100, 256 << 10, 4 << 10, 64 << 10, 16 << 10] {
        let mut left = if longest == 100 { CAP / 4 } else { CAP * 25 };
        for (step, key) in keys.by_ref().enumerate() {
            let len = longest / 2 + step * 7919 % (longest / 2);
            ring.set(key, &value[..len], HOUR).await?;
            ensure!(ring.get(key).await?.is_some_and(|read| read.len() == len));
            if step % 1024 == 0 {
                peak = peak.max(resident()?);
            }
            let Some(rest) = left.checked_sub(len) else { break };
            left = rest;
        }
    }
    // Entries that come and go must leave nothing in the queue.
    for key in keys.take(300_000) {
        ring.set(key, "v", HOUR).await?;
        ring.delete(key).await?;
    }

    let ratio = peak.max(resident()?) as f64 / CAP as f64;
    println!("peak resident memory is {ratio:.2} times the cap");
    ensure!(ratio <= 1.5, "resident memory reached {ratio:.2} times the cap");
    Ok(())
}
