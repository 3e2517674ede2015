//! Connects the discovery cache of kvbag to [`discv5`].
//!
//! [`Discv5Lookup`] feeds a dispenser from a running node, [`to_record`] and [`to_enr`] convert
//! records, and [`read_records`] reads a file of bootstrap nodes.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use kvbag_discovery::{PeerCacheConfig, DispenserConfig};
//! use kvbag_discv5::{
//!     Discv5Lookup,
//!     discv5::{ConfigBuilder, Discv5, Enr, ListenConfig},
//!     enr::CombinedKey,
//! };
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let key = CombinedKey::generate_secp256k1();
//! let enr = Enr::empty(&key)?;
//! // `ListenConfig::default()` would listen on every interface.
//! let listen = ListenConfig::from_ip([127, 0, 0, 1].into(), 9000);
//! let config = ConfigBuilder::new(listen).query_timeout(Discv5Lookup::QUERY_TIMEOUT).build();
//! let mut node = Discv5::new(enr.clone(), key, config)?;
//! node.start().await.map_err(|error| error.to_string())?;
//!
//! let bag = kvbag::open("memory://").await?.namespace("discovery")?;
//! let cache = PeerCacheConfig::new("devnet", kvbag_discv5::node_id(&enr))
//!     .with_bootstrap(kvbag_discv5::read_records("bootnodes.enr")?)
//!     .open(bag)
//!     .await?;
//! let dispenser = DispenserConfig::new().start(&cache, Discv5Lookup::new(Arc::new(node)))?;
//!
//! let candidate = dispenser.next().await?;
//! println!("dial {:?}", kvbag_discv5::to_enr(candidate.record())?.tcp4_socket());
//! # Ok(()) }
//! ```

mod list;
mod lookup;
mod record;

pub use discv5;
pub use enr;
pub use list::{parse_records, read_records};
pub use lookup::Discv5Lookup;
pub use record::{node_id, to_enr, to_record};
