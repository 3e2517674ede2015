//! The kvbag backend for [RocksDB](https://rocksdb.org): durable, in one directory, for one
//! process at a time.
//!
//! Most programs turn on the `rocksdb` feature of `kvbag` and open `rocksdb://./data`. The typed
//! way to do the same is [`RocksDbConfig`]:
//!
//! ```
//! use kvbag_core::{KeyValueStore, store::Durability};
//! use kvbag_rocksdb::RocksDbConfig;
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! let store = RocksDbConfig::new(directory.path()).with_memory(256 << 20).open().await?;
//! assert_eq!(store.capabilities().durability(), Durability::Synced);
//! store.close().await?;
//! # Ok(()) }
//! ```
//!
//! Reads that RocksDB can answer from memory run on the calling task, and others on a blocking
//! thread. All writes go to one thread, which commits those that are waiting with one sync.

mod config;
mod directory;
mod disk;
mod engine;
mod horizon;
mod queue;
mod reclaimer;
mod record;
mod scan;
mod store;
mod tuning;
mod writer;

pub use config::RocksDbConfig;
pub use store::RocksDbStore;
