use kvbag_core::{
    Error, ErrorKind, Result,
    store::{Endpoint, Expiry},
};
use redis::{FromRedisValue, RedisError, ServerError, Value};

use super::Access;
use crate::record;

/// Why a command gave no result, which decides whether it may be sent again.
#[derive(Clone)]
pub(crate) enum Failure {
    /// There was no connection to send it on.
    Unsent(Error),
    /// It may have arrived. The text says what the server did instead of answering.
    Unanswered(String),
    /// The server answered with an error.
    Refused(ServerError),
}

impl Failure {
    pub(super) fn disconnected(error: &RedisError) -> Self {
        // The message of a parse error would quote the bytes received.
        Self::Unanswered(match error.kind() {
            redis::ErrorKind::Io => format!("closed the connection before it answered ({error})"),
            _ => "answered in something other than the Redis protocol".to_owned(),
        })
    }

    /// Whether the server has said that this user cannot have the command.
    pub(crate) fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused(refusal) if is_forbidden(refusal))
    }

    pub(crate) fn into_error(self, server: &Endpoint, access: Access) -> Error {
        let unclear = access.unclear_outcome();
        let refusal = match self {
            Self::Unsent(error) => return error,
            Self::Unanswered(what) => return unclear.because(format!("Redis at {server} {what}")),
            Self::Refused(refusal) => refusal,
        };
        let kind = match refusal.code() {
            "KVBAG_CORRUPT" | "WRONGTYPE" => return record::foreign(),
            "KVBAG_NOTHING_TO_KEEP" => return Expiry::nothing_to_keep(),
            "KVBAG_NOT_AN_INTEGER" => {
                return ErrorKind::NotAnInteger
                    .because("the stored value is not a canonical decimal 64-bit integer");
            }
            "KVBAG_OVERFLOW" => {
                return ErrorKind::Overflow.because("the counter would not fit 64 bits");
            }
            "KVBAG_OUT_OF_TOKENS" => {
                return ErrorKind::Overflow.because("the lock has used up its fencing tokens");
            }
            "OOM" => {
                return ErrorKind::Full
                    .because(format!("Redis at {server} is out of memory: it is at `maxmemory`"));
            }
            "READONLY" => ErrorKind::ReadOnly,
            "NOAUTH" | "WRONGPASS" | "DENIED" => ErrorKind::InvalidConfig,
            _ if is_forbidden(&refusal) => ErrorKind::InvalidConfig,
            "ASK" | "BUSY" | "CLUSTERDOWN" | "LOADING" | "MASTERDOWN" | "MISCONF" | "MOVED"
            | "NOREPLICAS" | "NOSCRIPT" | "TRYAGAIN" => ErrorKind::Unavailable,
            // A script that fails half-way keeps what it has written.
            _ => unclear,
        };
        kind.because(format!("Redis at {server} answered: {}", quote(&refusal)))
    }
}

fn is_forbidden(refusal: &ServerError) -> bool {
    let details = refusal.details().unwrap_or_default();
    refusal.code() == "NOPERM"
        || details.starts_with("unknown command")
        || details.starts_with("unknown subcommand")
}

/// The server's words, short of any arguments that it repeats: they may be a password or a value.
pub(super) fn quote(refusal: &ServerError) -> String {
    let details = refusal.details().unwrap_or_default();
    let details = details.split(", with args beginning").next().unwrap_or_default();
    format!("{} {details}", refusal.code()).replace(char::is_control, " ")
}

pub(super) fn accepted(reply: Value) -> Result<Value, Failure> {
    match reply {
        Value::ServerError(refusal) => Err(Failure::Refused(refusal)),
        reply => Ok(reply),
    }
}

/// Converts a reply. The driver's own error would quote it.
pub(crate) fn read_reply<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply).map_err(|_| unexpected_reply(Access::Read))
}

pub(crate) fn unexpected_reply(access: Access) -> Error {
    access.unclear_outcome().because("Redis sent a reply of an unexpected shape")
}
