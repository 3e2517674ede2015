//! Choosing peers costs what it returns. The memory that a call allocates stands for its work.

use anyhow::Result;
use kvbag_discovery::DispenserConfig;

use crate::{nodes::*, *};

/// The bytes that `seeds` and `try_next` allocate among so many peers.
async fn bytes_among(peers: u32) -> Result<[u64; 2]> {
    let cache = open(config().with_max_peers(peers as usize)).await;
    cache.insert_many((1..=peers).map(node)).await?;
    let dispenser = DispenserConfig::new().start_without_lookups(&cache)?;
    // The first candidates were chosen at the start.
    let mut held: Vec<_> = (0..100).map(|_| dispenser.try_next().unwrap()).collect();
    held.reserve(1);
    let seeds = allocation_counter::measure(|| assert_eq!(cache.seeds(16).len(), 16));
    let next = allocation_counter::measure(|| held.push(dispenser.try_next().unwrap()));
    assert!(held.iter().all(Option::is_some));
    Ok([seeds.bytes_total, next.bytes_total])
}

#[tokio::test(start_paused = true)]
async fn ten_times_the_peers_make_no_choice_dearer() -> Result<()> {
    let (few, many) = (bytes_among(500).await?, bytes_among(5000).await?);
    assert!(many[0] <= 2 * few[0] && many[1] <= 2 * few[1], "{few:?} bytes became {many:?}");
    Ok(())
}
