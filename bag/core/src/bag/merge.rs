//! Operations that read, call back into the program, and write.

use std::{fmt, time::UNIX_EPOCH};

use bytes::Bytes;

use super::{AddOrGet, Bag};
use crate::{
    Condition, Entry, Error, Result, Ttl,
    retry::Conflicts,
    store::{Address, DeleteOptions, GetOptions, PutOptions, provided::unchanged_since},
};

/// What a [`merge`](Bag::merge) does to its key.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<V = Bytes> {
    /// Write this value with this TTL.
    Write(V, Ttl),
    /// Delete the key.
    Delete,
    /// Leave the key as it is.
    Leave,
}

impl<V> Change<V> {
    /// [`Change::Write`] from anything that converts, such as a `String` and a `Duration`. The
    /// change owns its value, so copy borrowed bytes with `to_vec`.
    pub fn write(value: impl Into<V>, ttl: impl Into<Ttl>) -> Self {
        Self::Write(value.into(), ttl.into())
    }
}

impl<V> fmt::Debug for Change<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(_, ttl) => write!(f, "Write(<value>, {ttl:?})"),
            Self::Delete => f.write_str("Delete"),
            Self::Leave => f.write_str("Leave"),
        }
    }
}

impl<S> Bag<S> {
    /// Changes a key atomically: reads it, asks `decide`, and writes if nobody else has.
    ///
    /// `decide` gives a change and an answer. It runs again after each conflict, and the caller
    /// gets the answer of the attempt that committed. After 100 conflicts the error is
    /// [`Contention`](crate::ErrorKind::Contention). Merges of one key through one root handle take
    /// turns.
    ///
    /// ```
    /// # use kvbag_core::{Bag, Change, Ttl};
    /// # #[tokio::main] async fn main() -> kvbag_core::Result<()> {
    /// # let bag = Bag::new(kvbag_memory::MemoryConfig::new().open().await?);
    /// let length = bag
    ///     .merge("log", |entry| {
    ///         let log = [entry.map_or(&[][..], |entry| entry.value()), b"started\n"].concat();
    ///         let length = log.len();
    ///         (Change::write(log, Ttl::Forever), length)
    ///     })
    ///     .await?;
    /// assert_eq!(length, 8);
    /// # Ok(()) }
    /// ```
    pub async fn merge<T>(
        &self,
        key: impl AsRef<[u8]>,
        mut decide: impl FnMut(Option<&Entry>) -> (Change, T),
    ) -> Result<T> {
        self.try_merge(key, move |entry| Ok(decide(entry))).await
    }

    /// Like [`merge`](Self::merge), with a `decide` that can fail. Its error changes nothing.
    ///
    /// ```
    /// # use kvbag_core::*;
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let bag = Bag::new(kvbag_memory::MemoryConfig::new().open().await?);
    /// bag.set("seats", "0", Ttl::Forever).await?;
    /// let booked = bag.try_merge("seats", |entry| match entry {
    ///     Some(seats) if seats.value() != "0" => Ok((Change::write("0", Ttl::Keep), ())),
    ///     _ => Err(Box::<dyn std::error::Error>::from("sold out")),
    /// });
    /// assert_eq!(booked.await.unwrap_err().to_string(), "sold out");
    /// # Ok(()) }
    /// ```
    pub async fn try_merge<T, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        mut decide: impl FnMut(Option<&Entry>) -> Result<(Change, T), E>,
    ) -> Result<T, E> {
        let address = self.address(key.as_ref())?;
        self.merge_at(address, move |entry| {
            let (change, answer) = decide(entry)?;
            if let Change::Write(value, _) = &change {
                self.check_value(value)?;
            }
            Ok((change, answer))
        })
        .await
    }

    pub(crate) async fn merge_at<T, E: From<Error>>(
        &self,
        address: Address<'_>,
        mut decide: impl FnMut(Option<&Entry>) -> Result<(Change, T), E>,
    ) -> Result<T, E> {
        let _turn = self.family().merges().enter(address).await;
        let mut conflicts = Conflicts::default();
        loop {
            let store = self.open_store()?;
            let live = store.get(address, &GetOptions::default()).await?;
            let unchanged = unchanged_since(live.as_ref());
            let (change, answer) = decide(live.as_ref())?;
            let committed = match change {
                Change::Write(value, ttl) => {
                    let options = PutOptions::new(self.expiry(ttl)?).with_condition(unchanged);
                    store.put(address, &value, &options).await?.outcome().is_applied()
                }
                Change::Delete if live.is_some() => {
                    let options = DeleteOptions::default().with_condition(unchanged);
                    store.delete(address, &options).await?.outcome().is_applied()
                }
                Change::Delete | Change::Leave => true,
            };
            if committed {
                return Ok(answer);
            }
            conflicts.back_off().await?;
        }
    }

    /// Reads a value, and on a miss stores what `load` gives.
    ///
    /// Among the handles that come from one root, one loader runs at a time for a key, and the
    /// callers that waited read its value. So a loader must not ask for its own key this way. If
    /// another process stored a value meanwhile, that one wins.
    ///
    /// If the value cannot be stored, as in a full or read-only store, the call fails.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use kvbag_core::*;
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let bag = Bag::new(kvbag_memory::MemoryConfig::new().open().await?);
    /// let hour = Duration::from_secs(3600);
    /// bag.get_or_insert_with("page", hour, || async { "rendered" }).await?;
    /// assert_eq!(bag.get_or_insert_with("page", hour, || async { "again" }).await?, "rendered");
    /// # Ok(()) }
    /// ```
    pub async fn get_or_insert_with<V: Into<Bytes>, F: Future<Output = V>>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<Ttl>,
        load: impl FnOnce() -> F,
    ) -> Result<Bytes> {
        self.try_get_or_insert_with(key, ttl, || async { Ok(load().await) }).await
    }

    /// Like [`get_or_insert_with`](Self::get_or_insert_with), with a loader that can fail. A
    /// failure is not stored: the next caller in line runs its own loader.
    pub async fn try_get_or_insert_with<V, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<Ttl>,
        load: impl FnOnce() -> F,
    ) -> Result<Bytes, E>
    where
        V: Into<Bytes>,
        E: From<Error>,
        F: Future<Output = Result<V, E>>,
    {
        let (key, ttl) = (key.as_ref(), ttl.into());
        // A bad TTL should show on a hit too, and not cost a load. Any time will do to tell.
        self.put_options(ttl, Condition::IfAbsent)?.expiry().deadline(None, UNIX_EPOCH)?;
        if let Some(value) = self.get(key).await? {
            return Ok(value);
        }
        let address = self.address(key)?;
        let _turn = self.family().loaders().enter(address).await;
        if let Some(entry) = self.entry(key).await? {
            return Ok(entry.into_value());
        }
        let loaded: Bytes = load().await?.into();
        Ok(match self.add_or_get(key, &loaded, ttl).await? {
            AddOrGet::Added(_) => loaded,
            AddOrGet::Existing(winner) => winner.into_value(),
        })
    }
}
