//! The kvbag backend for [RocksDB](https://rocksdb.org): durable, in one directory, for one
//! process at a time.
//!
//! Most programs turn on the `rocksdb` feature of `kvbag` and open `rocksdb://./data`. The typed
//! way to do the same is [`RocksDbConfig`]:
//!
//! ```
//! use kvbag_core::{Bag, Ttl};
//! use kvbag_rocksdb::RocksDbConfig;
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! let config = RocksDbConfig::new(directory.path()).with_memory(256 << 20);
//! let bag = Bag::new(config.clone().open().await?);
//! bag.set("greeting", "hello", Ttl::Forever).await?;
//! bag.close().await?;
//!
//! let bag = Bag::new(config.open().await?);
//! assert_eq!(bag.get("greeting").await?.unwrap(), "hello");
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
mod indexes;
mod queue;
mod reclaimer;
mod record;
mod scan;
mod store;
mod tuning;
mod waste;
mod writer;

pub use config::RocksDbConfig;
pub use store::RocksDbStore;
