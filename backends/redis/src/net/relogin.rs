//! Logs an open connection in again, between its other commands, so that no call is disturbed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kvbag_core::store::{Endpoint, Freshness};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep_until,
};

use super::{
    Access, Failure, Request,
    credential_source::Rotation,
    link::call,
    queue::{Queue, Reservation, abandoned},
    script::Form,
};
use crate::Credentials;

/// A server may learn of new credentials later than the callback. The old login holds meanwhile.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How callers reach the task that alone logs their connection in, so that logins stay in order.
pub(super) struct Relogin(mpsc::Sender<LoginRequest>);

/// A server has wanted a login for a command that was sent at `sent`.
struct LoginRequest {
    sent: Instant,
    caller: oneshot::Sender<Result<(), Failure>>,
}

impl Relogin {
    /// The future must run beside the connection's driver, and end with it.
    pub(super) fn new(
        rotation: Rotation,
        queue: Arc<Queue>,
        server: Endpoint,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, login_requests) = mpsc::channel(1);
        (Self(sender), keep_logged_in(rotation, queue, server, login_requests))
    }

    /// Returns once a login has ended after `sent`. Callers that were refused together share one.
    pub(super) async fn after(&self, sent: Instant) -> Result<(), Failure> {
        let (caller, outcome) = oneshot::channel();
        let _ = self.0.send(LoginRequest { sent, caller }).await;
        outcome.await.unwrap_or_else(|_| Err(Failure::Displaced("wanted a new login".into())))
    }
}

async fn keep_logged_in(
    mut rotation: Rotation,
    queue: Arc<Queue>,
    server: Endpoint,
    mut login_requests: mpsc::Receiver<LoginRequest>,
) {
    let (mut ended, mut outcome) = (Instant::now(), Ok(()));
    loop {
        let not_before = if outcome.is_ok() { ended } else { ended + RETRY_PAUSE };
        let successor = async {
            sleep_until(not_before.into()).await;
            rotation.successor().await
        };
        let (credentials, caller) = tokio::select! {
            newer = successor => (Ok(newer), None),
            Some(LoginRequest { sent, caller }) = login_requests.recv() => {
                if sent < ended {
                    let _ = caller.send(outcome.clone());
                    continue;
                }
                (rotation.credential_source.credentials().await, Some(caller))
            }
        };
        outcome = match credentials {
            Ok(new) => log_in(&queue, &server, &new).await.map(|()| rotation.in_use = new),
            Err(error) => Err(Failure::Unsent(error)),
        };
        ended = Instant::now();
        if let Some(caller) = caller {
            let _ = caller.send(outcome.clone());
        }
    }
}

/// The failure is fit for a caller whose own command has not run.
async fn log_in(
    queue: &Queue,
    server: &Endpoint,
    credentials: &Credentials,
) -> Result<(), Failure> {
    let mut request = Request::keyless(&credentials.login.command());
    request.freshness = Freshness::StaleOk;
    let (call, answer) = call(&request, Form::default(), Reservation::Front);
    queue.push([call]);
    match answer.await.unwrap_or_else(|_| Err(abandoned())) {
        Ok(_) => Ok(()),
        Err(Failure::Unanswered(what)) => Err(Failure::Displaced(what)),
        Err(failure @ Failure::Refused(_)) => {
            let error = failure.into_error(server, Access::Read);
            tracing::warn!(target: "kvbag", %error, "Redis has rejected new credentials.");
            Err(Failure::Unsent(error))
        }
        Err(failure) => Err(failure),
    }
}
