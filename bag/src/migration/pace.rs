//! How fast bulk work goes, and how long it puts up with failures.

use std::{num::NonZeroU32, time::Duration};

use kvbag_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, sleep_until};

/// How many entries are worked on at once, and so how many values are in memory.
pub(super) const CONCURRENCY: usize = 32;

pub(super) const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

const MAX_BATCH_LEN: usize = 128;

/// A limit on entries a second. Time lost to a slow store is not made up in a burst.
pub(super) struct Pace {
    rate: Option<NonZeroU32>,
    last: Instant,
}

impl Pace {
    pub(super) fn new(rate: Option<NonZeroU32>) -> Self {
        Self { rate, last: Instant::now() }
    }

    /// About a tenth of a second's worth.
    pub(super) fn batch_len(&self) -> usize {
        self.rate.map_or(MAX_BATCH_LEN, |rate| (rate.get() as usize / 10).clamp(1, MAX_BATCH_LEN))
    }

    /// Waits until `entries` more are due.
    pub(super) async fn admit(&mut self, entries: usize) {
        let Some(rate) = self.rate else { return };
        let due = self.last + Duration::from_secs(entries as u64) / rate.get();
        self.last = due.max(Instant::now());
        sleep_until(due).await;
    }
}

/// Whether the same call may work later.
pub(super) fn is_transient(error: &Error) -> bool {
    use ErrorKind::{Contention, Indeterminate, Unavailable};
    matches!(error.kind(), Unavailable | Indeterminate | Contention)
}

/// Rides out a run of transient failures, for a limited time.
pub(super) struct Patience {
    limit: Duration,
    failing_since: Option<Instant>,
}

impl Patience {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, failing_since: None }
    }

    /// `None`, after a pause, means that the step should be tried again.
    pub(super) async fn judge<T>(&mut self, step: Result<T>) -> Result<Option<T>> {
        let error = match step {
            Ok(answer) => {
                self.failing_since = None;
                return Ok(Some(answer));
            }
            Err(error) => error,
        };
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        if !is_transient(&error) || failing_for >= self.limit {
            return Err(error);
        }
        tracing::debug!(%error, "a step failed, and will be tried again");
        sleep((failing_for / 2).clamp(Duration::from_millis(20), Duration::from_secs(1))).await;
        Ok(None)
    }

    /// Calls `step` until it works.
    pub(super) async fn retry<T, F>(mut self, step: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            if let Some(answer) = self.judge(step().await).await? {
                return Ok(answer);
            }
        }
    }
}
