//! The task that talks to the server over one tracking connection.

use std::{
    collections::{HashSet, VecDeque},
    convert::Infallible,
    time::Duration,
};

use futures::future::OptionFuture;
use kvbag_core::{
    Error, Result,
    store::{Endpoint, Interest, kit::Hub},
};
use redis::{Cmd, PushKind, Value};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout},
};

use super::{
    Scope,
    prefixes::{Addition, Prefixes, broadcast, tracking},
    role_baseline::RoleBaseline,
    tracker::{Declined, TrackRequest},
    unsupported,
};
use crate::{
    Credentials,
    keys::Keys,
    net::{
        Access, Failure,
        credential_source::Rotation,
        decoder::{Decoder, Malformed, Reply},
        direct_connection::{DirectConnection, unanswered},
        driver::End,
        handshake::Dialer,
        refusal::Refusal,
    },
};

/// The most subscribers that wait for the server's reply, and the most that wait behind those.
pub(super) const WINDOW: usize = 1024;
/// How often the server is asked for its role or its slots, which also tests the connection.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long the second notice of a change waits, so that it is not in the way of the next change.
const SECOND_NOTICE_DELAY: Duration = Duration::from_millis(20);

pub(super) struct Session {
    connection: DirectConnection,
    rotation: Option<Rotation>,
    server: Endpoint,
    timeout: Duration,
    scope: Scope,
    keys: Keys,
    hub: Hub,
    outbox: Vec<u8>,
    /// What each reply that is still to come is for.
    awaited: VecDeque<Awaited>,
    /// When a byte last arrived, or the wait for one began.
    last_progress: Instant,
    baseline: RoleBaseline,
    prefixes: Prefixes,
    /// Redis tells of a key once. Its subscribers hear at once, so they may read it before it is
    /// tracked again, and miss a change in between. These keys are owed a second notice for that.
    owed: HashSet<Vec<u8>>,
    owed_at: Instant,
    has_tracked_since_probe: bool,
    has_worked: bool,
}

enum Awaited {
    /// A command without which the connection does not track.
    Setting,
    /// The prefixes have been replaced, and changes in between were not told of.
    Replacement,
    Role,
    Login,
    TrackRequest(oneshot::Sender<Result<(), Declined>>),
    /// A key is tracked again after a change.
    Renewal(Vec<u8>),
}

/// Why a session ends.
enum Stop {
    /// Nobody watches, or subscribers must start afresh. A new session can follow at once.
    Retired,
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Session {
    pub(super) async fn open(
        dialer: &Dialer,
        server: &Endpoint,
        scope: Scope,
        keys: Keys,
        hub: Hub,
    ) -> Result<Self> {
        let silence = |_| unanswered(End::Silent(dialer.timeout)).into_error(server, Access::Read);
        let greeting = timeout(dialer.timeout, dialer.greet(server, true, Default::default()));
        let ready = greeting.await.map_err(silence)??;
        let mut session = Self {
            connection: DirectConnection::new(ready.stream, Decoder::for_resp3()),
            rotation: ready.rotation,
            server: server.clone(),
            timeout: dialer.timeout,
            scope,
            keys,
            hub,
            outbox: Vec::new(),
            awaited: VecDeque::new(),
            last_progress: Instant::now(),
            baseline: RoleBaseline::new(dialer.role),
            prefixes: Prefixes::default(),
            owed: HashSet::new(),
            owed_at: Instant::now(),
            has_tracked_since_probe: false,
            has_worked: false,
        };
        session.ask(redis::cmd("HELLO").arg(3), Awaited::Setting);
        session.ask(&session.baseline.question(), Awaited::Role);
        match scope {
            Scope::Entries => session.ask(&tracking("ON"), Awaited::Setting),
            Scope::Groups => {}
            Scope::Store => {
                session.ask(&broadcast([&session.keys.common_start()[..]]), Awaited::Setting);
            }
        }
        Ok(session)
    }

    /// Passes notices on for as long as none can have been missed. It fails if a new session would
    /// fare no better.
    pub(super) async fn serve(&mut self, inbox: &mut mpsc::Receiver<TrackRequest>) -> Result<()> {
        let Err(stop) = self.take_turns(inbox).await;
        match stop {
            Stop::Retired => Ok(()),
            Stop::Failed(Failure::Refused(refusal)) => Err(self.error_for(refusal)),
            // A connection that has worked is worth replacing at once.
            Stop::Failed(_) if self.has_worked => Ok(()),
            Stop::Failed(failure) => Err(failure.into_error(&self.server, Access::Read)),
        }
    }

    async fn take_turns(
        &mut self,
        inbox: &mut mpsc::Receiver<TrackRequest>,
    ) -> Result<Infallible, Stop> {
        let mut probes = interval_at(Instant::now() + PROBE_INTERVAL, PROBE_INTERVAL);
        probes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut track_requests = Vec::new();
        loop {
            if !self.outbox.is_empty() {
                let outbox = std::mem::take(&mut self.outbox);
                timeout(self.timeout, self.connection.send(&outbox))
                    .await
                    .map_err(|_| self.silence())??;
            }
            let room = WINDOW.saturating_sub(self.awaited.len());
            tokio::select! {
                received = self.connection.receive() => {
                    received?;
                    self.take_in()?;
                }
                1.. = inbox.recv_many(&mut track_requests, room), if room > 0 => {
                    track_requests.drain(..).for_each(|track_request| self.track(track_request));
                }
                () = sleep_until(self.owed_at), if !self.owed.is_empty() => self.notify_again(),
                _ = probes.tick() => self.probe()?,
                Some(newer) = OptionFuture::from(self.rotation.as_ref().map(Rotation::successor)) => {
                    self.log_in(newer);
                }
            }
        }
    }

    fn ask(&mut self, command: &Cmd, awaited: Awaited) {
        if self.awaited.is_empty() {
            self.last_progress = Instant::now();
        }
        command.write_packed_command(&mut self.outbox);
        self.awaited.push_back(awaited);
    }

    fn log_in(&mut self, credentials: Credentials) {
        self.ask(&credentials.login.command(), Awaited::Login);
        if let Some(rotation) = &mut self.rotation {
            rotation.in_use = credentials;
        }
    }

    fn track(&mut self, TrackRequest { key, group, caller }: TrackRequest) {
        self.has_tracked_since_probe = true;
        if let (Scope::Groups, Some(prefix), Some(name)) = (self.scope, &key, group) {
            match self.prefixes.add(prefix, name, &self.hub) {
                Addition::Nothing => {}
                Addition::Add(command) => self.ask(&command, Awaited::Setting),
                Addition::Replace(command) => {
                    self.ask(&tracking("OFF"), Awaited::Setting);
                    self.ask(&command, Awaited::Replacement);
                }
                Addition::NoRoom => return drop(caller.send(Err(Declined::NoRoom))),
            }
        }
        // The reply follows those of all settings. That to `EXISTS` also shows that the user may
        // read the key, and that its slot is here.
        match key {
            Some(key) => self.ask(&exists(&key), Awaited::TrackRequest(caller)),
            None => self.ask(redis::cmd("HELLO").arg(3), Awaited::TrackRequest(caller)),
        }
    }

    fn take_in(&mut self) -> Result<(), Stop> {
        self.last_progress = Instant::now();
        while let Some(reply) = self.connection.next_received()? {
            match reply {
                Ok(Value::Push { kind: PushKind::Invalidate, mut data }) => match data.pop() {
                    Some(Value::Array(keys)) => keys.into_iter().for_each(|key| self.tell_of(key)),
                    // A database was flushed, and with it the server has forgotten all single keys.
                    _ if self.scope == Scope::Entries => return Err(Stop::Retired),
                    _ => self.hub.reset(),
                },
                Ok(Value::Push { .. }) => {}
                reply => self.take_reply(reply)?,
            }
        }
        Ok(())
    }

    fn tell_of(&mut self, key: Value) {
        let Value::BulkString(key) = key else { return };
        let Some(address) = self.keys.address_in(&key) else { return };
        self.hub.notify(address);
        if self.scope == Scope::Entries && self.hub.has(Interest::Entry(address)) {
            self.owed.remove(&key);
            self.ask(&exists(&key), Awaited::Renewal(key));
        }
    }

    fn notify_again(&mut self) {
        let owed = std::mem::take(&mut self.owed);
        owed.iter().filter_map(|key| self.keys.address_in(key)).for_each(|it| self.hub.notify(it));
    }

    fn take_reply(&mut self, reply: Reply) -> Result<(), Stop> {
        match (self.awaited.pop_front().ok_or_else(|| unanswered(Malformed))?, reply) {
            // A new session asks the callback again.
            (_, Err(refusal)) if refusal.wants_login() && self.rotation.is_some() => {
                return Err(Stop::Retired);
            }
            (Awaited::Setting | Awaited::Replacement, Err(refusal)) => {
                return Err(Failure::Refused(refusal).into());
            }
            (Awaited::Setting | Awaited::Login, Ok(_)) => {}
            (Awaited::Replacement, Ok(_)) => self.hub.reset(),
            (Awaited::Role, answer) => {
                if !self.baseline.holds(&answer) {
                    return Err(Stop::Retired);
                }
            }
            (Awaited::TrackRequest(caller), reply) => {
                self.has_worked = true;
                let _ = caller.send(reply.map(drop).map_err(|refusal| match refusal.code() {
                    "MOVED" => Declined::Moved,
                    _ => Declined::Failed(self.error_for(refusal)),
                }));
            }
            (Awaited::Renewal(key), Ok(_)) => {
                if self.owed.is_empty() {
                    self.owed_at = Instant::now() + SECOND_NOTICE_DELAY;
                }
                self.owed.insert(key);
            }
            (Awaited::Renewal(_) | Awaited::Login, Err(_)) => return Err(Stop::Retired),
        }
        Ok(())
    }

    /// An idle connection lasts until a whole interval has passed with no new subscriber, so that
    /// brief watches share it.
    fn probe(&mut self) -> Result<(), Stop> {
        if !std::mem::take(&mut self.has_tracked_since_probe) && self.hub.is_empty() {
            return Err(Stop::Retired);
        }
        if self.awaited.is_empty() || self.last_progress.elapsed() < self.timeout {
            self.ask(&self.baseline.question(), Awaited::Role);
            return Ok(());
        }
        Err(self.silence().into())
    }

    fn silence(&self) -> Failure {
        unanswered(End::Silent(self.timeout))
    }

    fn error_for(&self, refusal: Refusal) -> Error {
        unsupported(&self.server, &refusal)
            .unwrap_or_else(|| Failure::Refused(refusal).into_error(&self.server, Access::Read))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hub.end_all();
    }
}

/// The cheapest read, which is what makes the server track a key.
fn exists(key: &[u8]) -> Cmd {
    let mut command = redis::cmd("EXISTS");
    command.arg(key);
    command
}
