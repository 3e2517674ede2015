use std::{fmt, sync::Arc, time::Duration};

use discv5::{Discv5, Enr};
use kvbag_discovery::{Cache, Lookup, LookupError, LookupRequest, NodeRecord};
use parking_lot::Mutex;

use crate::{to_enr, to_record};

/// A Kademlia bucket. discv5 starts a query from only as many nodes as it is asked to find, so a
/// narrower one would end at a few dead entries.
const WIDTH: usize = 16;

/// Lookups on a started discv5 node, which the program may go on using.
///
/// Whenever the node has no live peer, its routing table is filled from the cache's seeds. Nodes
/// that the cache has banned for misbehaviour are taken out of the table before each lookup, and
/// out of its results. discv5's own ban list, which the whole process shares, is never touched.
pub struct Discv5Lookup {
    node: Arc<Discv5>,
    filter: Arc<dyn Fn(&Enr) -> bool + Send + Sync>,
    /// What the last seeding added to the routing table.
    seeded: Mutex<Vec<enr::NodeId>>,
}

impl Discv5Lookup {
    /// A value for discv5's `query_timeout` that is under a dispenser's default lookup timeout.
    ///
    /// A query that discv5 ends gives what it has found. One that the dispenser gives up on gives
    /// nothing, and discv5 cannot cancel it.
    pub const QUERY_TIMEOUT: Duration = Duration::from_secs(20);

    /// Finds every kind of node.
    pub fn new(node: Arc<Discv5>) -> Self {
        Self { node, filter: Arc::new(|_| true), seeded: Mutex::default() }
    }

    /// Finds only nodes that `filter` accepts, such as those on one fork. Others still route.
    ///
    /// discv5 calls it with the routing table locked, so it must not use the node.
    #[must_use]
    pub fn with_filter(self, filter: impl Fn(&Enr) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Arc::new(filter), ..self }
    }

    fn drop_misbehaving(&self, cache: &Cache) {
        for enr in self.node.table_entries_enr() {
            if to_record(&enr).is_ok_and(|record| cache.has_misbehaved(&record)) {
                self.node.remove_node(&enr.node_id());
            }
        }
    }

    fn seed(&self, cache: &Cache) {
        let mut seeded = self.seeded.lock();
        // discv5 keeps entries that never answered, and they would leave no room for others.
        for silent in seeded.drain(..) {
            self.node.remove_node(&silent);
        }
        for record in cache.seeds(WIDTH) {
            match self.add(&record) {
                Ok(added) => seeded.extend(added),
                Err(error) => tracing::debug!(node = %record.id(), %error, "a seed was skipped"),
            }
        }
    }

    /// Gives the node's id, unless the table had it already.
    fn add(&self, record: &NodeRecord) -> Result<Option<enr::NodeId>, LookupError> {
        let enr = to_enr(record)?;
        let id = enr.node_id();
        let known = self.node.find_enr(&id);
        if known.as_ref().is_none_or(|known| known.seq() < enr.seq()) {
            self.node.add_enr(enr)?;
        }
        Ok(known.is_none().then_some(id))
    }
}

impl Lookup for Discv5Lookup {
    async fn lookup(&self, request: LookupRequest) -> Result<Vec<NodeRecord>, LookupError> {
        let (cache, limit) = (request.cache(), request.limit());
        self.drop_misbehaving(cache);
        if self.node.connected_peers() == 0 {
            self.seed(cache);
        }
        let (target, filter) = (enr::NodeId::new(request.target().as_bytes()), self.filter.clone());
        let query = self.node.find_node_predicate(
            target,
            Box::new(move |enr| filter(enr)),
            limit.max(WIDTH),
        );
        let found = query.await.map_err(|error| format!("the discv5 query failed: {error}"))?;
        let records = found.iter().filter_map(|enr| to_record(enr).ok());
        Ok(records.filter(|record| !cache.has_misbehaved(record)).take(limit).collect())
    }
}

impl fmt::Debug for Discv5Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let local = crate::node_id(&self.node.local_enr());
        f.debug_struct("Discv5Lookup").field("local", &local).finish_non_exhaustive()
    }
}
