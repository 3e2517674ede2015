use std::sync::Arc;

use super::Bag;
use crate::{ErrorKind, KeyValueStore, Result, limits::DEFAULT_MAX_VALUE_LEN};

/// Builds a root [`Bag`] with limits of its own.
#[derive(Debug)]
#[must_use]
pub struct BagBuilder {
    store: Arc<dyn KeyValueStore>,
    max_value_len: usize,
}

impl BagBuilder {
    pub(super) fn new(store: Arc<dyn KeyValueStore>) -> Self {
        Self { max_value_len: default_max_value_len(&*store), store }
    }

    /// Sets the largest value in bytes, up to the backend's own limit.
    pub fn with_max_value_len(self, max_value_len: usize) -> Self {
        Self { max_value_len, ..self }
    }

    /// Makes the root handle.
    pub fn build(self) -> Result<Bag> {
        let (asked, most) = (self.max_value_len, self.store.capabilities().max_value_len());
        if asked > most {
            return Err(ErrorKind::InvalidConfig
                .because(format!("this store takes values of up to {most} bytes, not {asked}")));
        }
        Ok(Bag::root(self.store, asked))
    }
}

pub(super) fn default_max_value_len(store: &dyn KeyValueStore) -> usize {
    store.capabilities().max_value_len().min(DEFAULT_MAX_VALUE_LEN)
}
