//! The cache's rules and the dispenser, on a memory store that follows Tokio's paused clock.

#![cfg(test)]

mod bans;
mod departures;
mod growth;
mod lookups;
#[path = "../backends/nodes.rs"]
mod nodes;
mod offers;
mod outages;
mod peers;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kvbag::{Bag, Clock, LockOptions, memory::MemoryConfig, testing::Faulty};
use kvbag_discovery::{PeerCache, PeerCacheConfig};
use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// 1 January 2100, the time of the records in the fixture.
fn start_of_time() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(4_102_444_800)
}

#[derive(Debug)]
struct TokioClock(Instant);

impl Clock for TokioClock {
    fn now(&self) -> SystemTime {
        start_of_time() + self.0.elapsed()
    }
}

async fn faulty_bag(store: MemoryConfig) -> (Faulty, Bag) {
    let faulty = Faulty::new(store.with_clock(TokioClock(Instant::now())).open().await.unwrap());
    (faulty.clone(), Bag::new(faulty))
}

async fn bag() -> Bag {
    faulty_bag(MemoryConfig::new()).await.1
}

/// With a long lease, so that days pass without thousands of renewals.
async fn open_on(bag: &Bag, config: PeerCacheConfig) -> PeerCache {
    config
        .with_claim_options(LockOptions::for_claim().with_ttl(100 * DAY))
        .open(bag.clone())
        .await
        .unwrap()
}

async fn open(config: PeerCacheConfig) -> PeerCache {
    open_on(&bag().await, config).await
}
