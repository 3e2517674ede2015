//! The thread that takes expired and deleted data off the disk.
//!
//! The compaction filter drops expired records, but RocksDB compacts only when writes push it to.
//! This thread compacts the store when enough of it is waste to pay for rewriting the rest.

use std::{
    mem,
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use kvbag_core::{ErrorKind, Result, store::Deadline};
use parking_lot::Mutex;
use rocksdb::{DB, ReadOptions};

use crate::{
    engine::{Engine, closed, property, translate},
    record::Record,
    tuning::BLOB_AGE_CUTOFF,
};

const POLL: Duration = Duration::from_millis(500);

/// A pass is followed by a rest this many times as long, which bounds its share of the disk.
const REST_FACTOR: u32 = 20;

/// A compaction is worth its cost when one byte in this many is waste.
const WASTE_DIVISOR: u64 = 4;

/// On a full disk, this much waste is.
const MIN_WASTE_WHEN_FULL: u64 = 1 << 20;

/// How long an expired record may stay because there is too little other waste.
const MAX_STAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A survey takes a new iterator after this many bytes, so that it pins no file for long.
const SURVEY_STEP_BYTES: usize = 4 << 20;

/// What is known, without reading the store, of the waste that it may hold.
#[derive(Clone, Copy)]
pub(crate) struct Ledger {
    next_expiry: Deadline,
    /// At least the bytes of the records that have a deadline.
    expiring_bytes: u64,
    removed_bytes: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { next_expiry: Deadline::NEVER, expiring_bytes: 0, removed_bytes: 0 }
    }
}

impl Ledger {
    const UNKNOWN: Self =
        Self { next_expiry: Deadline::PAST, expiring_bytes: u64::MAX, removed_bytes: 0 };

    pub(crate) fn add_record(&mut self, deadline: Deadline, bytes: usize) {
        if deadline != Deadline::NEVER {
            self.add(Self {
                next_expiry: deadline,
                expiring_bytes: bytes as u64,
                removed_bytes: 0,
            });
        }
    }

    pub(crate) fn add_removal(&mut self, bytes: usize) {
        self.add(Self { removed_bytes: bytes as u64, ..Self::default() });
    }

    fn add(&mut self, other: Self) {
        self.next_expiry = self.next_expiry.min(other.next_expiry);
        self.expiring_bytes = self.expiring_bytes.saturating_add(other.expiring_bytes);
        self.removed_bytes = self.removed_bytes.saturating_add(other.removed_bytes);
    }
}

/// What the writer tells the thread.
struct Signals {
    ledger: Mutex<Ledger>,
    disk_full: AtomicBool,
    stop: AtomicBool,
}

pub(crate) struct Reclaimer {
    signals: Arc<Signals>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Reclaimer {
    pub(crate) fn start(
        engine: &Arc<Engine>,
        interval: Duration,
        memtable_bytes: u64,
    ) -> Result<Self> {
        let ledger = Mutex::new(Ledger::UNKNOWN);
        let signals = Arc::new(Signals { ledger, disk_full: false.into(), stop: false.into() });
        let worker = Worker {
            engine: Arc::clone(engine),
            signals: Arc::clone(&signals),
            interval,
            memtable_bytes,
            last_pass: engine.horizon.get(),
            oldest_left: Deadline::NEVER,
        };
        let thread = thread::Builder::new().name("kvbag-reclaim".into()).spawn(|| worker.run());
        let thread = thread.map_err(|error| {
            ErrorKind::Unavailable.because(format!("cannot start the store's thread: {error}"))
        })?;
        Ok(Self { signals, thread: Some(thread) })
    }

    pub(crate) fn record(&self, committed: Ledger) {
        self.signals.ledger.lock().add(committed);
    }

    pub(crate) fn set_disk_full(&self, full: bool) {
        self.signals.disk_full.store(full, Ordering::Relaxed);
    }

    /// Blocks until the thread has ended. Interrupt its compaction first.
    pub(crate) fn stop(&mut self) {
        self.signals.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // It calls nothing that panics.
            let _ = thread.join();
        }
    }
}

struct Worker {
    engine: Arc<Engine>,
    signals: Arc<Signals>,
    interval: Duration,
    memtable_bytes: u64,
    last_pass: SystemTime,
    /// The earliest deadline among the expired records that the last survey left in place.
    oldest_left: Deadline,
}

/// What a reading of the whole store found.
#[derive(Default)]
struct Survey {
    live: Ledger,
    expired: Ledger,
    bytes: u64,
}

impl Worker {
    fn run(mut self) {
        let (mut ended, mut took) = (Instant::now(), Duration::ZERO);
        loop {
            thread::park_timeout(POLL);
            if self.signals.stop.load(Ordering::Relaxed) {
                return;
            }
            let (began, now) = (Instant::now(), self.engine.horizon.get());
            let full = self.signals.disk_full.load(Ordering::Relaxed);
            // A clock that was set back must not put the next pass off.
            let too_soon = now.duration_since(self.last_pass).is_ok_and(|ago| ago < self.interval);
            let rested = |factor| ended.elapsed() >= took * factor;
            // On a full disk, writes are refused until a pass has made room.
            let due = if full { rested(1) } else { !too_soon && rested(REST_FACTOR) };
            if !due {
                continue;
            }
            self.last_pass = now;
            if let Err(error) = self.pass(now, full) {
                tracing::debug!(%error, "reclaiming space stopped early");
                self.signals.ledger.lock().add(Ledger::UNKNOWN);
            }
            (ended, took) = (Instant::now(), began.elapsed());
        }
    }

    fn pass(&mut self, now: SystemTime, full: bool) -> Result<()> {
        // A compaction starts with a flush, and one that fails would stop deletes as well.
        let available = fs4::available_space(self.engine.path()).unwrap_or(u64::MAX);
        if available < 2 * self.memtable_bytes {
            return Ok(());
        }
        let worthwhile = |waste: u64, of: u64| {
            waste > of / WASTE_DIVISOR || (full && waste >= MIN_WASTE_WHEN_FULL)
        };
        let overdue = |deadline: Deadline| {
            now.checked_sub(MAX_STAY).is_some_and(|then| deadline.has_passed(then))
        };
        let stored_bytes = self.engine.with_db(stored_bytes)?;
        let known = *self.signals.ledger.lock();
        let mut compact = worthwhile(known.removed_bytes, stored_bytes);

        if overdue(known.next_expiry.min(self.oldest_left))
            || (known.next_expiry.has_passed(now) && worthwhile(known.expiring_bytes, stored_bytes))
        {
            // Reset first: what is written during the survey is then counted at least once.
            let removed_bytes = mem::take(&mut *self.signals.ledger.lock()).removed_bytes;
            let Survey { mut live, expired, bytes } = self.survey(now)?;
            compact |= overdue(expired.next_expiry) || worthwhile(expired.expiring_bytes, bytes);
            self.oldest_left = expired.next_expiry;
            live.add(Ledger { removed_bytes, next_expiry: Deadline::NEVER, ..expired });
            self.signals.ledger.lock().add(live);
        }
        if compact {
            self.signals.ledger.lock().removed_bytes = 0;
            self.engine.with_db(compact_everything)?;
        }
        Ok(())
    }

    fn survey(&self, now: SystemTime) -> Result<Survey> {
        let (mut survey, mut from) = (Survey::default(), Vec::new());
        while !self.signals.stop.load(Ordering::Relaxed) {
            match self.engine.with_db(|db| survey.step(db, &from, now))? {
                ControlFlow::Continue(next) => from = next,
                ControlFlow::Break(()) => return Ok(survey),
            }
        }
        Err(closed())
    }
}

impl Survey {
    /// Counts some records, and gives the key to go on from.
    fn step(&mut self, db: &DB, from: &[u8], now: SystemTime) -> Result<ControlFlow<(), Vec<u8>>> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        let mut records = db.raw_iterator_opt(options);
        records.seek(from);
        let mut read = 0;
        while let Some((key, stored)) = records.item() {
            if read >= SURVEY_STEP_BYTES {
                return Ok(ControlFlow::Continue(key.to_vec()));
            }
            let bytes = key.len() + stored.len();
            let deadline = Record::decode(stored).map_or(Deadline::NEVER, |r| r.stamp.deadline());
            let ledger = if deadline.has_passed(now) { &mut self.expired } else { &mut self.live };
            ledger.add_record(deadline, bytes);
            self.bytes += bytes as u64;
            read += bytes;
            records.next();
        }
        records.status().map(ControlFlow::Break).map_err(translate)
    }
}

fn stored_bytes(db: &DB) -> Result<u64> {
    Ok(property(db, "rocksdb.live-sst-files-size")?
        + property(db, "rocksdb.live-blob-file-size")?
        + property(db, "rocksdb.cur-size-all-mem-tables")?)
}

fn compact_everything(db: &DB) -> Result<()> {
    let compact = || db.compact_range(None::<&[u8]>, None::<&[u8]>);
    let set_cutoff = |share: f64| {
        let cutoff = [("blob_garbage_collection_age_cutoff", &*share.to_string())];
        db.set_options(&cutoff).map_err(translate)
    };
    // This frees the blob files that are all waste, which makes room to rewrite the others.
    compact();
    if property(db, "rocksdb.live-blob-file-garbage-size")? > 0 {
        set_cutoff(1.0)?;
        compact();
        set_cutoff(BLOB_AGE_CUTOFF)?;
    }
    Ok(())
}
