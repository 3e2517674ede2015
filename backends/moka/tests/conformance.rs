//! The conformance suite on `moka://`.

use std::process::ExitCode;

use kvbag_conformance::{BoxError, Fixture, Suite};
use kvbag_core::ManualClock;
use kvbag_moka::{EvictionPolicy, MokaConfig};

async fn fixture(policy: EvictionPolicy) -> Result<Fixture, BoxError> {
    let clock = ManualClock::new();
    let config = MokaConfig::new().with_max_bytes(32 << 20).with_eviction_policy(policy);
    let store = config.with_clock(clock.clone()).open().await?;
    Ok(Fixture::new(store).with_clock(clock).fillable())
}

fn main() -> ExitCode {
    Suite::new()
        .backend("moka", || fixture(EvictionPolicy::Lru))
        .backend("moka_tinylfu", || fixture(EvictionPolicy::TinyLfu))
        .backend("moka_in_real_time", || async {
            Ok(Fixture::new(MokaConfig::new().with_max_bytes(32 << 20).open().await?).fillable())
        })
        .run()
}
