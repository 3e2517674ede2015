//! The pace of loops that lose to other writers.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{ErrorKind, Result};

const MAX_ATTEMPTS: usize = 100;

/// Jittered pauses that grow from about 1 ms to about 50 ms, without end.
pub(crate) fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_micros(500))
        .with_max_delay(Duration::from_millis(32))
        .with_jitter()
        .without_max_times()
        .build()
}

/// Counts the conflicts of one read-modify-write loop.
#[derive(Default)]
pub(crate) struct Conflicts {
    count: usize,
    pauses: Option<ExponentialBackoff>,
}

impl Conflicts {
    /// Waits before the next attempt, or reports contention when the attempts are used up.
    pub(crate) async fn back_off(&mut self) -> Result<()> {
        self.count += 1;
        if self.count >= MAX_ATTEMPTS {
            return Err(ErrorKind::Contention
                .because(format!("other writers changed the key {} times in a row", self.count)));
        }
        let pause = self.pauses.get_or_insert_with(pauses).next();
        tokio::time::sleep(pause.unwrap_or_default()).await;
        Ok(())
    }
}
