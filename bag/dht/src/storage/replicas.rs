//! What the provider needs to keep the copies of an item alike.

use std::{
    ops::Bound,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use kvbag_core::{Result, store::Eviction};

use super::{Items, StorageConfig, StorageManager, index::Slot, listing::READ_AHEAD};
use crate::{Item, ItemName, Resource, item::Revision};

/// Copies are timed from when they arrive, so those of one put differ by up to about this much.
const TRANSIT: Duration = Duration::from_secs(2);

/// What became of a copy that was sent here.
pub(crate) enum Accepted {
    Held,
    /// This later revision is held in its place.
    Superseded(Revision),
}

impl StorageManager {
    pub(crate) fn config(&self) -> &StorageConfig {
        &self.shelf.config
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.shelf.bag.now()
    }

    /// Stores a copy, unless a later revision is here.
    pub(crate) async fn accept(
        &self,
        name: &ItemName,
        revision: Revision,
        value: Bytes,
        lifetime: Duration,
    ) -> Result<Accepted> {
        self.shelf.config.check_value(&value)?;
        self.shelf.config.check_lifetime(lifetime)?;
        let mut turn = self.shelf.turn(name).await;
        let now = self.now();
        let (revision, expires_at) = (revision.believed(now), now + lifetime);
        match self.held(name).await? {
            Some(held) if held.revision > revision => Ok(Accepted::Superseded(held.revision)),
            Some(held) if held.revision == revision && held.expires_at() >= expires_at => {
                Ok(Accepted::Held)
            }
            _ => {
                let item = Item { name: name.clone(), value, expires_at, revision };
                self.shelf.write(&mut turn, &item).await.map(|_| Accepted::Held)
            }
        }
    }

    /// Whether such a copy would be new here, or tell of a put or renewal that this node missed.
    pub(crate) async fn lacks(
        &self,
        name: &ItemName,
        revision: Revision,
        lifetime: Duration,
    ) -> Result<bool> {
        let _turn = self.shelf.turn(name).await;
        let now = self.now();
        let offered = (revision.believed(now), now + lifetime.min(self.shelf.config.max_lifetime));
        let held = self.held(name).await?;
        Ok(held.is_none_or(|held| (held.revision, held.expires_at() + TRANSIT) < offered))
    }

    /// Removes an item that others have taken over, unless it has changed since.
    pub(crate) async fn surrender(&self, name: &ItemName, revision: Revision) -> Result<()> {
        let mut turn = self.shelf.turn(name).await;
        if self.held(name).await?.is_none_or(|held| held.revision == revision) {
            self.shelf.delete(&mut turn, name).await?;
        }
        Ok(())
    }

    /// Up to `limit` of the names from `start` on, with their revisions and expiries.
    pub(crate) fn inventory(
        &self,
        start: Bound<ItemName>,
        limit: usize,
    ) -> Vec<(ItemName, Revision, SystemTime)> {
        let index = self.shelf.index();
        let slots = index.slots_from(start).take(limit);
        slots.map(|(name, slot)| (name.clone(), slot.revision, slot.expires_at())).collect()
    }

    /// The instances `first..=last` of a resource, at the cost of those that are read.
    pub(crate) fn retrieve_span(&self, resource: &Resource, first: u64, last: u64) -> Items {
        if (first, last) == (0, u64::MAX) {
            return self.retrieve(resource);
        }
        let (mut start, end) = (Bound::Included(resource.instance(first)), resource.instance(last));
        let shelf = Arc::clone(&self.shelf);
        let reads = std::iter::from_fn(move || {
            let name = shelf.index().slots_from(start.clone()).next()?.0.clone();
            start = Bound::Excluded(name.clone());
            let shelf = Arc::clone(&shelf);
            (name <= end).then_some(async move { shelf.read(&name).await })
        });
        let is_open = stream::iter(self.shelf.expect_open().err().map(Err));
        Items::until_failure(
            is_open.chain(stream::iter(reads).buffered(READ_AHEAD).try_filter_map(future::ok)),
        )
    }

    /// What the store holds under a name: from the index where that is sure to be exact. The
    /// caller has the name's turn, so no write has widened the slot.
    async fn held(&self, name: &ItemName) -> Result<Option<Slot>> {
        let (slot, is_in_doubt) = {
            let index = self.shelf.index();
            (index.slot(name), index.doubts.contains_key(name))
        };
        let may_be_evicted = self.shelf.bag.capabilities().eviction() != Eviction::Never;
        if slot.is_some() && (is_in_doubt || may_be_evicted) {
            return Ok(self.shelf.read_if_readable(name).await?.as_ref().map(Slot::of));
        }
        Ok(slot)
    }
}
