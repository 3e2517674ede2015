//! Saves a lone caller of quick writes the two thread wake-ups that each would cost.
//!
//! Waking a thread takes several times as long as an unsynced write. So while such writes follow
//! each other closely, each side spins briefly for the other before it sleeps.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

/// The longest time from one answer to the next that counts as prompt, and the longest spin.
const MAX_GAP: Duration = Duration::from_micros(100);

/// The writer starts first, since a caller would spin in vain for a writer that sleeps.
const WRITER_SPINS_FROM: u32 = 8;
const CALLER_SPINS_FROM: u32 = 16;

/// A long streak outlives one late write, but not two in a row.
const AFTER_A_LATE_WRITE: u32 = CALLER_SPINS_FROM;

/// A caller that spins keeps the other tasks of its thread from queueing their writes. So it
/// sometimes does not, and if there are any they end the streak.
const CALLER_SLEEPS_EVERY: u32 = 1024;

/// How many groups in a row had one request, and came promptly.
#[derive(Default)]
pub(super) struct Streak(AtomicU32);

impl Streak {
    /// `gap` is the time since the group before was answered.
    pub(super) fn count(&self, group_len: usize, gap: Duration) {
        let len = match self.0.load(Relaxed) {
            len if group_len == 1 && gap <= MAX_GAP => len.wrapping_add(1),
            len if group_len == 1 && len > 2 * AFTER_A_LATE_WRITE => AFTER_A_LATE_WRITE,
            _ => 0,
        };
        self.0.store(len, Relaxed);
    }

    pub(super) fn spin_for_request<T>(&self, receive: impl FnMut() -> Option<T>) -> Option<T> {
        (self.0.load(Relaxed) >= WRITER_SPINS_FROM).then(|| spin(receive))?
    }

    pub(super) fn spin_for_answer(&self, is_there: impl Fn() -> bool) {
        let len = self.0.load(Relaxed);
        if len >= CALLER_SPINS_FROM && !len.is_multiple_of(CALLER_SLEEPS_EVERY) {
            spin(|| is_there().then_some(()));
        }
    }
}

/// A spin that fails has used up the gap, so its write counts as late.
fn spin<T>(mut receive: impl FnMut() -> Option<T>) -> Option<T> {
    let end = Instant::now() + MAX_GAP;
    loop {
        let received = receive();
        if received.is_some() || Instant::now() > end {
            return received;
        }
        // The other side may be waiting for this very core.
        thread::yield_now();
    }
}
