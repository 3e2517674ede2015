use std::sync::Arc;

use kvbag_core::{Clock, ErrorKind, Result, SystemClock, store::StoreUrl};

use crate::{
    MemoryStore,
    ledger::{SMALLEST_ENTRY, Size},
    table::{Table, WhenFull},
};

const DEFAULT_BYTES: u64 = 256 << 20;

/// Builds a [`MemoryStore`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MemoryConfig {
    when_full: WhenFull,
    cap: Size,
    clock: Arc<dyn Clock>,
}

impl Default for MemoryConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryConfig {
    /// `memory://`: a store of 256 MiB that refuses writes when it is full.
    pub fn new() -> Self {
        let cap = Size { entries: u64::MAX, bytes: DEFAULT_BYTES };
        Self { when_full: WhenFull::Refuse, cap, clock: Arc::new(SystemClock) }
    }

    /// `ring://`: a store of 256 MiB that makes room by evicting the entry inserted first. An
    /// overwrite keeps its place, and expired entries go before any live one.
    pub fn ring() -> Self {
        Self { when_full: WhenFull::EvictOldest, ..Self::new() }
    }

    /// Reads a `memory://` or `ring://` URL, with the options `bytes` and `entries`.
    pub fn from_url(url: &StoreUrl) -> Result<Self> {
        let mut config = match url.scheme() {
            "memory" => Self::new(),
            "ring" => Self::ring(),
            other => {
                return Err(ErrorKind::InvalidConfig
                    .because(format!("expected memory:// or ring://, not {other}://")));
            }
        };
        url.expect_no_location()?;
        let mut options = url.options();
        config.cap.bytes = options.size("bytes")?.unwrap_or(config.cap.bytes);
        config.cap.entries = options.count("entries")?.unwrap_or(config.cap.entries);
        options.finish()?;
        Ok(config)
    }

    /// Caps the bytes of keys, values and bookkeeping (320 for each entry).
    pub fn with_max_bytes(self, bytes: u64) -> Self {
        Self { cap: Size { bytes, ..self.cap }, ..self }
    }

    /// Caps the number of entries: keys, group members, locks and fenced cells.
    pub fn with_max_entries(self, entries: u64) -> Self {
        Self { cap: Size { entries, ..self.cap }, ..self }
    }

    /// Judges deadlines and leases by `clock`.
    pub fn with_clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Opens an empty store.
    pub async fn open(self) -> Result<MemoryStore> {
        if self.cap.entries == 0 {
            return Err(ErrorKind::InvalidConfig.because("the cap on entries must not be zero"));
        }
        if self.cap.bytes < SMALLEST_ENTRY {
            return Err(ErrorKind::InvalidConfig.because(format!(
                "a cap of {} bytes holds nothing: the smallest entry takes {SMALLEST_ENTRY}",
                self.cap.bytes
            )));
        }
        MemoryStore::start(Table::new(self.cap, self.when_full, self.clock))
    }
}
