use std::sync::Arc;

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use kvbag_core::{Error, ErrorKind, Result, store::Endpoint};
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Value};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    Access, Failure,
    link::{Dialer, Link},
};

type Dialing = Shared<BoxFuture<'static, Result<Arc<Link>>>>;

/// One server. All calls share one connection, which is made again when a call finds it gone.
pub(crate) struct Node {
    endpoint: Endpoint,
    dialer: Arc<Dialer>,
    state: Mutex<State>,
}

enum State {
    Idle,
    Dialed(Dialing),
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
        let answer = self.exchange(|link| async move { Ok((link.send(command).await?, link)) });
        answer.await.map_err(|failure| failure.into_error(&self.endpoint, Access::Read))
    }

    pub(crate) async fn send(&self, command: &Cmd) -> Result<Value, Failure> {
        self.exchange(|link| async move { link.send(command).await }).await
    }

    pub(super) async fn send_all(&self, pipeline: &Pipeline) -> Result<Vec<Value>, Failure> {
        self.exchange(|link| async move { link.send_all(pipeline).await }).await
    }

    async fn exchange<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        talk: impl FnOnce(Arc<Link>) -> F,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + self.dialer.timeout;
        let link = self.link().await.map_err(Failure::Unsent)?;
        let answer = timeout_at(deadline, talk(link.clone())).await.unwrap_or_else(|_| {
            Err(Failure::Unanswered(format!("did not answer within {:?}", self.dialer.timeout)))
        });
        if let Err(Failure::Unanswered(what)) = &answer {
            tracing::debug!(server = %self.endpoint, "dropping a connection: Redis {what}");
            self.retire(&link);
        }
        answer
    }

    /// Callers that arrive during an attempt to connect share its outcome.
    async fn link(&self) -> Result<Arc<Link>> {
        let dialing = {
            let mut state = self.state.lock();
            let under_way = match &*state {
                State::Closed => return Err(closed()),
                State::Idle => None,
                State::Dialed(dialing) => match dialing.peek() {
                    Some(Ok(link)) if link.is_open() => return Ok(link.clone()),
                    Some(_) => None,
                    None => Some(dialing.clone()),
                },
            };
            under_way.unwrap_or_else(|| {
                let dialing = self.dial();
                *state = State::Dialed(dialing.clone());
                dialing
            })
        };
        dialing.await
    }

    fn dial(&self) -> Dialing {
        let (server, dialer) = (self.endpoint.clone(), self.dialer.clone());
        let dialing = async move {
            let opened = timeout(dialer.timeout, Link::open(&server, &dialer)).await;
            let link = opened.map_err(|_| {
                let hint = if dialer.tls.is_some() { "; it may not speak TLS" } else { "" };
                let limit = dialer.timeout;
                ErrorKind::Unavailable.because(format!(
                    "Redis at {server} did not answer within {limit:?} of connecting{hint}"
                ))
            })?;
            link.map(Arc::new)
        };
        let dialing = dialing.boxed().shared();
        // Finished even if every caller gives up, or the next would inherit a spent timeout.
        tokio::spawn(dialing.clone());
        dialing
    }

    /// Calls under way keep the link until they end.
    fn retire(&self, link: &Arc<Link>) {
        let mut state = self.state.lock();
        if let State::Dialed(dialing) = &*state
            && matches!(dialing.peek(), Some(Ok(current)) if Arc::ptr_eq(current, link))
        {
            *state = State::Idle;
        }
    }

    /// Makes the next call look the host name up again.
    pub(super) fn disconnect(&self) {
        let mut state = self.state.lock();
        if matches!(&*state, State::Dialed(dialing) if dialing.peek().is_some()) {
            *state = State::Idle;
        }
    }

    pub(super) fn close(&self) {
        *self.state.lock() = State::Closed;
    }
}

pub(super) fn closed() -> Error {
    ErrorKind::Closed.because("the Redis store has been closed")
}
