use kvbag_core::{Bag, ErrorKind, Result};
use libp2p::{PeerId, kad::store::MemoryStoreConfig};

use super::{PersistentStore, format};

/// The limits of a [`PersistentStore`]. They mean what those of kad's `MemoryStore` do.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RecordStoreConfig(MemoryStoreConfig);

impl From<MemoryStoreConfig> for RecordStoreConfig {
    fn from(limits: MemoryStoreConfig) -> Self {
        Self(limits)
    }
}

impl RecordStoreConfig {
    /// kad's defaults: 1,024 records of under 65 KiB, and 1,024 keys with 20 providers each.
    pub fn new() -> Self {
        Self::default()
    }

    /// Caps the number of live records.
    pub fn with_max_records(self, max_records: usize) -> Self {
        Self(MemoryStoreConfig { max_records, ..self.0 })
    }

    /// Refuses values of this length or more.
    pub fn with_max_value_bytes(self, max_value_bytes: usize) -> Self {
        Self(MemoryStoreConfig { max_value_bytes, ..self.0 })
    }

    /// Caps the number of keys that have providers, this node or others.
    pub fn with_max_provided_keys(self, max_provided_keys: usize) -> Self {
        Self(MemoryStoreConfig { max_provided_keys, ..self.0 })
    }

    /// Ignores the new providers of a key that has this many live ones.
    pub fn with_max_providers_per_key(self, max_providers_per_key: usize) -> Self {
        Self(MemoryStoreConfig { max_providers_per_key, ..self.0 })
    }

    /// Becomes the only writer of `bag`'s namespace, and reads the records that it holds.
    ///
    /// It waits up to ten seconds for an earlier writer. Records that are over a lowered limit
    /// stay until they expire or are removed.
    pub async fn open(self, bag: Bag, local_id: PeerId) -> Result<PersistentStore> {
        self.check(&bag)?;
        PersistentStore::open(bag, local_id, self.0).await
    }

    /// What the mirror admits, the bag must too: the writer has nobody to hand a refusal to.
    fn check(&self, bag: &Bag) -> Result<()> {
        let needed = self.0.max_value_bytes.saturating_add(format::MAX_OVERHEAD);
        let largest = bag.capabilities().max_value_len();
        let problem = if bag.policy().max_ttl().is_some() {
            "the bag has a maximum TTL, but kad's own records never expire".to_owned()
        } else if needed > largest {
            format!("a record can take {needed} bytes, and this bag holds up to {largest}")
        } else if self.0.max_providers_per_key == 0 {
            "a key must be allowed at least one provider".to_owned()
        } else {
            return Ok(());
        };
        Err(ErrorKind::InvalidConfig.because(problem))
    }
}
