use std::sync::Arc;

use crate::{NodeId, NodeRecord, PeerCache};

/// Why a lookup failed. The dispenser logs it, and tries again after a pause.
pub type LookupError = Box<dyn std::error::Error + Send + Sync>;

/// A discovery protocol, as the [`Dispenser`](crate::Dispenser) uses it.
///
/// ```
/// use kvbag_discovery::{Lookup, LookupError, LookupRequest, NodeRecord};
///
/// struct Directory(Vec<NodeRecord>);
///
/// impl Lookup for Directory {
///     async fn lookup(&self, request: LookupRequest) -> Result<Vec<NodeRecord>, LookupError> {
///         let from_target = self.0.iter().filter(|record| record.id() >= request.target());
///         Ok(from_target.take(request.limit()).cloned().collect())
///     }
/// }
/// ```
pub trait Lookup: Send + Sync + 'static {
    /// Finds nodes near the request's target, and returns the records whose signatures hold.
    ///
    /// A dispenser runs one lookup at a time, and drops the future at its timeout.
    fn lookup(
        &self,
        request: LookupRequest,
    ) -> impl Future<Output = Result<Vec<NodeRecord>, LookupError>> + Send;
}

impl<L: Lookup> Lookup for Arc<L> {
    fn lookup(
        &self,
        request: LookupRequest,
    ) -> impl Future<Output = Result<Vec<NodeRecord>, LookupError>> + Send {
        L::lookup(self, request)
    }
}

/// What a [`Lookup`] is asked for.
#[derive(Clone, Debug)]
pub struct LookupRequest {
    cache: PeerCache,
    target: NodeId,
    limit: usize,
}

impl LookupRequest {
    /// Asks for up to `limit` nodes near `target`, on behalf of `cache`.
    pub fn new(cache: &PeerCache, target: NodeId, limit: usize) -> Self {
        Self { cache: cache.clone(), target, limit }
    }

    /// Where to look. A dispenser's targets are random bytes that belong to no key.
    pub fn target(&self) -> NodeId {
        self.target
    }

    /// The most records wanted. A dispenser ignores the rest.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The cache that the results are for. Its [`seeds`](PeerCache::seeds) fill an empty routing
    /// table.
    pub fn cache(&self) -> &PeerCache {
        &self.cache
    }
}
