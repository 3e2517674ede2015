//! Operations on many keys. Each key is atomic by itself, and gets a result of its own.

use std::{collections::HashSet, mem};

use bytes::Bytes;

use super::{
    Bag,
    single::{broken_backend, version_of_unconditional},
};
use crate::{
    Entry, Result, Ttl, Version,
    store::{Address, DeleteOptions, GetOptions, MAX_BATCH_LEN, PutOptions, Stamp},
};

impl<S> Bag<S> {
    /// [`get`](Self::get) for any number of keys, with one result each, in order.
    ///
    /// ```
    /// # use kvbag_core::*;
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let bag = Bag::new(kvbag_memory::MemoryConfig::new().open().await?);
    /// bag.set("a", "1", Ttl::Forever).await?;
    /// let values: Vec<_> = bag.get_many(["a", "b"]).await.into_iter().collect::<Result<_>>()?;
    /// assert_eq!(values, [Some("1".into()), None]);
    /// # Ok(()) }
    /// ```
    #[must_use = "each key has a result of its own, which may be an error"]
    pub async fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Vec<Result<Option<Bytes>>> {
        let keys: Vec<_> = keys.into_iter().collect();
        let options = GetOptions::default().with_freshness(self.scope.freshness);
        let mut plan = self.plan_keys(&keys);
        for batch in mem::take(&mut plan.batches) {
            let answers = match self.open_store() {
                Ok(store) => store.get_many(&batch, &options).await,
                Err(error) => vec![Err(error); batch.len()],
            };
            plan.record(batch.len(), answers);
        }
        plan.finish(|entry| Ok(entry.map(Entry::into_value)))
    }

    /// [`set`](Self::set) for any number of keys, with one result each, in order. If a key comes
    /// twice, the later value wins.
    #[must_use = "each key has a result of its own, which may be an error"]
    pub async fn set_many(
        &self,
        items: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        ttl: impl Into<Ttl>,
    ) -> Vec<Result<Version>> {
        let items: Vec<_> = items.into_iter().collect();
        let options = self.expiry(ttl.into()).map(PutOptions::new);
        let mut plan = Plan::new(items.iter().map(|(key, value)| {
            let address = self.address(key.as_ref())?;
            Ok((address, (address, self.check_value(value.as_ref())?)))
        }));
        for batch in mem::take(&mut plan.batches) {
            let answers = match (self.open_store(), options.clone()) {
                (Ok(store), Ok(options)) => store.put_many(&batch, &options).await,
                (Err(error), _) | (_, Err(error)) => vec![Err(error); batch.len()],
            };
            plan.record(batch.len(), answers);
        }
        plan.finish(version_of_unconditional)
    }

    /// [`delete`](Self::delete) for any number of keys, with one result each, in order.
    #[must_use = "each key has a result of its own, which may be an error"]
    pub async fn delete_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Vec<Result<bool>> {
        let keys: Vec<_> = keys.into_iter().collect();
        let mut plan = self.plan_keys(&keys);
        for batch in mem::take(&mut plan.batches) {
            let answers = match self.open_store() {
                Ok(store) => store.delete_many(&batch, &DeleteOptions::default()).await,
                Err(error) => vec![Err(error); batch.len()],
            };
            plan.record(batch.len(), answers);
        }
        plan.finish(|result| Ok(result.was_removed()))
    }

    /// [`touch`](Self::touch) for any number of keys, with one result each, in order.
    #[must_use = "each key has a result of its own, which may be an error"]
    pub async fn touch_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
        ttl: impl Into<Ttl>,
    ) -> Vec<Result<Option<Version>>> {
        let keys: Vec<_> = keys.into_iter().collect();
        let expiry = self.expiry(ttl.into());
        let mut plan = self.plan_keys(&keys);
        for batch in mem::take(&mut plan.batches) {
            let answers = match (self.open_store(), expiry.clone()) {
                (Ok(store), Ok(expiry)) => store.touch_many(&batch, expiry).await,
                (Err(error), _) | (_, Err(error)) => vec![Err(error); batch.len()],
            };
            plan.record(batch.len(), answers);
        }
        plan.finish(|stamp| Ok(stamp.map(Stamp::version)))
    }

    fn plan_keys<'a, T>(&'a self, keys: &'a [impl AsRef<[u8]>]) -> Plan<Address<'a>, T> {
        Plan::new(
            keys.iter().map(|key| self.address(key.as_ref()).map(|address| (address, address))),
        )
    }
}

/// A caller's items, cut into the batches that a store takes: bounded, and with no address twice.
struct Plan<I, T> {
    batches: Vec<Vec<I>>,
    /// For each item, whether it is in a batch or was refused.
    checks: Vec<Result<()>>,
    answers: Vec<Result<T>>,
}

impl<I, T> Plan<I, T> {
    fn new<'a>(items: impl Iterator<Item = Result<(Address<'a>, I)>>) -> Self {
        let mut batches: Vec<Vec<I>> = Vec::new();
        let mut in_last = HashSet::new();
        let mut place = |(address, item): (Address<'a>, I)| match batches.last_mut() {
            Some(last) if last.len() < MAX_BATCH_LEN && in_last.insert(address.name()) => {
                last.push(item);
            }
            _ => {
                in_last.clear();
                in_last.insert(address.name());
                batches.push(vec![item]);
            }
        };
        let checks = items.map(|item| item.map(&mut place)).collect();
        Self { batches, checks, answers: Vec::new() }
    }

    fn record(&mut self, asked: usize, answers: Vec<Result<T>>) {
        if answers.len() == asked {
            self.answers.extend(answers);
        } else {
            self.answers.extend((0..asked).map(|_| Err(miscounted())));
        }
    }

    fn finish<U>(self, convert: impl Fn(T) -> Result<U>) -> Vec<Result<U>> {
        let mut answers = self.answers.into_iter();
        let mut next = || convert(answers.next().ok_or_else(miscounted)??);
        self.checks.into_iter().map(|check| check.and_then(|()| next())).collect()
    }
}

fn miscounted() -> crate::Error {
    broken_backend("a batch with the wrong number of results")
}
