//! The conformance suite on `memory://` and on `ring://` with each policy.

use std::process::ExitCode;

use kvbag_conformance::{BoxError, Fixture, Suite};
use kvbag_core::ManualClock;
use kvbag_memory::{EvictionPolicy, MemoryConfig};

async fn fixture(config: MemoryConfig) -> Result<Fixture, BoxError> {
    let clock = ManualClock::new();
    let config = config.with_max_bytes(16 << 20).with_max_entries(4096).with_clock(clock.clone());
    let open = move || config.clone().open();
    let fixture = Fixture::new(open().await?).with_reopen(open).opening_without_tokio();
    Ok(fixture.with_clock(clock).fillable())
}

fn main() -> ExitCode {
    Suite::new()
        .ignoring_long_waits()
        .backend("memory", || fixture(MemoryConfig::new()))
        .backend("ring", || fixture(MemoryConfig::ring()))
        .slow_backend("s3fifo_ring", || {
            fixture(MemoryConfig::ring().with_eviction_policy(EvictionPolicy::S3Fifo))
        })
        .slow_backend("memory_in_real_time", || async {
            Ok(Fixture::new(MemoryConfig::new().open().await?))
        })
        .run()
}
