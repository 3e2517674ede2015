//! The thread that reclaims expired entries when nobody reads them.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use kvbag_core::{ErrorKind, Result};

const INTERVAL: Duration = Duration::from_secs(1);

/// A long search is followed by a rest this many times as long, which bounds its share of a core.
/// Freeing earns no rest: it has to keep up with the writes, and costs no more than they did.
const REST_FACTOR: u32 = 20;

/// Dropping this ends the thread.
pub(crate) struct Sweeper {
    stop: mpsc::Sender<()>,
    thread: thread::JoinHandle<()>,
}

impl Sweeper {
    /// `sweep` returns how much of its time went on freeing entries.
    pub(crate) fn start(sweep: impl Fn() -> Duration + Send + 'static) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            let mut rest = INTERVAL;
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let freeing = sweep();
                rest = INTERVAL.max(began.elapsed().saturating_sub(freeing) * REST_FACTOR);
            }
        };
        let thread = thread::Builder::new().name("kvbag-moka".into()).spawn(run).map_err(|e| {
            ErrorKind::Unavailable.because(format!("cannot start the cache's thread: {e}"))
        })?;
        Ok(Self { stop, thread })
    }

    /// Blocks until the thread has ended.
    pub(crate) fn finish(self) {
        drop(self.stop);
        // Only the user's clock can panic there, and the panic has been printed.
        let _ = self.thread.join();
    }
}
