//! The gets that RocksDB's cache could not answer, and the blocking threads that serve them.
//!
//! While the operating system has the data, a read is quicker than waking a thread. So a thread for
//! each core serves one read after another, and answers several at once. When reads prove to wait
//! for the disk, more threads join, and each read is answered as it ends.

use std::{
    collections::VecDeque,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use kvbag_core::Result;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot},
};

use crate::engine::closed;

/// Enough reads at once to keep a solid-state disk busy.
const MAX_THREADS: usize = 32;
/// Further callers wait outside the queue, where one that gives up leaves nothing behind.
const MAX_WAITING: usize = 1024;
const MAX_HELD_ANSWERS: usize = 16;
/// No disk answers sooner.
const QUICK_READ: Duration = Duration::from_micros(60);

type ReadKey<T> = dyn Fn(&[u8]) -> T + Send + Sync;

struct Read<T> {
    key: Vec<u8>,
    caller: oneshot::Sender<T>,
}

pub(crate) struct ReadQueue<T> {
    read_key: Box<ReadKey<T>>,
    runtime: &'static Handle,
    cores: usize,
    waiting: Mutex<VecDeque<Read<T>>>,
    room: Semaphore,
    /// It changes only while `waiting` is locked, so no read is left without a thread.
    threads: AtomicUsize,
    was_last_read_slow: AtomicBool,
}

impl<T: Send + 'static> ReadQueue<T> {
    pub(crate) fn new(runtime: &'static Handle, read_key: Box<ReadKey<T>>) -> Arc<Self> {
        Arc::new(Self {
            read_key,
            runtime,
            cores: thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS),
            waiting: Mutex::default(),
            room: Semaphore::new(MAX_WAITING),
            threads: 0.into(),
            was_last_read_slow: false.into(),
        })
    }

    pub(crate) async fn read(self: &Arc<Self>, key: Vec<u8>) -> Result<T> {
        self.room.acquire().await.map_err(|_| closed())?.forget();
        let (caller, answer) = oneshot::channel();
        self.waiting.lock().push_back(Read { key, caller });
        self.add_thread_if_needed();
        answer.await.map_err(|_| closed())
    }

    fn add_thread_if_needed(self: &Arc<Self>) {
        let most = if self.was_last_read_slow.load(Relaxed) { MAX_THREADS } else { self.cores };
        let waiting = self.waiting.lock();
        if !waiting.is_empty() && self.threads.load(Relaxed) < most {
            self.threads.fetch_add(1, Relaxed);
            drop(waiting);
            let this = Arc::clone(self);
            self.runtime.spawn_blocking(move || this.serve());
        }
    }

    fn serve(self: Arc<Self>) {
        let mut held = Vec::with_capacity(MAX_HELD_ANSWERS);
        while let Some(Read { key, caller }) = self.next() {
            if caller.is_closed() {
                continue;
            }
            let began = Instant::now();
            held.push((caller, (self.read_key)(&key)));
            let was_slow = began.elapsed() > QUICK_READ;
            self.was_last_read_slow.store(was_slow, Relaxed);
            if was_slow {
                self.add_thread_if_needed();
            }
            if was_slow || held.len() == MAX_HELD_ANSWERS {
                answer(&mut held);
            }
        }
        answer(&mut held);
    }

    /// `None` ends the thread.
    fn next(&self) -> Option<Read<T>> {
        let mut waiting = self.waiting.lock();
        let is_spare =
            self.threads.load(Relaxed) > self.cores && !self.was_last_read_slow.load(Relaxed);
        let read = if is_spare { None } else { waiting.pop_front() };
        if read.is_some() {
            self.room.add_permits(1);
        } else {
            self.threads.fetch_sub(1, Relaxed);
        }
        read
    }
}

fn answer<T>(held: &mut Vec<(oneshot::Sender<T>, T)>) {
    for (caller, answer) in held.drain(..) {
        // The caller may have dropped its future.
        let _ = caller.send(answer);
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, executor::block_on, future::try_join_all};
    use kvbag_core::store::runtime;
    use parking_lot::RwLock;

    use super::*;

    #[test]
    fn a_slow_disk_gets_every_thread_and_no_abandoned_read() {
        let (disk, started) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
        let (slow_disk, count) = (Arc::clone(&disk), Arc::clone(&started));
        let read_key = move |key: &[u8]| {
            count.fetch_add(1, Relaxed);
            thread::sleep(2 * QUICK_READ);
            drop(slow_disk.read());
            key[0]
        };
        let queue = ReadQueue::new(runtime::handle().unwrap(), Box::new(read_key));
        block_on(queue.read(vec![0])).unwrap();

        let stalled = disk.write();
        let mut reads: Vec<_> = (0..200).map(|key| Box::pin(queue.read(vec![key]))).collect();
        reads.iter_mut().for_each(|read| assert!(read.now_or_never().is_none()));
        while started.load(Relaxed) < 1 + MAX_THREADS {
            thread::yield_now();
        }
        reads.truncate(100);
        drop(stalled);
        assert_eq!(block_on(try_join_all(reads)).unwrap(), Vec::from_iter(0..100));
        block_on(queue.read(vec![0])).unwrap();
        assert_eq!(started.load(Relaxed), 102);
    }
}
