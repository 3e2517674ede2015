//! One connection, from the handshake to its end.

use std::{
    collections::HashMap,
    io,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use kvbag_core::{Error, ErrorKind, Result, Version, store::Endpoint};
use redis::{
    AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, RedisResult, Value,
    aio::MultiplexedConnection,
};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::JoinHandle,
    time::{Instant, error::Elapsed, timeout_at},
};
use tokio_rustls::TlsConnector;

use super::{
    Access, Failure,
    failure::{accepted, quote},
    read_reply,
};
use crate::config::Login;

const OLDEST_MAJOR_VERSION: u32 = 7;
const QUEUE_LEN: usize = 1024;

/// What the server at the other end must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Standalone,
    /// Named as the primary by a sentinel, whose word may be stale.
    Primary,
    Sentinel,
    ClusterNode,
}

/// How to connect to one class of server.
pub(super) struct Dialer {
    pub(super) role: Role,
    pub(super) login: Login,
    pub(super) database: u32,
    pub(super) tls: Option<TlsConnector>,
    pub(super) timeout: Duration,
    pub(super) nodelay: bool,
}

pub(crate) struct Link {
    connection: MultiplexedConnection,
    driver: JoinHandle<()>,
    run_id: String,
    server: Endpoint,
    timeout: Duration,
    /// A call went unanswered. Those under way keep the link until they end.
    is_retired: AtomicBool,
}

impl Link {
    pub(super) async fn open(server: &Endpoint, dialer: &Dialer) -> Result<Self> {
        let unreachable = |error| cannot_connect(server, &error);
        let tcp = TcpStream::connect((server.host(), server.port())).await.map_err(unreachable)?;
        tcp.set_nodelay(dialer.nodelay).map_err(unreachable)?;
        let link = match &dialer.tls {
            Some(tls) => {
                let name = ServerName::try_from(server.host().to_owned())
                    .map_err(|_| misconfigured(server, "has no name that TLS can check"))?;
                let tls = tls.connect(name, tcp).await.map_err(unreachable)?;
                Self::over(tls, server, dialer).await
            }
            None => Self::over(tcp, server, dialer).await,
        };
        let mut link = link.map_err(|failure| failure.into_error(server, Access::Read))?;
        link.log_in(server, dialer).await?;
        link.check_role(server, dialer).await?;
        if dialer.database != 0 {
            let selected = link.greet(redis::cmd("SELECT").arg(dialer.database)).await;
            selected.map_err(|failure| rejected(server, dialer, "the database", failure))?;
        }
        link.run_id = link.read_run_id(server).await?;
        Ok(link)
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        server: &Endpoint,
        dialer: &Dialer,
    ) -> Result<Self, Failure> {
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(QUEUE_LEN);
        let opened = MultiplexedConnection::new_with_config(&info, stream, config).await;
        let (connection, driver) = opened.map_err(|error| Failure::disconnected(&error))?;
        Ok(Self {
            connection,
            driver: tokio::spawn(driver),
            run_id: String::new(),
            server: server.clone(),
            timeout: dialer.timeout,
            is_retired: AtomicBool::new(false),
        })
    }

    async fn log_in(&self, server: &Endpoint, dialer: &Dialer) -> Result<()> {
        let Login { user, password } = &dialer.login;
        if user.is_some() || password.is_some() {
            let password = password.as_ref().map_or("", |password| password.expose());
            let sent = self.greet(redis::cmd("AUTH").arg(user).arg(password)).await;
            sent.map_err(|failure| rejected(server, dialer, "the user or password", failure))?;
        }
        Ok(())
    }

    async fn check_role(&self, server: &Endpoint, dialer: &Dialer) -> Result<()> {
        let hello = self.greet(redis::cmd("HELLO").arg(2)).await;
        let hello = hello.map_err(|failure| rejected(server, dialer, "the handshake", failure))?;
        let mut hello: HashMap<String, Value> = read_reply(hello)?;
        let field = |name| hello.remove(name).and_then(|text| read_reply::<String>(text).ok());
        let [version, mode, role] = ["version", "mode", "role"].map(field);
        let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
        let fault = match (dialer.role, mode.as_deref().unwrap_or_default()) {
            (Role::Sentinel, "sentinel") => return Ok(()),
            (Role::Sentinel, _) => "is not a sentinel",
            (_, "sentinel") => "is a sentinel: use redis+sentinel://",
            (Role::Standalone | Role::Primary, "cluster") => {
                "is in a cluster: use redis+cluster://"
            }
            (Role::ClusterNode, "standalone") => "is not in a cluster: use redis://",
            _ if major < Some(OLDEST_MAJOR_VERSION) => "is older than Redis 7.0",
            (Role::Primary, _) if role.as_deref() != Some("master") => {
                return Err(ErrorKind::Unavailable
                    .because(format!("Redis at {server} is no longer the primary")));
            }
            _ => return Ok(()),
        };
        Err(misconfigured(server, fault))
    }

    async fn read_run_id(&self, server: &Endpoint) -> Result<String> {
        let info: String = match self.greet(redis::cmd("INFO").arg("server")).await {
            Ok(info) => read_reply(info)?,
            Err(Failure::Refused(_)) => String::new(),
            Err(failure) => return Err(failure.into_error(server, Access::Read)),
        };
        let run_id = info.lines().find_map(|line| line.strip_prefix("run_id:"));
        Ok(run_id.map_or_else(|| Version::generate().to_string(), str::to_owned))
    }

    /// Equal for two links only if they lead to the same run of the same server.
    pub(crate) fn run_id(&self) -> &str {
        &self.run_id
    }

    pub(super) fn is_open(&self) -> bool {
        !self.is_retired.load(Ordering::Acquire) && !self.driver.is_finished()
    }

    pub(super) fn server(&self) -> &Endpoint {
        &self.server
    }

    /// A step of the handshake, which has one timeout as a whole.
    async fn greet(&self, command: &Cmd) -> Result<Value, Failure> {
        let reply = self.connection.clone().send_packed_command(command).await;
        accepted(self.answered(Ok(reply))?)
    }

    /// The timeout counts from `began`.
    pub(super) async fn send(&self, command: &Cmd, began: Instant) -> Result<Value, Failure> {
        let mut connection = self.connection.clone();
        let reply = timeout_at(began + self.timeout, connection.send_packed_command(command)).await;
        accepted(self.answered(reply)?)
    }

    /// Gives a reply for each command, refusals among them.
    pub(super) async fn send_all(
        &self,
        pipeline: &Pipeline,
        began: Instant,
    ) -> Result<Vec<Value>, Failure> {
        let mut connection = self.connection.clone();
        let replies = connection.send_packed_commands(pipeline, 0, pipeline.len());
        self.answered(timeout_at(began + self.timeout, replies).await)
    }

    fn answered<T>(&self, reply: Result<RedisResult<T>, Elapsed>) -> Result<T, Failure> {
        let failure = match reply {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => Failure::disconnected(&error),
            Err(_) => Failure::Unanswered(format!("did not answer within {:?}", self.timeout)),
        };
        tracing::debug!(server = %self.server, "dropping a connection that left a call unanswered");
        self.is_retired.store(true, Ordering::Release);
        Err(failure)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // The driver would wait for ever for the replies of a silent server.
        self.driver.abort();
    }
}

fn cannot_connect(server: &Endpoint, error: &io::Error) -> Error {
    if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) {
        return misconfigured(server, &format!("failed the TLS handshake: {error}"));
    }
    ErrorKind::Unavailable.because(format!("cannot connect to Redis at {server}: {error}"))
}

fn misconfigured(server: &Endpoint, fault: &str) -> Error {
    ErrorKind::InvalidConfig.because(format!("Redis at {server} {fault}"))
}

/// The error for a step of the handshake.
fn rejected(server: &Endpoint, dialer: &Dialer, what: &str, failure: Failure) -> Error {
    let failure = match failure {
        Failure::Refused(refusal) if refusal.code() == "NOAUTH" => {
            return match dialer.role {
                Role::Sentinel => {
                    misconfigured(server, "wants a password: set `sentinel_password`")
                }
                _ => misconfigured(server, "wants a password"),
            };
        }
        Failure::Refused(refusal) if is_permanent(&quote(&refusal)) => {
            return misconfigured(server, &format!("rejected {what}: {}", quote(&refusal)));
        }
        Failure::Unanswered(how) => Failure::Unanswered(match dialer.tls {
            // Under TLS 1.3 a server turns a client down only after the handshake has ended.
            Some(_) => format!("{how}; it may want a client certificate that it trusts"),
            None => format!("{how}; it may expect TLS"),
        }),
        failure => failure,
    };
    failure.into_error(server, Access::Read)
}

fn is_permanent(refusal: &str) -> bool {
    let has_code = |code| refusal.starts_with(code);
    has_code("WRONGPASS") || has_code("ERR") && !has_code("ERR max number of clients")
}
