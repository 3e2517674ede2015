//! The cache's handle. The index decides, and flushing makes the store follow it.

mod bans;
mod changes;
mod config;
mod departed;
mod flush;
mod format;
mod index;
mod load;
mod peers;
mod ranking;
mod schedule;
mod selection;
mod stats;
mod subnet;

use std::{fmt, sync::Arc};

pub use config::PeerCacheConfig;
pub use index::Admission;
pub(crate) use index::Index;
use kvbag_core::{Bag, Error, ErrorKind, Group, Result, store::runtime};
use kvbag_persistence::write_behind::Writer;
use load::LoadReport;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use selection::DispenserId;
pub use stats::PeerCacheStats;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Ban, BanTarget, NodeId, NodeRecord, Peer};

/// A bounded record of peers and bans that outlives the process. Clones share it.
///
/// Reads come from memory. A change takes effect there at once, and its call returns when the
/// store has it. If the store fails, the call gives [`Indeterminate`](ErrorKind::Indeterminate).
/// Then, as when its future is dropped part-way, the change still holds and is written in the
/// background: an outage never lets a banned peer back in.
///
/// Two errors are final: [`LockLost`](ErrorKind::LockLost), which [`flush`](Self::flush) explains,
/// and [`Closed`](ErrorKind::Closed). Dropping the last clone without [`close`](Self::close) loses
/// what is [unwritten](PeerCacheStats::unwritten).
///
/// ```
/// use kvbag_discovery::{Admission, PeerCacheConfig, NodeId, NodeRecord};
///
/// # #[tokio::main] async fn main() -> kvbag_core::Result<()> {
/// # let (local, remote) = (NodeId::from([1; 32]), NodeId::from([2; 32]));
/// let bag = kvbag::open("memory://").await?.namespace("discovery")?;
/// let cache = PeerCacheConfig::new("mainnet", local).open(bag.clone()).await?;
/// let record = NodeRecord::new(remote, 7, "enr:...")?.with_ip([192, 0, 2, 7]);
/// assert_eq!(cache.insert(record.clone()).await?, Admission::Added);
/// cache.close().await?;
///
/// let restarted = PeerCacheConfig::new("mainnet", local).open(bag).await?;
/// assert_eq!(restarted.seeds(16), [record]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PeerCache(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    report: LoadReport,
    flushing: AbortOnDropHandle<()>,
}

struct Shared {
    bag: Bag,
    peers: Group,
    bans: Group,
    writer: Writer,
    index: Mutex<Index>,
    /// Wakes the flushes that wait for another's keys.
    write_ended: Notify,
    /// Wakes the background writer.
    unwritten: Notify,
    /// Wakes dispensers.
    changes: watch::Sender<()>,
    closed: CancellationToken,
}

impl Shared {
    fn index(&self) -> MutexGuard<'_, Index> {
        let mut index = self.index.lock();
        let last_edit = index.pending.last_edit();
        index.advance_to(self.bag.now().into());
        // No caller waits for the changes that time makes.
        if index.pending.last_edit() > last_edit {
            self.unwritten.notify_one();
        }
        index
    }
}

impl PeerCache {
    async fn open(bag: Bag, config: PeerCacheConfig) -> Result<Self> {
        let runtime = runtime::handle_for(|| bag.now())?;
        let shared = Arc::new(Shared {
            peers: bag.group(format!("peers/{}", config.network))?,
            bans: bag.group(format!("bans/{}", config.network))?,
            writer: Writer::new(bag.claim(config.claim).await?),
            index: Mutex::new(Index::new(config, bag.now().into())),
            write_ended: Notify::new(),
            unwritten: Notify::new(),
            changes: watch::Sender::new(()),
            closed: CancellationToken::new(),
            bag,
        });
        // The claim is held by now, so no other writer changes what is loaded.
        let report = shared.load().await?;
        shared.unwritten.notify_one();
        let flushing = AbortOnDropHandle::new(runtime.spawn(Arc::clone(&shared).keep_flushing()));
        Ok(Self(Arc::new(Handle { shared, report, flushing })))
    }

    /// The ban on exactly this node or address, such as that of an incoming connection.
    pub fn ban_on(&self, target: impl Into<BanTarget>) -> Option<Ban> {
        let target = target.into().canonical();
        self.index().bans.get(target)
    }

    /// Whether a record's node or one of its addresses is banned.
    pub fn is_banned(&self, record: &NodeRecord) -> bool {
        self.index().is_banned(record)
    }

    /// Whether a record's node or one of its addresses is banned for more than having too many
    /// peers. Such a node should not be asked in lookups either.
    pub fn has_misbehaved(&self, record: &NodeRecord) -> bool {
        self.index().has_misbehaved(record)
    }

    /// The bans in force, the first to end first.
    pub fn bans(&self) -> Vec<Ban> {
        self.index().bans.iter().collect()
    }

    /// What is known of one peer.
    pub fn peer(&self, id: NodeId) -> Option<Peer> {
        self.index().peers.get(id).cloned()
    }

    /// Every peer, in order of id.
    pub fn peers(&self) -> Vec<Peer> {
        self.index().peers.in_order_of_id().cloned().collect()
    }

    /// Nodes to start a lookup from: the bootstrap nodes, then up to `count` others, the most
    /// promising first. Of the banned, only those that had too many peers are among them.
    pub fn seeds(&self, count: usize) -> Vec<NodeRecord> {
        self.index().seeds(count, &mut rand::rng())
    }

    /// The counts of all that is held, and of what is amiss.
    pub fn stats(&self) -> PeerCacheStats {
        let index = self.index();
        PeerCacheStats {
            peers: index.peers.len(),
            bans: index.bans.len(),
            unwritten: index.pending.iter().len(),
            corrupt: self.0.report.corrupt,
        }
    }

    /// The name and the flaw of the first hundred records that were
    /// [corrupt](PeerCacheStats::corrupt) at open.
    pub fn corrupt_records(&self) -> &[Error] {
        &self.0.report.errors
    }

    /// Returns once the store has every change made so far, a dispenser's included.
    ///
    /// [`LockLost`](ErrorKind::LockLost) is final: another writer has had the namespace, or the
    /// store lost its data. The cache goes on in memory, and saves nothing until it is reopened.
    pub async fn flush(&self) -> Result<()> {
        self.0.shared.flush().await
    }

    /// Stops this cache's dispensers, writes what is unwritten and gives the namespace up. The
    /// [`Bag`] stays open. Later changes fail with [`Closed`](ErrorKind::Closed).
    ///
    /// It closes even if the write fails. To outwait an outage, [`flush`](Self::flush) first.
    /// Closing twice is harmless.
    pub async fn close(&self) -> Result<()> {
        let shared = &self.0.shared;
        let was_closed = shared.closed.is_cancelled();
        shared.closed.cancel();
        self.wake_dispensers();
        self.0.flushing.abort();
        let flushed = match shared.flush().await {
            Err(error) if was_closed && error.kind() == ErrorKind::Closed => Ok(()),
            flushed => flushed,
        };
        // After a failed flush, another call's write may still be on its way. The next owner must
        // not load before that has landed.
        shared.outwait_writes().await;
        flushed.and(shared.writer.release().await)
    }

    pub(crate) fn index(&self) -> MutexGuard<'_, Index> {
        self.0.shared.index()
    }

    pub(crate) fn open_index(&self) -> Result<MutexGuard<'_, Index>> {
        // Checked under the lock, so that the last flush sees every change that was let through.
        let index = self.index();
        if self.0.shared.closed.is_cancelled() {
            return Err(ErrorKind::Closed.because("the discovery cache was closed"));
        }
        Ok(index)
    }

    /// Where background work that follows the cache's time belongs.
    pub(crate) fn runtime(&self) -> Result<tokio::runtime::Handle> {
        runtime::handle_for(|| self.0.shared.bag.now())
    }

    pub(crate) fn wake_dispensers(&self) {
        self.0.shared.changes.send_replace(());
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.0.shared.changes.subscribe()
    }

    pub(crate) fn closed(&self) -> CancellationToken {
        self.0.shared.closed.clone()
    }
}

impl fmt::Debug for PeerCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerCache")
            .field("namespace", &self.0.shared.bag.namespace_name())
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
