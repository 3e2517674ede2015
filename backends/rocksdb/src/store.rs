use std::{fmt, sync::Arc, thread, time::SystemTime};

use bytes::Bytes;
use kvbag_core::{
    Condition, Entry, ErrorKind, KeyValueStore, Outcome, Result,
    store::{
        Address, Capabilities, Counter, DeleteOptions, DeleteResult, Durability, Eviction, Expiry,
        GetOptions, IncrementOptions, Lease, LeaseOptions, Owner, Page, PutOptions, PutResult,
        ROOT_NAMESPACE, ScanOptions, ScanTarget, Space, Stamp, async_trait,
        rules::{self, Effect},
    },
};
use tokio::sync::watch;

use crate::{
    RocksDbConfig,
    directory::{Directory, unusable},
    engine::Engine,
    horizon::Reading,
    queue::{self, Found, Needs, Queue, Receipt, Rule},
    scan::Scan,
    tuning,
    writer::Writer,
};

/// RocksDB takes more, but holds each value in memory whole, several times over.
const MAX_VALUE_LEN: usize = 256 << 20;

/// The bytes of writes that may wait for the writer.
const QUEUE_BYTES: u32 = 4 << 20;

/// A durable store in one directory. [`RocksDbConfig`] opens one.
///
/// Dropping it closes the directory, and blocks the thread until that is done.
/// [`close`](KeyValueStore::close) does the same without blocking, and reports a failure.
pub struct RocksDbStore {
    engine: Arc<Engine>,
    queue: Queue,
    config: RocksDbConfig,
    writer: Option<thread::JoinHandle<()>>,
    /// How the writer ended, once it has.
    ending: watch::Receiver<Option<Result<()>>>,
}

impl RocksDbStore {
    pub(crate) fn open(config: RocksDbConfig) -> Result<Self> {
        let directory = Directory::claim(&config.path)?;
        let path = directory.path();
        let disk_bytes = fs4::total_space(path).map_err(|error| unusable(path, &error))?;
        let memtable_bytes = tuning::memtable_bytes(config.memory, disk_bytes);
        let engine = Arc::new(Engine::new(path, &config, memtable_bytes));
        let writer = Writer::open(Arc::clone(&engine), directory, &config, memtable_bytes)?;

        let (queue, inbox) = queue::queue(QUEUE_BYTES);
        let (ended, ending) = watch::channel(None);
        let run = move || drop(ended.send_replace(Some(writer.run(inbox))));
        let writer =
            thread::Builder::new().name("kvbag-writer".into()).spawn(run).map_err(|e| {
                ErrorKind::Unavailable.because(format!("cannot start the store's thread: {e}"))
            })?;
        Ok(Self { engine, queue, config, writer: Some(writer), ending })
    }

    async fn apply<T: Send + 'static>(
        &self,
        address: Address<'_>,
        rule: impl Rule<T>,
    ) -> Result<T> {
        self.queue.submit(address, Needs::default(), || rule).await.answer().await
    }

    async fn submit_put(
        &self,
        address: Address<'_>,
        value: &[u8],
        options: PutOptions,
    ) -> Receipt<PutResult> {
        let needs = Needs { blind: options.is_blind(), value_len: value.len() };
        let rule = || {
            let value = Bytes::copy_from_slice(value);
            move |found: Found<'_>, now| {
                let live = if needs.blind { None } else { found? };
                rules::put(live, now, value.clone(), &options)
            }
        };
        self.queue.submit(address, needs, rule).await
    }

    async fn submit_delete(
        &self,
        address: Address<'_>,
        options: DeleteOptions,
    ) -> Receipt<DeleteResult> {
        let unconditional = options.condition() == Condition::Always;
        let rule = move |found: Found<'_>, _| match found {
            Err(error) if unconditional && error.kind() == ErrorKind::Corrupt => {
                Ok((Effect::Remove, DeleteResult::removed()))
            }
            _ => rules::delete(found?, &options),
        };
        self.queue.submit(address, Needs::default(), || rule).await
    }

    async fn submit_touch(&self, address: Address<'_>, expiry: Expiry) -> Receipt<Option<Stamp>> {
        let rule = move |found: Found<'_>, now| rules::touch(found?, now, expiry);
        self.queue.submit(address, Needs::default(), || rule).await
    }

    /// Waits for the writes under way, and gives a time up to which expiry is final.
    async fn settle(&self) -> Result<SystemTime> {
        let anywhere = Address::new(ROOT_NAMESPACE, Space::Keys, b"-")?;
        let rule = |_: Found<'_>, now| Ok((Effect::Leave, now));
        let needs = Needs { blind: true, value_len: 0 };
        self.queue.submit(anywhere, needs, || rule).await.answer().await
    }
}

/// Runs work that may wait for the disk.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.map_err(|error| ErrorKind::Unavailable.because(format!("RocksDB call: {error}")))?
}

async fn answers<T>(receipts: Vec<Receipt<T>>) -> Vec<Result<T>> {
    let mut answers = Vec::with_capacity(receipts.len());
    for receipt in receipts {
        answers.push(receipt.answer().await);
    }
    answers
}

#[async_trait]
impl KeyValueStore for RocksDbStore {
    fn capabilities(&self) -> Capabilities {
        let durability = if self.config.sync { Durability::Synced } else { Durability::Buffered };
        Capabilities::default()
            .with_eviction(Eviction::Never)
            .with_durability(durability)
            .with_locks(true)
            .with_groups(true)
            .with_max_value_len(MAX_VALUE_LEN)
    }

    async fn get(&self, address: Address<'_>, _: &GetOptions) -> Result<Option<Entry>> {
        let key = address.encode();
        let reading = match self.engine.read_from_memory(&key) {
            Some(reading) => reading?,
            None => {
                let engine = Arc::clone(&self.engine);
                blocking(move || engine.read(&key)).await?
            }
        };
        match reading {
            Reading::Final(entry) => Ok(entry),
            // Boxed, so that the usual read does not carry this future's size.
            Reading::Unsettled => {
                let rule = |found: Found<'_>, _| Ok((Effect::Leave, found?.cloned()));
                Box::pin(self.apply(address, rule)).await
            }
        }
    }

    async fn put(
        &self,
        address: Address<'_>,
        value: &[u8],
        options: &PutOptions,
    ) -> Result<PutResult> {
        self.submit_put(address, value, *options).await.answer().await
    }

    async fn delete(&self, address: Address<'_>, options: &DeleteOptions) -> Result<DeleteResult> {
        self.submit_delete(address, *options).await.answer().await
    }

    async fn scan(&self, target: ScanTarget<'_>, options: &ScanOptions) -> Result<Page> {
        let scan = Scan::new(target, options)?;
        let (mut now, mut horizon) = (self.now(), self.engine.horizon.get());
        // At most twice: nothing is unsettled when the two times are one.
        loop {
            let (engine, scan) = (Arc::clone(&self.engine), scan.clone());
            match blocking(move || engine.with_db(|db| scan.page(db, now, horizon))).await? {
                Reading::Final(page) => return Ok(page),
                Reading::Unsettled => horizon = self.settle().await?,
            }
            now = horizon;
        }
    }

    async fn touch(&self, address: Address<'_>, expiry: Expiry) -> Result<Option<Stamp>> {
        self.submit_touch(address, expiry).await.answer().await
    }

    async fn increment(&self, address: Address<'_>, options: &IncrementOptions) -> Result<Counter> {
        let options = *options;
        self.apply(address, move |found: Found<'_>, now| rules::increment(found?, now, &options))
            .await
    }

    async fn take(&self, address: Address<'_>) -> Result<Option<Entry>> {
        self.apply(address, |found: Found<'_>, _| rules::take(found?)).await
    }

    async fn put_many(
        &self,
        items: &[(Address<'_>, &[u8])],
        options: &PutOptions,
    ) -> Vec<Result<PutResult>> {
        let mut receipts = Vec::with_capacity(items.len());
        for &(address, value) in items {
            receipts.push(self.submit_put(address, value, *options).await);
        }
        answers(receipts).await
    }

    async fn delete_many(
        &self,
        addresses: &[Address<'_>],
        options: &DeleteOptions,
    ) -> Vec<Result<DeleteResult>> {
        let mut receipts = Vec::with_capacity(addresses.len());
        for &address in addresses {
            receipts.push(self.submit_delete(address, *options).await);
        }
        answers(receipts).await
    }

    async fn touch_many(
        &self,
        addresses: &[Address<'_>],
        expiry: Expiry,
    ) -> Vec<Result<Option<Stamp>>> {
        let mut receipts = Vec::with_capacity(addresses.len());
        for &address in addresses {
            receipts.push(self.submit_touch(address, expiry).await);
        }
        answers(receipts).await
    }

    async fn acquire(
        &self,
        address: Address<'_>,
        options: &LeaseOptions,
    ) -> Result<Outcome<Lease>> {
        let options = *options;
        self.apply(address, move |found: Found<'_>, now| rules::acquire(found?, now, &options))
            .await
    }

    async fn renew(&self, address: Address<'_>, options: &LeaseOptions) -> Result<Outcome<Lease>> {
        let options = *options;
        self.apply(address, move |found: Found<'_>, now| rules::renew(found?, now, &options)).await
    }

    async fn release(&self, address: Address<'_>, owner: Owner) -> Result<Outcome<()>> {
        self.apply(address, move |found: Found<'_>, now| rules::release(found?, now, owner)).await
    }

    fn now(&self) -> SystemTime {
        self.config.clock.now()
    }

    async fn sleep_until(&self, time: SystemTime) {
        self.config.clock.sleep_until(time).await;
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let unsynced = "With sync=false, a crash of the machine may lose the latest writes.";
        Ok((!self.config.sync).then(|| unsynced.to_owned()).into_iter().collect())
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
