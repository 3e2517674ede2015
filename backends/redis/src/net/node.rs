use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use kvbag_core::{Error, ErrorKind, Result, store::Endpoint};
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Value};
use tokio::time::{Instant, timeout};

use super::{
    Access, Failure,
    link::{Dialer, Link},
};

/// For how long after an attempt to connect has timed out the server is taken to be silent still.
const SILENCE_LASTS: Duration = Duration::from_secs(1);

type Dialing = Shared<BoxFuture<'static, Result<Arc<Link>, Unreached>>>;

#[derive(Clone)]
struct Unreached {
    error: Error,
    timed_out_at: Option<Instant>,
}

/// One server. All calls share one connection, which is made again when a call finds it gone.
pub(crate) struct Node {
    endpoint: Endpoint,
    dialer: Arc<Dialer>,
    state: Mutex<State>,
}

enum State {
    Idle,
    Dialed {
        dialing: Dialing,
        /// The timeout of the attempt just before. Calls get it instead of waiting for this one.
        silence: Option<Error>,
    },
    Closed,
}

impl Node {
    pub(super) fn new(endpoint: Endpoint, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self { endpoint, dialer, state: Mutex::new(State::Idle) })
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Sends a command that changes nothing to this very server.
    pub(crate) async fn ask(&self, command: &Cmd) -> Result<Value> {
        Ok(self.ask_with_link(command).await?.0)
    }

    /// Like [`ask`](Self::ask), and tells which connection the answer came by.
    pub(crate) async fn ask_with_link(&self, command: &Cmd) -> Result<(Value, Arc<Link>)> {
        let (began, link) = (Instant::now(), self.link().await?);
        let answer = link.send(command, began).await;
        Ok((answer.map_err(|failure| failure.into_error(&self.endpoint, Access::Read))?, link))
    }

    pub(crate) async fn send(&self, command: &Cmd) -> Result<Value, Failure> {
        let began = Instant::now();
        self.link().await.map_err(Failure::Unsent)?.send(command, began).await
    }

    pub(super) async fn send_all(&self, pipeline: &Pipeline) -> Result<Vec<Value>, Failure> {
        let began = Instant::now();
        self.link().await.map_err(Failure::Unsent)?.send_all(pipeline, began).await
    }

    /// The connection, if there is one to use at once.
    pub(super) fn open_link(&self) -> Option<Arc<Link>> {
        let State::Dialed { dialing, .. } = &*self.state.lock() else { return None };
        dialing.peek()?.as_ref().ok().filter(|link| link.is_open()).cloned()
    }

    /// Asks the connection something, and lets go of it if it is dead.
    pub(super) async fn probe(&self) {
        if let Some(link) = self.open_link() {
            // One that does not answer retires itself.
            let _ = link.send(&redis::cmd("TIME"), Instant::now()).await;
        }
        let mut state = self.state.lock();
        if let State::Dialed { dialing, .. } = &*state
            && matches!(dialing.peek(), Some(Ok(link)) if !link.is_open())
        {
            *state = State::Idle;
        }
    }

    /// Callers that arrive during an attempt to connect share its outcome. Once one has timed out
    /// they fail at once, or every round of a long batch would wait for a timeout of its own.
    async fn link(&self) -> Result<Arc<Link>> {
        let (dialing, silence) = {
            let mut state = self.state.lock();
            let (under_way, silence) = match &*state {
                State::Closed => return Err(closed()),
                State::Idle => (None, None),
                State::Dialed { dialing, silence } => match dialing.peek() {
                    Some(Ok(link)) if link.is_open() => return Ok(link.clone()),
                    Some(Ok(_)) => (None, None),
                    Some(Err(unreached)) => (None, unreached.recent_silence()),
                    None => (Some(dialing.clone()), silence.clone()),
                },
            };
            let dialing = under_way.unwrap_or_else(|| self.dial());
            *state = State::Dialed { dialing: dialing.clone(), silence: silence.clone() };
            (dialing, silence)
        };
        match silence {
            Some(error) => Err(error),
            None => dialing.await.map_err(|unreached| unreached.error),
        }
    }

    fn dial(&self) -> Dialing {
        let (server, dialer) = (self.endpoint.clone(), self.dialer.clone());
        let dialing = async move {
            let opened = timeout(dialer.timeout, Link::open(&server, &dialer)).await;
            let link = opened.map_err(|_| {
                let hint = if dialer.tls.is_some() { "; it may not speak TLS" } else { "" };
                let limit = dialer.timeout;
                let error = ErrorKind::Unavailable.because(format!(
                    "Redis at {server} did not answer within {limit:?} of connecting{hint}"
                ));
                Unreached { error, timed_out_at: Some(Instant::now()) }
            })?;
            link.map(Arc::new).map_err(|error| Unreached { error, timed_out_at: None })
        };
        let dialing = dialing.boxed().shared();
        // Finished even if every caller gives up, or the next would inherit a spent timeout.
        tokio::spawn(dialing.clone());
        dialing
    }

    /// Makes the next call look the host name up again.
    pub(super) fn disconnect(&self) {
        let mut state = self.state.lock();
        if matches!(&*state, State::Dialed { dialing, .. } if dialing.peek().is_some()) {
            *state = State::Idle;
        }
    }

    pub(super) fn close(&self) {
        *self.state.lock() = State::Closed;
    }
}

impl Unreached {
    fn recent_silence(&self) -> Option<Error> {
        self.timed_out_at.filter(|at| at.elapsed() < SILENCE_LASTS).map(|_| self.error.clone())
    }
}

pub(super) fn closed() -> Error {
    ErrorKind::Closed.because("the Redis store has been closed")
}
