use std::{fmt, slice, time::SystemTime};

use kvbag_core::{
    Bytes, ErrorKind, Result,
    store::{Cursor, Deadline, ScanOptions},
};

use crate::{
    RedisConfig,
    keys::Keys,
    net::{Request, Router, read_reply},
    scan::{fitting, gather},
    scripts,
};

/// Reads the string keys that other programs keep in a Redis, to import them. It never writes.
///
/// ```no_run
/// # use kvbag_redis::{Endpoint, PlainReader, RedisConfig};
/// # async fn list() -> kvbag_core::Result<()> {
/// let reader = PlainReader::open(RedisConfig::new(Endpoint::new("old.internal", 6379))).await?;
/// let mut cursor = None;
/// loop {
///     let page = reader.page("session:*", cursor.as_ref(), 256).await?;
///     for string in page.strings() {
///         println!("{:?} expires at {:?}", string.key(), string.expires_at());
///     }
///     cursor = page.next().cloned();
///     if cursor.is_none() {
///         break;
///     }
/// }
/// # Ok(()) }
/// ```
pub struct PlainReader {
    config: RedisConfig,
    router: Router,
}

impl PlainReader {
    /// Connects. Keys that kvbag keeps under the configured prefix will be left out, so that a
    /// server can be imported into itself.
    ///
    /// # Errors
    ///
    /// Those of [`RedisConfig::open`].
    pub async fn open(config: RedisConfig) -> Result<Self> {
        let router = Router::connect(&config).await?;
        for node in &router.layout().primaries {
            node.ask(redis::cmd("HELLO").arg(2)).await?;
        }
        Ok(Self { config, router })
    }

    /// Reads up to `limit` keys that match a glob `pattern`, as `SCAN` understands it, and stops
    /// early at 4 MiB of values. The limit is kept within 1 and [`ScanOptions::MAX_LIMIT`].
    ///
    /// Followed to the end, the pages hold every key that existed throughout, at least once. A
    /// cursor also works in another process.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) in an outage, and for a cursor from before the server
    /// restarted or failed over or the cluster changed shape: then start again without it.
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a malformed cursor.
    pub async fn page(
        &self,
        pattern: impl AsRef<[u8]>,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<PlainPage> {
        let limit = limit.clamp(1, ScanOptions::MAX_LIMIT);
        let own = Keys::new(self.config.prefix.clone());
        let foreign = |key: &[u8]| (!own.is_own(key)).then(|| key.to_vec());
        let mut position = gather(&self.router, cursor, pattern.as_ref(), limit, foreign).await?;
        let keys = &position.names[..position.names.len().min(limit)];
        let count = fitting(&self.router, keys, 0).await?;
        let read = |index: usize| {
            let request = Request::script(&scripts::PLAIN, slice::from_ref(&keys[index]), 0);
            Ok(request.then(read_reply::<Option<(Vec<u8>, i64)>>))
        };
        let replies = self.router.run_all(count, read).await;

        let (mut strings, mut other_types) = (Vec::new(), Vec::new());
        for (key, reply) in position.names.drain(..count).map(Bytes::from).zip(replies) {
            match reply {
                Ok(Some((value, millis))) => {
                    let deadline =
                        millis.try_into().map_or(Deadline::NEVER, Deadline::from_unix_millis);
                    strings.push(PlainString { key, value: value.into(), deadline });
                }
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::Corrupt => other_types.push(key),
                Err(error) => return Err(error),
            }
        }
        Ok(PlainPage { strings, other_types, next: position.into_cursor() })
    }
}

impl fmt::Debug for PlainReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlainReader").field("config", &self.config).finish_non_exhaustive()
    }
}

/// One step of a [`PlainReader`]. It may be empty: only a missing cursor marks the end.
#[derive(Clone, Debug)]
#[must_use]
pub struct PlainPage {
    strings: Vec<PlainString>,
    other_types: Vec<Bytes>,
    next: Option<Cursor>,
}

impl PlainPage {
    /// The keys that hold strings.
    pub fn strings(&self) -> &[PlainString] {
        &self.strings
    }

    /// The keys that match but hold a hash, a list or any other type.
    pub fn other_types(&self) -> &[Bytes] {
        &self.other_types
    }

    /// Where reading goes on, or `None` if it is complete.
    pub fn next(&self) -> Option<&Cursor> {
        self.next.as_ref()
    }
}

/// A string key as another program stored it.
#[derive(Clone, PartialEq, Eq)]
pub struct PlainString {
    key: Bytes,
    value: Bytes,
    deadline: Deadline,
}

impl PlainString {
    /// The whole key. Redis allows keys that kvbag does not: empty ones, and very long ones.
    pub fn key(&self) -> &Bytes {
        &self.key
    }

    /// The string.
    pub fn value(&self) -> &Bytes {
        &self.value
    }

    /// When the key expires by the server's clock, or `None` if it does not.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.deadline.to_time()
    }
}

impl fmt::Debug for PlainString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlainString")
            .field("key", &self.key)
            .field("value", &format_args!("<{} bytes>", self.value.len()))
            .field("deadline", &self.deadline)
            .finish()
    }
}
