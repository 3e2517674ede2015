use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use kvbag_core::Result;

use crate::net::{Node, read_reply};

/// The server's time, carried between readings by the local monotonic clock.
///
/// It starts as the local time, and a reading moves it only as far as the reading proves
/// necessary. So a slow reply adds no jitter, and a clock that is right is left alone.
pub(crate) struct ServerClock {
    origin: Instant,
    unix_nanos_at_origin: AtomicU64,
}

/// The server's clock showed `time` at some moment between `asked` and `answered`.
pub(crate) struct Reading {
    asked: Instant,
    answered: Instant,
    time: Duration,
}

impl Reading {
    pub(crate) async fn take(node: &Node) -> Result<Self> {
        let asked = Instant::now();
        let (seconds, micros): (u64, u32) = read_reply(node.ask(&redis::cmd("TIME")).await?)?;
        let time =
            Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros.into()));
        Ok(Self { asked, answered: Instant::now(), time })
    }
}

impl ServerClock {
    pub(crate) fn new() -> Self {
        let local = UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { origin: Instant::now(), unix_nanos_at_origin: nanos(local).into() }
    }

    pub(crate) fn now(&self) -> SystemTime {
        let at_origin = Duration::from_nanos(self.unix_nanos_at_origin.load(Relaxed));
        UNIX_EPOCH + at_origin + self.origin.elapsed()
    }

    pub(crate) fn adjust(&self, reading: &Reading) {
        self.unix_nanos_at_origin.store(self.nearest_to(reading), Relaxed);
    }

    /// The least by which this clock and the one that was read differ.
    pub(crate) fn distance_from(&self, reading: &Reading) -> Duration {
        let own = self.unix_nanos_at_origin.load(Relaxed);
        Duration::from_nanos(own.abs_diff(self.nearest_to(reading)))
    }

    fn nearest_to(&self, reading: &Reading) -> u64 {
        let at_origin = |at: Instant| nanos(reading.time.saturating_sub(at - self.origin));
        // `TIME` rounds down to a microsecond.
        let latest = at_origin(reading.asked).saturating_add(1000);
        self.unix_nanos_at_origin.load(Relaxed).clamp(at_origin(reading.answered), latest)
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Where the origin ends up after a reading that took from second 1 to second 3.
    fn origin_after_reading(start: u32, shown: u32) -> u64 {
        let origin = Instant::now();
        let clock = ServerClock { origin, unix_nanos_at_origin: nanos(start * SECOND).into() };
        let (asked, answered) = (origin + SECOND, origin + 3 * SECOND);
        clock.adjust(&Reading { asked, answered, time: shown * SECOND });
        Duration::from_nanos(clock.unix_nanos_at_origin.into_inner()).as_secs()
    }

    #[test]
    fn a_reading_that_fits_moves_nothing() {
        for shown in 101..=103 {
            assert_eq!(origin_after_reading(100, shown), 100);
        }
    }

    #[test]
    fn the_clock_follows_a_server_that_is_ahead_or_behind() {
        assert_eq!(origin_after_reading(100, 500), 497);
        assert_eq!(origin_after_reading(100, 50), 49);
    }
}
