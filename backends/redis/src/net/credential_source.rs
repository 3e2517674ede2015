//! Asks the program's callback for credentials, one question at a time. It runs on kvbag's runtime.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use kvbag_core::{ErrorKind, Result};
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::failure::closed;
use crate::{Credentials, credentials::Callback};

/// A callback with a cache of its own repeats its answer until shortly before the expiry.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// The timers' clock stops while the machine sleeps, so a distant expiry is looked at again.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// The longest pause after a failure, or after credentials that have already ended.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct CredentialSource {
    callback: Callback,
    time_limit: Duration,
    latest: watch::Sender<Latest>,
}

#[derive(Clone, Default)]
struct Latest {
    /// The last good answer.
    credentials: Option<Credentials>,
    /// What the callback did at the last question, if it gave no credentials.
    fault: Option<&'static str>,
    questions_ended: u64,
    is_asking: bool,
    next_question: Option<Instant>,
}

/// The login of one connection, and where its next one comes from.
pub(super) struct Rotation {
    pub(super) credential_source: Arc<CredentialSource>,
    pub(super) in_use: Credentials,
}

impl CredentialSource {
    /// The callback gets half of the time to connect, so the last answer can still serve after it.
    pub(super) fn new(callback: Callback, timeout: Duration) -> Arc<Self> {
        let latest = watch::Sender::new(Latest::default());
        Arc::new(Self { callback, time_limit: timeout / 2, latest })
    }

    /// Asks now. If the callback fails, its last answer serves until that ends.
    pub(super) async fn credentials(self: &Arc<Self>) -> Result<Credentials> {
        let mut changes = self.latest.subscribe();
        let before = changes.borrow().questions_ended;
        self.start_asking();
        let latest = changes.wait_for(|it| it.questions_ended > before).await;
        let Latest { credentials, fault, .. } = latest.map_err(|_| closed())?.clone();
        let serves = |it: &Credentials| fault.is_none() || it.time_left() != Some(Duration::ZERO);
        credentials.filter(serves).ok_or_else(|| {
            let fault = fault.unwrap_or_default();
            ErrorKind::Unavailable.because(format!("the callback for Redis credentials {fault}"))
        })
    }

    /// The question is a task of its own, as whoever wanted it may give up.
    fn start_asking(self: &Arc<Self>) {
        let is_first = self.latest.send_if_modified(|latest| {
            latest.next_question = None;
            !std::mem::replace(&mut latest.is_asking, true)
        });
        if is_first {
            let this = self.clone();
            tokio::spawn(async move {
                let answer = this.ask().await;
                if let Err(fault) = &answer {
                    tracing::warn!(target: "kvbag", "The callback for Redis credentials {fault}.");
                }
                this.latest.send_modify(|latest| latest.take_in(answer));
            });
        }
    }

    async fn ask(&self) -> std::result::Result<Credentials, &'static str> {
        let answer = AssertUnwindSafe(async { (self.callback.0)().await }).catch_unwind();
        match timeout(self.time_limit, answer).await {
            Ok(Ok(Ok(credentials))) => Ok(credentials),
            Ok(Ok(Err(_))) => Err("failed; its error is left out, as it may hold a password"),
            Ok(Err(_)) => Err("panicked"),
            Err(_) => Err("did not answer within half of `timeout`"),
        }
    }
}

impl Latest {
    fn take_in(&mut self, answer: std::result::Result<Credentials, &'static str>) {
        self.fault = answer.as_ref().err().copied();
        self.credentials = answer.ok().or(self.credentials.take());
        self.questions_ended += 1;
        self.is_asking = false;
        let longest = if self.fault.is_some() { RETRY_PAUSE } else { LONGEST_PAUSE };
        let pause = |left: Duration| match left {
            Duration::ZERO => RETRY_PAUSE,
            _ => (left / 2).clamp(LEAST_PAUSE, longest),
        };
        let time_left = self.credentials.as_ref().and_then(Credentials::time_left);
        self.next_question = time_left.map(|left| Instant::now() + pause(left));
    }
}

impl Rotation {
    /// Waits for other credentials than those in use, and has the callback asked when that is due.
    /// Dropping the future loses nothing.
    pub(super) async fn successor(&self) -> Credentials {
        let mut changes = self.credential_source.latest.subscribe();
        loop {
            let Latest { credentials, next_question, .. } = changes.borrow_and_update().clone();
            if let Some(newer) = credentials.filter(|it| *it != self.in_use) {
                return newer;
            }
            match next_question {
                Some(due) => {
                    if timeout_at(due, changes.changed()).await.is_err() {
                        self.credential_source.start_asking();
                    }
                }
                None => drop(changes.changed().await),
            }
        }
    }
}
