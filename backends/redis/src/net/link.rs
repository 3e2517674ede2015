//! One connection, as its callers see it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use kvbag_core::store::{Endpoint, kit::Lane};
use tokio::{sync::oneshot, task::JoinHandle};

use super::{
    Access, Failure, LARGE, Merge, Request,
    driver::Driver,
    failure::Answer,
    handshake::{Dialer, ReadyConnection},
    merge::Merger,
    pipeline::Pipeline,
    queue::{Call, Queue, Reservation, abandoned},
    relogin::Relogin,
    script::Form,
};

/// The first login that a refused call shares may itself have ended before the call was sent again.
const MAX_RELOGINS: usize = 2;

/// A caller holds its link until it has its answer, so the connection closes with the last holder.
pub(super) struct Link {
    queue: Arc<Queue>,
    driver: Arc<Driver>,
    task: JoinHandle<()>,
    /// Only where the credentials come from a callback.
    relogin: Option<Relogin>,
    run_id: String,
    server: Endpoint,
    opened: Instant,
}

impl Link {
    /// Must be called on kvbag's runtime, where the connection's task then runs.
    pub(super) fn start(ready: ReadyConnection, server: &Endpoint, dialer: &Dialer) -> Self {
        let ReadyConnection { stream, run_id, is_replica, is_in_cluster, role_check, rotation } =
            ready;
        let queue = Arc::new(Queue::new(is_replica));
        let pipeline = Pipeline::new(queue.clone(), role_check, Merger::new(!is_in_cluster));
        let driver = Driver::new(stream, dialer.transport.is_tls(), pipeline, dialer.timeout);
        let driving = driver.clone().run(server.clone());
        let (relogin, logging_in) =
            rotation.map(|it| Relogin::new(it, queue.clone(), server.clone())).unzip();
        let task = match logging_in {
            None => tokio::spawn(driving),
            Some(logging_in) => tokio::spawn(async move {
                tokio::select! {
                    () = driving => {}
                    () = logging_in => {}
                }
            }),
        };
        let (server, opened) = (server.clone(), Instant::now());
        Self { queue, driver, task, relogin, run_id, server, opened }
    }

    /// Equal for two links only if they lead to the same run of the same server.
    pub(super) fn run_id(&self) -> &str {
        &self.run_id
    }

    pub(super) fn server(&self) -> &Endpoint {
        &self.server
    }

    pub(super) fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.queue.has_ended()
    }

    pub(super) fn is_occupied(&self) -> bool {
        self.queue.is_occupied()
    }

    /// It has no timeout of its own: the connection fails its calls when the server is silent.
    pub(super) async fn send(&self, request: &Request<'_>, form: Form) -> Answer {
        match &self.relogin {
            None => self.send_once(request, form).await,
            Some(relogin) => Box::pin(self.send_logged_in(relogin, request, form)).await,
        }
    }

    /// A server that wants a login has not run the command, so it can be sent again.
    async fn send_logged_in(&self, relogin: &Relogin, request: &Request<'_>, form: Form) -> Answer {
        for _ in 0..MAX_RELOGINS {
            let sent = Instant::now();
            match self.send_once(request, form).await {
                Err(failure) if failure.wants_login() => relogin.after(sent).await?,
                answer => return answer,
            }
        }
        self.send_once(request, form).await
    }

    async fn send_once(&self, request: &Request<'_>, form: Form) -> Answer {
        if request.access == Access::Write && self.queue.was_replica() {
            Box::pin(self.expect_primary()).await?;
        }
        let room = match self.try_reserve(request) {
            Some(room) => room,
            None => Box::pin(self.queue.reserve(request.len())).await?,
        };
        self.submit(request, form, room).await.unwrap_or_else(|_| Err(abandoned()))
    }

    /// Gives an answer for each request. As many as there is room for enter the queue together.
    pub(super) async fn send_all(&self, requests: &[&Request<'_>]) -> Vec<Answer> {
        let sent = Instant::now();
        let answers = self.send_all_once(requests).await;
        let Some(relogin) = &self.relogin else { return answers };
        let mut settled = Vec::with_capacity(answers.len());
        for (&request, answer) in requests.iter().zip(answers) {
            settled.push(async move {
                if !answer.as_ref().is_err_and(Failure::wants_login) {
                    return answer;
                }
                relogin.after(sent).await?;
                self.send_logged_in(relogin, request, Form::default()).await
            });
        }
        join_all(settled).await
    }

    async fn send_all_once(&self, requests: &[&Request<'_>]) -> Vec<Answer> {
        if self.queue.was_replica()
            && requests.iter().any(|request| request.access == Access::Write)
            && let Err(failure) = self.expect_primary().await
        {
            return vec![Err(failure); requests.len()];
        }
        let (mut calls, mut receivers) = (Vec::new(), Vec::with_capacity(requests.len()));
        for request in requests {
            let room = match self.try_reserve(request) {
                Some(room) => Ok(room),
                None => {
                    self.queue.push(calls.drain(..));
                    self.queue.reserve(request.len()).await
                }
            };
            receivers.push(room.map(|room| {
                let (call, receiver) = call(request, Form::default(), room);
                calls.push(call);
                receiver
            }));
        }
        self.queue.push(calls);
        // Replies come in order, so waiting for the last one first takes a single wake-up.
        let mut answers = Vec::with_capacity(requests.len());
        for receiver in receivers.into_iter().rev() {
            answers.push(match receiver {
                Ok(receiver) => receiver.await.unwrap_or_else(|_| Err(abandoned())),
                Err(failure) => Err(failure),
            });
        }
        answers.reverse();
        answers
    }

    fn try_reserve(&self, request: &Request<'_>) -> Option<Reservation> {
        match request.lane {
            Lane::Holders => Some(Reservation::Front),
            Lane::Ordinary | Lane::Locks => self.queue.try_reserve(request.len()),
        }
    }

    fn submit(
        &self,
        request: &Request<'_>,
        form: Form,
        room: Reservation,
    ) -> oneshot::Receiver<Answer> {
        let (call, receiver) = call(request, form, room);
        if call.bytes.len() >= LARGE {
            self.queue.push([call]);
        } else {
            self.driver.send_or_wake(self.queue.push_without_waking([call]));
        }
        receiver
    }

    /// Under `replica-read-only no`, a replica would take a write that its primary never sees.
    async fn expect_primary(&self) -> Result<(), Failure> {
        let question = Request::keyless(redis::cmd("HELLO").arg(2));
        let answer = self.submit(&question, Form::default(), Reservation::Front).await;
        match answer.unwrap_or_else(|_| Err(abandoned())) {
            Ok(_) | Err(Failure::Doubted(_)) => Ok(()),
            Err(Failure::Unanswered(what)) => Err(Failure::Displaced(what)),
            Err(failure) => Err(failure),
        }
    }
}

pub(super) fn call(
    request: &Request<'_>,
    form: Form,
    room: Reservation,
) -> (Call, oneshot::Receiver<Answer>) {
    let (caller, receiver) = oneshot::channel();
    let (bytes, reads_latest) = (request.encode(form), request.reads_latest());
    let merge = if form.may_merge { request.merge.clone() } else { Merge::Never };
    let is_after_asking = form.after_asking;
    (Call { bytes, room, is_after_asking, reads_latest, merge, caller }, receiver)
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}
