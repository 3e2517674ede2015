//! What a backend or a layer implements: [`KeyValueStore`] and the types in its signatures.

mod address;
mod capabilities;
mod expiry;
mod key_value_store;
mod lease;
mod options;
pub(crate) mod provided;
mod results;
pub mod rules;
mod scan;
mod url;

pub use address::{Address, ROOT_NAMESPACE, Space};
pub use async_trait::async_trait;
pub use capabilities::{Capabilities, Durability, Eviction, Usage};
pub use expiry::{Deadline, Expiry, Lifetime, Stamp};
pub use key_value_store::{IntoStore, KeyValueStore, MAX_BATCH_LEN};
pub use lease::{FencingToken, Lease, LeaseOptions, Owner};
pub use options::{DeleteOptions, Freshness, GetOptions, IncrementOptions, PutOptions};
pub use provided::pages;
pub use results::{Counter, DeleteResult, PutResult};
pub use scan::{Cursor, Listed, Page, ScanOptions, ScanTarget};
pub use url::{Endpoint, Password, Servers, StoreUrl, UrlOptions};
