//! The kvbag backend for [moka](https://docs.rs/moka): a cache in this process that keeps what is
//! used.
//!
//! Most programs turn on the `moka` feature of `kvbag` and open `moka://?bytes=64MiB`. The typed
//! way to do the same is [`MokaConfig`]:
//!
//! ```
//! use kvbag_core::{Bag, Ttl};
//! use kvbag_moka::{EvictionPolicy, MokaConfig};
//!
//! # #[tokio::main] async fn main() -> kvbag_core::Result<()> {
//! let config = MokaConfig::new().with_max_bytes(16 << 20).with_eviction_policy(EvictionPolicy::TinyLfu);
//! let bag = Bag::new(config.open().await?);
//! bag.set("greeting", "hello", Ttl::Forever).await?;
//! assert_eq!(bag.get("greeting").await?.unwrap(), "hello");
//! # bag.close().await }
//! ```
//!
//! Any key or group member may be evicted before its deadline. Locks and fenced cells never are.

mod cache;
mod config;
mod index;
mod lock_space;
mod scan;
mod store;
mod sweeper;
mod weight;

pub use config::{EvictionPolicy, MokaConfig};
pub use store::MokaStore;
