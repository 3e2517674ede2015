//! Alone in its process, whose memory it measures.

use anyhow::{Context, Result};
use kvbag_core::{Bag, Ttl};
use kvbag_moka::MokaConfig;

#[tokio::test]
async fn small_entries_stay_within_one_and_a_half_caps() -> Result<()> {
    const CAP: usize = 16 << 20;
    let resident = || memory_stats::memory_stats().context("cannot read memory use");
    let bag = Bag::new(MokaConfig::new().with_max_bytes(CAP as u64).open().await?);
    bag.set("first", "value", Ttl::Forever).await?;
    let at_start = resident()?.physical_mem;
    for number in 0..150_000u128 {
        bag.set(number.to_be_bytes(), [0; 32], Ttl::Forever).await?;
    }
    let grown = resident()?.physical_mem.saturating_sub(at_start);
    println!("resident memory grew by {:.2} caps", grown as f64 / CAP as f64);
    assert!(bag.store()?.usage().evictions() > Some(100_000));
    assert!(grown <= CAP * 3 / 2, "grew by {grown} bytes");
    Ok(())
}
