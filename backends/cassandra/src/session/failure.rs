//! What the driver's errors mean to a caller.

use std::{fmt::Display, time::Duration};

use kvbag_core::{Error, ErrorKind};
use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind as Setup, DbError,
    ExecutionError, MetadataError, NewSessionError, PrepareError, RequestAttemptError,
};

use crate::CassandraConfig;

pub(crate) fn of_read(error: &ExecutionError) -> Error {
    explain(error, ErrorKind::Unavailable)
}

/// Even `Unavailable` from the server leaves a transaction in doubt: it may come after the
/// replicas have accepted the proposal.
pub(crate) fn of_write(error: &ExecutionError) -> Error {
    explain(error, ErrorKind::Indeterminate)
}

pub(crate) fn of_preparing(error: PrepareError) -> Error {
    of_read(&match error {
        PrepareError::AllAttemptsFailed { first_attempt } => first_attempt.into(),
        PrepareError::ConnectionPoolError(pool) => pool.into(),
        other => other.into(),
    })
}

pub(super) fn of_connecting(config: &CassandraConfig, error: &NewSessionError) -> Error {
    let nodes: Vec<_> = config.endpoints.iter().map(ToString::to_string).collect();
    let (kind, cause) = match error {
        NewSessionError::MetadataError(MetadataError::ConnectionPoolError(pool)) => {
            // The driver does not pass on the TLS alert that would tell.
            let wish =
                if config.tls.is_on() { "a client certificate that it trusts" } else { "TLS" };
            match has_hung_up_on_greeting(pool) {
                true => (ErrorKind::Unavailable, format!("it hung up; it may expect {wish}")),
                false => of_pool(pool),
            }
        }
        other => (ErrorKind::Unavailable, other.to_string()),
    };
    printable(kind, &format!("cannot connect to Cassandra at {}: {cause}", nodes.join(", ")))
}

pub(crate) fn silence(limit: Duration) -> Error {
    ErrorKind::Unavailable.because(no_answer(limit))
}

/// The error for a reply that does not have the columns that its statement asked for.
pub(crate) fn unreadable(error: impl Display) -> Error {
    printable(ErrorKind::Corrupt, &format!("Cassandra's reply does not fit the schema: {error}"))
}

/// Whether a read may have failed for the sheer number of tombstones or rows in its way.
pub(crate) fn may_be_too_wide(error: &ExecutionError) -> bool {
    matches!(
        error,
        ExecutionError::RequestTimeout(_)
            | ExecutionError::LastAttemptError(RequestAttemptError::DbError(
                DbError::ReadFailure { .. } | DbError::ReadTimeout { .. } | DbError::Overloaded,
                _
            ))
    )
}

fn explain(error: &ExecutionError, if_in_doubt: ErrorKind) -> Error {
    let (kind, cause) = match error {
        ExecutionError::EmptyPlan => {
            (ErrorKind::Unavailable, "no Cassandra node of the data centre is reachable".to_owned())
        }
        ExecutionError::ConnectionPoolError(pool) => {
            let (kind, cause) = of_pool(pool);
            (kind, format!("no connection to Cassandra: {cause}"))
        }
        ExecutionError::RequestTimeout(limit) => (if_in_doubt, no_answer(*limit)),
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(code, message)) => {
            let kind = match code {
                DbError::Invalid if message.contains("disk usage") => ErrorKind::Full,
                DbError::Invalid
                | DbError::SyntaxError
                | DbError::ConfigError
                | DbError::Unauthorized
                | DbError::AuthenticationError => ErrorKind::InvalidConfig,
                DbError::IsBootstrapping => ErrorKind::Unavailable,
                _ => if_in_doubt,
            };
            (kind, format!("Cassandra answered: {message}"))
        }
        ExecutionError::LastAttemptError(RequestAttemptError::UnableToAllocStreamId) => {
            (ErrorKind::Unavailable, "too many requests to Cassandra are in flight".to_owned())
        }
        other => (if_in_doubt, format!("the request to Cassandra failed: {other}")),
    };
    printable(kind, &cause)
}

fn of_pool(error: &ConnectionPoolError) -> (ErrorKind, String) {
    let ConnectionPoolError::Broken { last_connection_error: cause } = error else {
        return (ErrorKind::Unavailable, error.to_string());
    };
    let misconfigured = match cause {
        ConnectionError::ConnectionSetupRequestError(setup) => match &setup.error {
            Setup::MissingAuthentication => Some("it wants a user and a password".to_owned()),
            Setup::DbError(DbError::AuthenticationError, message) => {
                Some(format!("authentication failed: {message}"))
            }
            _ => None,
        },
        ConnectionError::IoError(io) => (io.get_ref())
            .and_then(|inner| inner.downcast_ref::<rustls::Error>())
            .map(|tls| format!("TLS failed: {tls}")),
        ConnectionError::ConnectTimeout => {
            return (ErrorKind::Unavailable, "connecting timed out".to_owned());
        }
        _ => None,
    };
    misconfigured.map_or_else(
        || (ErrorKind::Unavailable, cause.to_string()),
        |cause| (ErrorKind::InvalidConfig, cause),
    )
}

fn has_hung_up_on_greeting(error: &ConnectionPoolError) -> bool {
    matches!(
        error,
        ConnectionPoolError::Broken {
            last_connection_error: ConnectionError::ConnectionSetupRequestError(setup)
        } if matches!(setup.error, Setup::BrokenConnection(_))
    )
}

fn no_answer(limit: Duration) -> String {
    format!("Cassandra timed out: no answer within {limit:?}")
}

/// A server's words may reach a terminal.
fn printable(kind: ErrorKind, message: &str) -> Error {
    kind.because(message.replace(char::is_control, " "))
}
