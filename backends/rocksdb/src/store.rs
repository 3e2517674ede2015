mod opening;
mod paging;

use std::{collections::BTreeSet, fmt, sync::Arc, thread, time::SystemTime};

use futures::future::join_all;
use kvbag_core::{
    Entry, KeyValueStore, Result,
    store::{
        Address, Capabilities, Commit, CommitResult, DeleteOptions, DeleteResult, Durability,
        Eviction, Expiry, GetOptions, Interest, MemberRange, Page, PutOptions, PutResult,
        ScanOptions, ScanTarget, Stamp, Subscription, async_trait,
        kit::{self, Answer, Apply, Lane, Write, WriteQueue},
    },
};
use tokio::sync::watch;

use crate::{
    RocksDbConfig, damage::lost_ranges::LostRange, engine::Engine, horizon::Reading,
    readers::Readers, scan::Scan,
};

/// RocksDB takes more, but holds each value in memory whole, several times over.
const MAX_VALUE_LEN: usize = 256 << 20;

/// A durable store in one directory. [`RocksDbConfig`] opens one.
///
/// Dropping it closes the directory, and blocks the thread until that is done.
/// [`close`](KeyValueStore::close) does the same without blocking, and reports a failure.
pub struct RocksDbStore {
    engine: Arc<Engine>,
    queue: WriteQueue,
    readers: Readers,
    config: RocksDbConfig,
    /// What a salvage gave up, a sentence each.
    losses: Vec<String>,
    /// Changes whenever an attempt to take damage out has ended.
    repairs: watch::Receiver<()>,
    writer: Option<thread::JoinHandle<()>>,
    /// How the writer ended, once it has.
    ending: watch::Receiver<Option<Result<()>>>,
}

impl Apply for RocksDbStore {
    fn apply(
        &self,
        address: Address<'_>,
        write: Write<'_>,
    ) -> impl Future<Output = Result<Answer>> + Send {
        self.queue.apply(address, write)
    }
}

#[async_trait]
impl KeyValueStore for RocksDbStore {
    fn capabilities(&self) -> Capabilities {
        let durability = if self.config.sync { Durability::Synced } else { Durability::Buffered };
        Capabilities::default()
            .with_eviction(Eviction::Never)
            .with_durability(durability)
            .with_exclusive(true)
            .with_locks(true)
            .with_groups(true)
            .with_max_value_len(MAX_VALUE_LEN)
    }

    async fn get(&self, address: Address<'_>, _: &GetOptions) -> Result<Option<Entry>> {
        let key = address.encode();
        let reading = match self.engine.read_from_memory(&key) {
            Some(reading) => reading?,
            None => Box::pin(self.readers.get(Lane::at(address), key)).await?,
        };
        match reading {
            Reading::Final(entry) => Ok(entry),
            // Boxed, so that the usual read does not carry this future's size.
            Reading::Unsettled => Box::pin(self.queue.get(address)).await,
        }
    }

    kit::ruled_writes!();

    async fn commit(&self, commit: &Commit<'_>) -> Result<CommitResult> {
        self.queue.commit(commit).await
    }

    async fn scan(&self, target: ScanTarget<'_>, options: &ScanOptions) -> Result<Page> {
        self.next_page(&Scan::Whole(target, options)).await
    }

    async fn scan_range(&self, range: &MemberRange<'_>) -> Result<Page> {
        self.next_page(&Scan::Range(range)).await
    }

    async fn subscribe(&self, interest: Interest<'_>) -> Result<Subscription> {
        Ok(self.engine.hub.subscribe(interest))
    }

    // A batch is queued whole, so that it shares one sync.
    async fn put_many(
        &self,
        items: &[(Address<'_>, &[u8])],
        options: &PutOptions,
    ) -> Vec<Result<PutResult>> {
        join_all(items.iter().map(|&(address, value)| self.put(address, value, options))).await
    }

    async fn delete_many(
        &self,
        addresses: &[Address<'_>],
        options: &DeleteOptions,
    ) -> Vec<Result<DeleteResult>> {
        join_all(addresses.iter().map(|&address| self.delete(address, options))).await
    }

    async fn touch_many(
        &self,
        addresses: &[Address<'_>],
        expiry: Expiry,
    ) -> Vec<Result<Option<Stamp>>> {
        join_all(addresses.iter().map(|&address| self.touch(address, expiry))).await
    }

    fn now(&self) -> SystemTime {
        self.config.clock.now()
    }

    async fn sleep_until(&self, time: SystemTime) {
        self.config.clock.sleep_until(time).await;
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let mut warnings = self.losses.clone();
        if !self.config.sync {
            warnings
                .push("With sync=false, a crash of the machine may lose the latest writes.".into());
        }
        if self.config.salvage && self.losses.is_empty() {
            warnings.push("With salvage=true, a damaged store opens with writes missing.".into());
        }
        let lost = self.engine.lost.all();
        let tables: BTreeSet<_> = lost.iter().map(LostRange::table_name).collect();
        warnings.extend(tables.iter().map(|table| {
            format!("Keys were lost with a damaged part of {table}, and they read as corrupt.")
        }));
        Ok(warnings)
    }

    async fn close(&self) -> Result<()> {
        self.queue.stop();
        let mut ending = self.ending.clone();
        // The channel closes without a result only if the user's clock panicked in the writer.
        let ended = ending.wait_for(Option::is_some).await;
        ended.ok().and_then(|ended| ended.clone()).unwrap_or(Ok(()))
    }
}

impl Drop for RocksDbStore {
    fn drop(&mut self) {
        self.queue.stop();
        if let Some(writer) = self.writer.take() {
            // A panic there has been printed, and has closed the directory on its way out.
            let _ = writer.join();
        }
    }
}

impl fmt::Debug for RocksDbStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RocksDbStore").field("config", &self.config).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
