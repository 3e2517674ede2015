//! The one thread that writes.
//!
//! It takes every request that is waiting, runs their rules in order and commits the effects as one
//! batch. Nothing else changes the database, so a rule's read and write are atomic without locks,
//! whatever becomes of the caller.

use std::{
    sync::{Arc, mpsc::RecvTimeoutError},
    time::{Duration, Instant, SystemTime},
};

use ahash::AHashMap;
use kvbag_core::{Entry, Error, ErrorKind, Result, store::rules::Effect};
use rocksdb::{DB, WriteBatch, WriteOptions};

use crate::{
    RocksDbConfig,
    directory::Directory,
    disk::Disk,
    engine::{Engine, translate},
    indexes::Indexes,
    queue::{Inbox, Message, Request},
    reclaimer::Reclaimer,
    record,
    waste::Ledger,
};

/// How often an idle writer moves the horizon and looks at the disk.
const TICK: Duration = Duration::from_millis(500);

/// The pause between attempts to open a database for writing. Each one holds up reads.
const RESTART_PAUSE: Duration = Duration::from_secs(1);
const RESTART_PAUSE_WHEN_FULL: Duration = Duration::from_secs(30);

const MAX_GROUP_LEN: usize = 1024;

/// A group is committed in parts of about this size: `touch` rewrites values that it never queued.
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Writer {
    engine: Arc<Engine>,
    sync: bool,
    disk: Disk,
    indexes: Indexes,
    reclaimer: Reclaimer,
    /// Why the database could not be opened for writing, and when that was last tried.
    outage: Option<(Error, Instant)>,
    /// Last, so that it is released when everything else has closed.
    _directory: Directory,
}

/// What the rules of some requests have decided.
#[derive(Default)]
struct Staged<'a> {
    /// The last state of each changed key.
    changes: AHashMap<&'a [u8], Option<Entry>>,
    bytes: usize,
    changes_locks: bool,
    ledger: Ledger,
}

/// A batch that RocksDB did not acknowledge.
enum Failure {
    NotApplied(Error),
    Unknown(Error),
}

impl Writer {
    /// Opens the database. A full disk is no failure, as long as it can be read.
    pub(crate) fn open(
        engine: Arc<Engine>,
        directory: Directory,
        config: &RocksDbConfig,
        memtable_bytes: u64,
    ) -> Result<Self> {
        let mut writer = Self {
            disk: Disk::new(directory.path(), memtable_bytes),
            indexes: Indexes::new(config.memory),
            reclaimer: Reclaimer::start(&engine, config.reclaim_interval, memtable_bytes)?,
            engine,
            sync: config.sync,
            outage: None,
            _directory: directory,
        };
        writer.restart();
        match &writer.outage {
            Some((error, _)) if error.kind() != ErrorKind::Full => Err(error.clone()),
            _ => writer.engine.with_db(|_| Ok(())).map(|()| writer),
        }
    }

    /// Serves requests until it is told to stop, then syncs the log and closes the database.
    pub(crate) fn run(mut self, inbox: Inbox) -> Result<()> {
        let mut group = Vec::new();
        let mut stopping = false;
        while !stopping {
            let mut next = match inbox.messages.recv_timeout(TICK) {
                Ok(message) => Some(message),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => Some(Message::Stop),
            };
            while let Some(message) = next.take() {
                match message {
                    Message::Request(request) => group.push(request),
                    Message::Stop => stopping = true,
                }
                if !stopping && group.len() < MAX_GROUP_LEN {
                    next = inbox.messages.try_recv().ok();
                }
            }
            self.serve(&mut group);
            inbox.space.add_permits(group.iter().map(|request| request.permits as usize).sum());
            group.drain(..).for_each(|request| request.call.reply());
        }
        if self.sync || self.outage.is_some() {
            return Ok(());
        }
        self.engine.with_db(|db| db.flush_wal(true).map_err(translate))
    }

    /// Leaves an answer in every request.
    fn serve(&mut self, mut group: &mut [Request]) {
        self.disk.measure();
        self.reclaimer.set_disk_full(self.disk.is_short());
        let pause = if self.disk.is_full() { RESTART_PAUSE_WHEN_FULL } else { RESTART_PAUSE };
        let is_due = match &self.outage {
            Some((_, tried)) => tried.elapsed() >= pause,
            None => self.reclaimer.needs_restart(),
        };
        if is_due {
            self.restart();
        }
        // Read after the requests have arrived, so it lies within each caller's call.
        let now = self.engine.clock.now();
        self.engine.horizon.set(now);

        while !group.is_empty() {
            let (mut len, mut committed) = self.commit_some(group, now);
            if let Err(Failure::NotApplied(_)) = committed {
                // The engine has restarted, and if the disk was full the deletes now have room.
                (len, committed) = self.commit_some(group, now);
            }
            let (served, rest) = group.split_at_mut(len);
            if let Err(Failure::NotApplied(error) | Failure::Unknown(error)) = committed {
                served.iter_mut().for_each(|request| request.call.refuse(error.clone()));
            }
            group = rest;
        }
    }

    /// Rules on the first requests, as many as fill a batch, and commits them. Returns how many.
    fn commit_some(
        &mut self,
        group: &mut [Request],
        now: SystemTime,
    ) -> (usize, Result<(), Failure>) {
        let (engine, group_len) = (Arc::clone(&self.engine), group.len());
        let mut staged =
            Staged { changes: AHashMap::with_capacity(group_len), ..Staged::default() };
        let mut len = 0;
        let written = engine.with_db(|db| {
            for request in group {
                self.stage(db, request, now, &mut staged);
                len += 1;
                if staged.bytes >= MAX_BATCH_BYTES {
                    break;
                }
            }
            Ok(self.write(db, &staged))
        });
        let committed = match written {
            Ok(written) => written.or_else(|error| self.recover(error, &staged)),
            Err(no_database) => return (group_len, Err(Failure::NotApplied(no_database))),
        };
        if committed.is_ok() {
            self.indexes.after_write(&engine, staged.bytes as u64);
            self.reclaimer.record(staged.ledger);
        }
        (len, committed)
    }

    fn stage<'a>(
        &mut self,
        db: &DB,
        request: &'a mut Request,
        now: SystemTime,
        staged: &mut Staged<'a>,
    ) {
        let Request { key, call, in_lock_space, blind, .. } = request;
        let key: &'a [u8] = key;
        // In the lock space even a blind write must know whether it grows the entry.
        let stored = if *blind && !*in_lock_space {
            Ok(None)
        } else {
            staged.changes.get(key).cloned().map_or_else(|| self.engine.stored(db, key), Ok)
        };
        let live = stored.as_ref().map(|entry| entry.as_ref().filter(|entry| entry.is_live(now)));
        let live_len = live.ok().flatten().map(|entry| entry.value().len());
        let change = match call.rule(live.map_err(Error::clone), now) {
            Effect::Leave => return,
            Effect::Write(entry) => Some(entry),
            Effect::Remove => None,
        };
        if let Some((error, _)) = &self.outage {
            return call.refuse(error.clone());
        }

        let value_len = change.as_ref().map(|entry| entry.value().len());
        let bytes = key.len() + value_len.unwrap_or(0);
        let uses_headroom = value_len.is_none() || (*in_lock_space && value_len <= live_len);
        if !uses_headroom && let Err(full) = self.disk.admit(bytes as u64) {
            return call.refuse(full);
        }
        match &change {
            Some(entry) => staged.ledger.add_record(entry.deadline(), bytes),
            None => staged.ledger.add_removal(key.len() + live_len.unwrap_or(0)),
        }
        staged.bytes += bytes;
        staged.changes_locks |= *in_lock_space;
        staged.changes.insert(key, change);
    }

    fn write(&self, db: &DB, staged: &Staged<'_>) -> Result<()> {
        if staged.changes.is_empty() {
            return Ok(());
        }
        let mut batch = WriteBatch::with_capacity_bytes(staged.bytes + 64 * staged.changes.len());
        let mut buffer = Vec::new();
        for (key, change) in &staged.changes {
            match change {
                Some(entry) => {
                    record::encode(entry, &mut buffer);
                    batch.put(key, &buffer);
                }
                None => batch.delete(key),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(self.sync || staged.changes_locks);
        db.write_opt(batch, &options).map_err(translate)
    }

    /// After a failed write RocksDB takes no other, and does not say whether the batch reached the
    /// log. A restart settles both.
    fn recover(&mut self, error: Error, staged: &Staged<'_>) -> Result<(), Failure> {
        tracing::warn!(path = ?self.engine.path(), %error, "a write failed, so RocksDB restarts");
        if error.kind() == ErrorKind::Full {
            self.disk.set_full();
        }
        self.restart();
        let applied = self.engine.with_db(|db| {
            for (key, change) in &staged.changes {
                if self.engine.stored(db, key)? != *change {
                    return Ok(false);
                }
            }
            Ok(true)
        });
        match applied {
            Ok(false) => Err(Failure::NotApplied(error)),
            // Recovery has flushed it to a synced table.
            Ok(true) if self.outage.is_none() => Ok(()),
            _ => Err(Failure::Unknown(ErrorKind::Indeterminate.because(error.message()))),
        }
    }

    fn restart(&mut self) {
        self.outage = self.engine.restart().err().map(|error| {
            tracing::error!(path = ?self.engine.path(), %error, "cannot open RocksDB for writing");
            (error, Instant::now())
        });
        self.indexes.after_open(&self.engine);
        self.reclaimer.after_open(&self.engine);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.engine.interrupt_compaction();
        self.reclaimer.stop();
        self.engine.close();
    }
}
