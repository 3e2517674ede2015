//! The heart of kvbag: the [`KeyValueStore`] trait that backends implement, and the handle that
//! programs hold.

mod clock;
mod condition;
mod entry;
mod error;
pub mod limits;
mod retry;
pub mod store;
mod ttl;
mod version;

pub use bytes::Bytes;
pub use clock::{Clock, ManualClock, SystemClock};
pub use condition::{Condition, Outcome};
pub use entry::Entry;
pub use error::{Error, ErrorKind, Result};
pub use store::{Counter, FencingToken, KeyValueStore};
pub use ttl::{Policy, Ttl};
pub use version::Version;
