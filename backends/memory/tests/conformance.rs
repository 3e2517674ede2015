//! The conformance suite on `memory://` and `ring://`.

use std::process::ExitCode;

use kvbag_conformance::{BoxError, Fixture, Suite};
use kvbag_core::ManualClock;
use kvbag_memory::MemoryConfig;

async fn fixture(config: MemoryConfig) -> Result<Fixture, BoxError> {
    let clock = ManualClock::new();
    let store = config.with_max_bytes(16 << 20).with_clock(clock.clone()).open().await?;
    Ok(Fixture::new(store).with_clock(clock).fillable())
}

fn main() -> ExitCode {
    Suite::new()
        .backend("memory", || fixture(MemoryConfig::new()))
        .backend("ring", || fixture(MemoryConfig::ring()))
        .backend("memory_in_real_time", || async {
            Ok(Fixture::new(MemoryConfig::new().open().await?))
        })
        .run()
}
