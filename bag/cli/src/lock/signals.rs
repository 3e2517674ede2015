//! The signals that would otherwise end `bag` and leave its command running without the lock.

use std::{fs, future::poll_fn, task::Poll};

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use tokio::signal::unix::{self, SignalKind};

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub(super) fn catch() -> Result<Self> {
        let mut signals = Self(Vec::new());
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            signals.also_catch(signal)?;
        }
        Ok(signals)
    }

    /// A signal that `bag` was started to ignore, as by `nohup`, stays ignored for the command too.
    pub(super) fn also_catch(&mut self, signal: Signal) -> Result<()> {
        if !is_ignored(signal) {
            let stream = unix::signal(SignalKind::from_raw(signal as i32));
            self.0.push((signal, stream.with_context(|| format!("cannot catch {signal}"))?));
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let arrived = streams.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Only Linux tells this without `unsafe`.
fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}
