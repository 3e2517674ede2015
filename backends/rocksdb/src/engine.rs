//! The open database, shared by readers, the writer and the reclaimer.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use kvbag_core::{Clock, Entry, Error, ErrorKind, Result};
use parking_lot::RwLock;
use rocksdb::{DB, Options, ReadOptions, ReadTier};

use crate::{
    RocksDbConfig,
    horizon::{Horizon, Reading},
    record::Record,
    tuning,
};

pub(crate) struct Engine {
    /// The database, or why there is none. Only the writer replaces it.
    db: RwLock<Result<DB>>,
    path: PathBuf,
    options: Options,
    from_memory: ReadOptions,
    from_anywhere: ReadOptions,
    pub(crate) horizon: Horizon,
    pub(crate) clock: Arc<dyn Clock>,
}

impl Engine {
    /// Prepares an engine for [`restart`](Self::restart) to open.
    pub(crate) fn new(path: &Path, config: &RocksDbConfig, memtable_bytes: u64) -> Self {
        let horizon = Horizon::default();
        horizon.set(config.clock.now());
        let mut from_memory = ReadOptions::default();
        from_memory.set_read_tier(ReadTier::BlockCache);
        Self {
            db: RwLock::new(Err(closed())),
            path: path.to_owned(),
            options: tuning::options(config, memtable_bytes, horizon.clone()),
            from_memory,
            from_anywhere: ReadOptions::default(),
            horizon,
            clock: Arc::clone(&config.clock),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Blocks while the engine restarts.
    pub(crate) fn with_db<T>(&self, work: impl FnOnce(&DB) -> Result<T>) -> Result<T> {
        work(self.db.read().as_ref().map_err(Error::clone)?)
    }

    /// Reads an entry if that takes no I/O and no waiting.
    pub(crate) fn read_from_memory(&self, key: &[u8]) -> Option<Result<Reading<Option<Entry>>>> {
        let db = self.db.try_read()?;
        let horizon = self.horizon.get();
        let stored = db.as_ref().ok()?.get_pinned_opt(key, &self.from_memory).ok()?;
        Some(self.judge(stored.as_deref(), horizon))
    }

    pub(crate) fn read(&self, key: &[u8]) -> Result<Reading<Option<Entry>>> {
        self.with_db(|db| {
            let horizon = self.horizon.get();
            let stored = db.get_pinned_opt(key, &self.from_anywhere).map_err(translate)?;
            self.judge(stored.as_deref(), horizon)
        })
    }

    fn judge(&self, stored: Option<&[u8]>, horizon: SystemTime) -> Result<Reading<Option<Entry>>> {
        let Some(stored) = stored else { return Ok(Reading::Final(None)) };
        let record = Record::decode(stored)?;
        let deadline = record.stamp.deadline();
        Ok(if !self.clock.has_reached(deadline) {
            Reading::Final(Some(record.to_entry()))
        } else if deadline.has_passed(horizon) {
            Reading::Final(None)
        } else {
            Reading::Unsettled
        })
    }

    /// Reads an entry, expired or not.
    pub(crate) fn stored(&self, db: &DB, key: &[u8]) -> Result<Option<Entry>> {
        let stored = db.get_pinned_opt(key, &self.from_anywhere).map_err(translate)?;
        stored.map(|stored| Record::decode(&stored).map(Record::to_entry)).transpose()
    }

    /// Opens the database anew, which clears a failed write and leaves what reached the log.
    ///
    /// Recovery needs disk space. If it fails, that is the error returned, and the database is
    /// opened for reading if it can be.
    pub(crate) fn restart(&self) -> Result<()> {
        self.interrupt_compaction();
        let mut db = self.db.write();
        *db = Err(closed());
        *db = DB::open(&self.options, &self.path).map_err(translate);
        let Err(error) = db.as_ref().map_err(Error::clone) else { return Ok(()) };
        if let Ok(read_only) = DB::open_for_read_only(&self.options, &self.path, false) {
            *db = Ok(read_only);
        }
        Err(error)
    }

    /// Makes a manual compaction return, and with it the lock that it holds. RocksDB does no
    /// background work from then on, until it is restarted.
    pub(crate) fn interrupt_compaction(&self) {
        if let Ok(db) = &*self.db.read() {
            db.cancel_all_background_work(false);
        }
    }

    pub(crate) fn close(&self) {
        *self.db.write() = Err(closed());
    }
}

pub(crate) fn property(db: &DB, name: &str) -> Result<u64> {
    Ok(db.property_int_value(name).map_err(translate)?.unwrap_or(0))
}

pub(crate) fn closed() -> Error {
    ErrorKind::Closed.because("the RocksDB directory has been closed")
}

/// The error of a call that changed nothing. RocksDB's messages name files, never values.
pub(crate) fn translate(error: rocksdb::Error) -> Error {
    let text = error.as_ref();
    let kind = match error.kind() {
        rocksdb::ErrorKind::Corruption => ErrorKind::Corrupt,
        // The C API gives only the message.
        _ if text.contains("No space left") || text.contains("quota exceeded") => ErrorKind::Full,
        _ => ErrorKind::Unavailable,
    };
    kind.because(format!("RocksDB: {text}"))
}
