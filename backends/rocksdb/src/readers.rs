//! The blocking threads on which reads wait for the disk.

use std::{sync::Arc, time::SystemTime};

use kvbag_core::{
    Entry, ErrorKind, Result,
    store::{kit::Lane, runtime},
};
use tokio::{
    runtime::RuntimeFlavor,
    sync::{Semaphore, oneshot},
};

use crate::{
    engine::{Engine, closed},
    horizon::Reading,
    read_queue::ReadQueue,
};

pub(crate) const MAX_SCANS: usize = 8;
const MAX_URGENT_READS: usize = 8;

/// Bounds the threads of one store. Each kind of read has its own, and cannot hold up another.
pub(crate) struct Readers {
    engine: Arc<Engine>,
    gets: Arc<ReadQueue<Result<Found>>>,
    scans: Arc<Semaphore>,
    urgent: Arc<Semaphore>,
}

type Found = Reading<Option<Entry>>;

impl Readers {
    pub(crate) fn new(engine: &Arc<Engine>) -> Result<Self> {
        let (threads, reader) = (|count| Arc::new(Semaphore::new(count)), Arc::clone(engine));
        Ok(Self {
            engine: Arc::clone(engine),
            gets: ReadQueue::new(runtime::handle()?, Box::new(move |key| reader.read(key))),
            scans: threads(MAX_SCANS),
            urgent: threads(MAX_URGENT_READS),
        })
    }

    pub(crate) async fn get(&self, lane: Lane, key: Vec<u8>) -> Result<Found> {
        // A paused clock waits only for the blocking work that its own runtime has started.
        let flavor = runtime::handle_for(SystemTime::now)?.runtime_flavor();
        if lane == Lane::Ordinary && flavor == RuntimeFlavor::MultiThread {
            return self.gets.read(key).await?;
        }
        let engine = Arc::clone(&self.engine);
        in_turn(&self.urgent, move || engine.read(&key)).await
    }

    pub(crate) async fn scan<T: Send + 'static>(
        &self,
        lane: Lane,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        in_turn(if lane == Lane::Ordinary { &self.scans } else { &self.urgent }, read).await
    }
}

async fn in_turn<T: Send + 'static>(
    threads: &Arc<Semaphore>,
    read: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = Arc::clone(threads).acquire_owned().await.map_err(|_| closed())?;
    // The thread holds the turn, since it goes on if the caller gives up.
    blocking(move || {
        let _turn = turn;
        read()
    })
    .await
}

/// Runs work that may wait for the disk, unless the caller has gone by the time it can start.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (caller, answer) = oneshot::channel();
    // Under Tokio's paused clock this is the test's runtime, whose time then waits for the work.
    runtime::handle_for(SystemTime::now)?.spawn_blocking(move || {
        if !caller.is_closed() {
            let _ = caller.send(work());
        }
    });
    answer
        .await
        .map_err(|_| ErrorKind::Unavailable.because("the call to RocksDB did not finish"))?
}
