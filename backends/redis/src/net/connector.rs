//! Keeps one connection to a server, and makes it again when a call finds it gone.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, future::Shared};
use kvbag_core::{
    Error, ErrorKind, Result,
    store::{Endpoint, runtime},
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};

use super::{failure::closed, handshake::Dialer, link::Link, role::Replicas};

/// For how long after an attempt to connect has timed out the server is taken to be silent still.
const SILENCE_LASTS: Duration = Duration::from_secs(1);
/// A younger connection has looked the host name up recently enough.
const LEAST_AGE_TO_RENEW: Duration = Duration::from_secs(1);

type Attempt = Shared<oneshot::Receiver<Result<Arc<Link>>>>;

pub(super) struct Connector {
    server: Endpoint,
    dialer: Arc<Dialer>,
    nodelay: bool,
    replicas: Arc<Mutex<Replicas>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    attempt: Option<Attempt>,
    outage: Option<Outage>,
    is_closed: bool,
}

/// The attempts that have failed in a row.
struct Outage {
    error: Error,
    timed_out: bool,
    next_attempt: Instant,
    pauses: ExponentialBackoff,
}

impl Connector {
    pub(super) fn new(
        server: Endpoint,
        dialer: Arc<Dialer>,
        nodelay: bool,
        replicas: Arc<Mutex<Replicas>>,
    ) -> Arc<Self> {
        Arc::new(Self { server, dialer, nodelay, replicas, state: Mutex::default() })
    }

    /// The connection, if there is one to use at once.
    pub(super) fn open_link(&self) -> Option<Arc<Link>> {
        self.state.lock().open_link()
    }

    /// Whether the last attempt to connect has timed out.
    pub(super) fn is_silent(&self) -> bool {
        self.state.lock().outage.as_ref().is_some_and(|outage| outage.timed_out)
    }

    /// Callers that arrive during an attempt to connect share its outcome, and so do those in the
    /// pause after it. Once one has timed out they do not wait for the next either, or every part
    /// of a long batch would wait for a timeout of its own.
    pub(super) async fn link(self: &Arc<Self>) -> Result<Arc<Link>> {
        let attempt = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            if state.is_closed {
                return Err(closed());
            }
            if let Some(link) = state.open_link() {
                return Ok(link);
            }
            let attempt = match (&state.attempt, &state.outage) {
                (Some(attempt), _) => attempt.clone(),
                (None, Some(outage)) if now < outage.next_attempt => {
                    return Err(outage.error.clone());
                }
                (None, _) => {
                    if let Some(outage) = &mut state.outage {
                        outage.timed_out &= now < outage.next_attempt + SILENCE_LASTS;
                    }
                    state.link = None;
                    state.attempt.insert(self.dial()?).clone()
                }
            };
            if let Some(outage) = state.outage.as_ref().filter(|outage| outage.timed_out) {
                return Err(outage.error.clone());
            }
            attempt
        };
        attempt.await.unwrap_or_else(|_| Err(closed()))
    }

    /// The attempt goes on even if every caller gives up, or the next would start from nothing.
    fn dial(self: &Arc<Self>) -> Result<Attempt> {
        let (this, (outcome, attempt)) = (self.clone(), oneshot::channel());
        runtime::handle()?.spawn(async move {
            let Self { server, dialer, nodelay, replicas, .. } = &*this;
            let greeting = dialer.greet(server, *nodelay, replicas.clone());
            let ready = timeout(dialer.timeout, greeting).await;
            let timed_out = ready.is_err();
            let ready = ready.unwrap_or_else(|_| Err(this.silence()));
            let link = ready.map(|it| Arc::new(Link::start(it, server, dialer)));
            this.state.lock().settle(&link, timed_out);
            let _ = outcome.send(link);
        });
        Ok(attempt.shared())
    }

    fn silence(&self) -> Error {
        let (server, limit) = (&self.server, self.dialer.timeout);
        let hint =
            if self.dialer.transport.is_tls() { "; check that this is its TLS port" } else { "" };
        ErrorKind::Unavailable.because(format!(
            "Redis at {server} did not answer within {limit:?} of connecting{hint}"
        ))
    }

    /// Makes the next call look the host name up again. Calls under way finish.
    pub(super) fn disconnect(&self) {
        self.state.lock().link.take_if(|link| link.age() >= LEAST_AGE_TO_RENEW);
    }

    /// Calls under way finish, and later ones fail.
    pub(super) fn close(&self) {
        *self.state.lock() = State { is_closed: true, ..State::default() };
    }
}

impl State {
    fn open_link(&self) -> Option<Arc<Link>> {
        self.link.as_ref().filter(|link| link.is_open()).cloned()
    }

    fn settle(&mut self, link: &Result<Arc<Link>>, timed_out: bool) {
        self.attempt = None;
        let earlier = self.outage.take();
        match link {
            _ if self.is_closed => {}
            Ok(link) => self.link = Some(link.clone()),
            Err(error) => {
                let mut pauses = earlier.map_or_else(pauses, |outage| outage.pauses);
                let next_attempt = Instant::now() + pauses.next().unwrap_or_default();
                self.outage =
                    Some(Outage { error: error.clone(), timed_out, next_attempt, pauses });
            }
        }
    }
}

/// The jitter adds up to as much again, so that clients do not come back all at once.
fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(5))
        .with_max_delay(Duration::from_millis(100))
        .with_jitter()
        .without_max_times()
        .build()
}
