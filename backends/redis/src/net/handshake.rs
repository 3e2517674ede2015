//! From a server's address to a connection that is ready for commands.

use std::{sync::Arc, time::Duration};

use kvbag_core::{
    Error, ErrorKind, Result, Version,
    store::{Endpoint, Freshness},
};
use parking_lot::Mutex;
use redis::Value;

use super::{
    Access, Failure,
    credential_source::{CredentialSource, Rotation},
    decoder::Decoder,
    direct_connection::DirectConnection,
    driver::Stream,
    read_reply,
    refusal::Refusal,
    role::{Replicas, RoleCheck, hello_field, info_field},
    transport::Transport,
};
use crate::{config::Scheme, credentials::Login};

const OLDEST_MAJOR_VERSION: u32 = 7;

/// What the server at the other end must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Standalone,
    /// Named as the primary by a sentinel, whose word may be stale.
    Primary,
    Sentinel,
    ClusterNode,
}

/// How to connect to one class of server. Nodes that are discovered get the same as those that are
/// configured, so that none is ever reached without TLS.
pub(super) struct Dialer {
    pub(super) role: Role,
    pub(super) freshness: Freshness,
    pub(super) login: Login,
    pub(super) credential_source: Option<Arc<CredentialSource>>,
    pub(super) database: u32,
    pub(super) transport: Arc<Transport>,
    pub(super) timeout: Duration,
    pub(super) nodelay: bool,
}

pub(super) struct ReadyConnection {
    pub(super) stream: Box<dyn Stream>,
    pub(super) run_id: String,
    pub(super) is_replica: bool,
    pub(super) is_in_cluster: bool,
    pub(super) role_check: RoleCheck,
    pub(super) rotation: Option<Rotation>,
}

impl Dialer {
    /// Connects, logs in and checks the server, with one round trip after TCP's and TLS's own.
    /// Credentials from a callback take another.
    pub(super) async fn greet(
        &self,
        server: &Endpoint,
        nodelay: bool,
        replicas: Arc<Mutex<Replicas>>,
    ) -> Result<ReadyConnection> {
        let stream = self.transport.connect(server, self.role, nodelay).await?;
        let mut connection = DirectConnection::new(stream, Decoder::default());
        let rotation = match &self.credential_source {
            Some(credential_source) => {
                Some(self.log_in(credential_source, &mut connection, server).await?)
            }
            None => None,
        };
        let rejected = |what| move |failure| self.rejected(server, what, failure);
        connection.send(&self.greeting()).await.map_err(rejected("the handshake"))?;
        if self.login.is_given() {
            connection.next().await.map_err(rejected("the user or password"))?;
        }
        let hello = connection.next().await.map_err(rejected("the handshake"))?;
        self.check_kind(server, &hello)?;
        if self.database != 0 {
            connection.next().await.map_err(rejected("the database"))?;
        }
        let info = match self.role {
            Role::Sentinel => None,
            _ => match connection.next().await {
                Ok(info) => Some(read_reply::<String>(info)?),
                Err(Failure::Refused(_)) => None,
                Err(failure) => return Err(failure.into_error(server, Access::Read)),
            },
        };
        let role_check = match (self.role, &info) {
            _ if self.freshness != Freshness::Latest => RoleCheck::Needless,
            (Role::Sentinel | Role::ClusterNode, _) => RoleCheck::Needless,
            (Role::Primary, Some(info)) => {
                replicas.lock().judge(info);
                RoleCheck::ByInfo(replicas)
            }
            (Role::Primary | Role::Standalone, _) => RoleCheck::ByHello,
        };
        let run_id = info.as_deref().and_then(|info| info_field(info, "run_id"));
        Ok(ReadyConnection {
            stream: connection.into_stream(),
            run_id: run_id.map_or_else(|| Version::generate().to_string(), str::to_owned),
            is_replica: role_check.is_needed() && hello_field(&hello, "role") == Some("replica"),
            is_in_cluster: self.role == Role::ClusterNode,
            role_check,
            rotation,
        })
    }

    /// The credentials may have changed since the callback answered, so it gets a second chance.
    async fn log_in(
        &self,
        credential_source: &Arc<CredentialSource>,
        connection: &mut DirectConnection,
        server: &Endpoint,
    ) -> Result<Rotation> {
        let mut in_use = credential_source.credentials().await?;
        let mut answer = connection.ask(&in_use.login.command()).await;
        if matches!(&answer, Err(Failure::Refused(refusal)) if is_permanent(refusal)) {
            let rejected = std::mem::replace(&mut in_use, credential_source.credentials().await?);
            if in_use.login != rejected.login {
                answer = connection.ask(&in_use.login.command()).await;
            }
        }
        answer.map_err(|failure| self.rejected(server, "the callback's credentials", failure))?;
        Ok(Rotation { credential_source: credential_source.clone(), in_use })
    }

    fn greeting(&self) -> Vec<u8> {
        let mut commands = redis::pipe();
        if self.login.is_given() {
            commands.add_command(self.login.command());
        }
        commands.cmd("HELLO").arg(2);
        if self.database != 0 {
            commands.cmd("SELECT").arg(self.database);
        }
        if self.role != Role::Sentinel {
            commands.cmd("INFO").arg("server").arg("replication");
        }
        commands.get_packed_pipeline()
    }

    fn check_kind(&self, server: &Endpoint, hello: &Value) -> Result<()> {
        let [version, mode, role] = ["version", "mode", "role"].map(|it| hello_field(hello, it));
        let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
        let advise = |fault, scheme: Scheme| {
            format!("{fault}: use {}", scheme.hint(self.transport.is_tls()))
        };
        let fault = match (self.role, mode.unwrap_or_default()) {
            (Role::Sentinel, "sentinel") => return Ok(()),
            (Role::Sentinel, _) => "is not a sentinel".to_owned(),
            (_, "sentinel") => advise("is a sentinel", Scheme::Sentinel),
            (Role::Standalone | Role::Primary, "cluster") => {
                advise("is in a cluster", Scheme::Cluster)
            }
            (Role::ClusterNode, "standalone") => advise("is not in a cluster", Scheme::Standalone),
            _ if major < Some(OLDEST_MAJOR_VERSION) => "is older than Redis 7.0".to_owned(),
            (Role::Primary, _) if role != Some("master") => {
                return Err(ErrorKind::Unavailable
                    .because(format!("Redis at {server} is no longer the primary")));
            }
            _ => return Ok(()),
        };
        Err(misconfigured(server, &fault))
    }

    /// The error for a step of the handshake.
    fn rejected(&self, server: &Endpoint, what: &str, failure: Failure) -> Error {
        let fault = match failure {
            Failure::Refused(refusal) if refusal.code() == "NOAUTH" => match self.role {
                Role::Sentinel => "wants a password: set `sentinel_password`".to_owned(),
                _ => "wants a password".to_owned(),
            },
            Failure::Refused(refusal) if is_permanent(&refusal) => match self.login.password {
                None if refusal.code() == "WRONGPASS" && self.login.is_given() => format!(
                    "rejected {what}: {refusal}; only a user was given, and in a URL a password \
                     follows a colon, as in `:password@host`"
                ),
                _ => format!("rejected {what}: {refusal}"),
            },
            Failure::Unanswered(how) => {
                let hint = match *self.transport {
                    // Under TLS 1.3 a server turns a client down only after the handshake has ended.
                    Transport::Tls(..) => "it may want a client certificate that it trusts",
                    Transport::Tcp => "it may expect TLS",
                    Transport::Unix(_) => "the socket may be another program's",
                };
                return ErrorKind::Unavailable.because(format!("Redis at {server} {how}; {hint}"));
            }
            failure => return failure.into_error(server, Access::Read),
        };
        misconfigured(server, &fault)
    }
}

pub(super) fn misconfigured(server: &Endpoint, fault: &str) -> Error {
    ErrorKind::InvalidConfig.because(format!("Redis at {server} {fault}"))
}

fn is_permanent(refusal: &Refusal) -> bool {
    match refusal.code() {
        "ERR" => !refusal.details().starts_with("max number of clients"),
        code => code == "WRONGPASS",
    }
}
