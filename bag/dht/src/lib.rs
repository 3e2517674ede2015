//! A DHT's storage manager, on any kvbag store.

mod item;
mod name;
mod storage;

pub use item::Item;
pub use name::{InstanceId, ItemName, MAX_NAMESPACE_LEN, MAX_RESOURCE_ID_LEN, Resource};
pub use storage::{Items, Lagged, NewData, StorageConfig, StorageManager, StorageUsage, Stored};
