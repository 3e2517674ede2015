use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// The time up to which expiry is final.
///
/// The clock alone cannot say that a record is gone: the writer may have found it alive a moment
/// ago, and be waiting for the disk with a `touch` that extends it. So the writer publishes the
/// time at which each group is judged. Every group judged earlier is committed by then, and a record
/// read afterwards whose deadline is no later stays dead.
#[derive(Clone, Default)]
pub(crate) struct Horizon(Arc<AtomicU64>);

impl Horizon {
    pub(crate) fn get(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.0.load(Ordering::Acquire))
    }

    /// Only the writer calls this, between groups.
    pub(crate) fn set(&self, now: SystemTime) {
        let millis = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        self.0.store(u64::try_from(millis).unwrap_or(u64::MAX), Ordering::Release);
    }
}

/// The answer of a read that went round the writer.
pub(crate) enum Reading<T> {
    Final(T),
    /// It met a record that has expired since the [`Horizon`], and must wait for the writer.
    Unsettled,
}
