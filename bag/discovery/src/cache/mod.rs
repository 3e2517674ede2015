//! The cache's handle. The index decides, and the writer makes the store follow it.

mod bans;
mod config;
mod format;
mod index;
mod journal;
mod load;
mod peers;
mod subnet;
mod writer;

use std::{fmt, sync::Arc, time::Duration};

pub use config::CacheConfig;
pub use index::Admission;
pub(crate) use index::Index;
use kvbag_core::{Bag, Claim, Error, ErrorKind, Group, Result};
pub use load::LoadReport;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Ban, BanReason, BanTarget, NodeId, NodeRecord, Peer};

/// A bounded record of peers and bans that outlives the process. Clones share it.
///
/// Reads come from memory. A change takes effect there at once, and its call returns when the
/// store has it. If the store fails, the call gives [`Indeterminate`](ErrorKind::Indeterminate).
/// Then, as when its future is dropped part-way, the change still holds and is written in the
/// background: an outage never lets a banned peer back in.
///
/// ```
/// use kvbag_discovery::{Admission, CacheConfig, NodeId, NodeRecord};
///
/// # #[tokio::main] async fn main() -> kvbag_core::Result<()> {
/// # let (local, remote) = (NodeId::from([1; 32]), NodeId::from([2; 32]));
/// let bag = kvbag::open("memory://").await?.namespace("discovery")?;
/// let cache = CacheConfig::new("mainnet", local).open(bag.clone()).await?;
/// let record = NodeRecord::new(remote, 7, "enr:...")?.with_ip([192, 0, 2, 7]);
/// assert_eq!(cache.insert(record.clone()).await?, Admission::Added);
/// cache.close().await?;
///
/// let restarted = CacheConfig::new("mainnet", local).open(bag).await?;
/// assert_eq!(restarted.seeds(16), [record]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    report: LoadReport,
    writer: AbortOnDropHandle<()>,
}

struct Shared {
    bag: Bag,
    peers: Group,
    bans: Group,
    claim: Claim,
    index: Mutex<Index>,
    /// Held through a flush, so that the writes to one key leave in order.
    writing: tokio::sync::Mutex<()>,
    /// Wakes the background writer.
    unwritten: Notify,
    /// Wakes dispensers.
    changes: watch::Sender<()>,
    closed: CancellationToken,
}

impl Shared {
    fn index(&self) -> MutexGuard<'_, Index> {
        let mut index = self.index.lock();
        index.advance_to(self.bag.now().into());
        index
    }
}

impl Cache {
    async fn open(bag: Bag, config: CacheConfig) -> Result<Self> {
        let shared = Arc::new(Shared {
            peers: bag.group(format!("peers/{}", config.network))?,
            bans: bag.group(format!("bans/{}", config.network))?,
            claim: bag.claim(config.claim).await?,
            index: Mutex::new(Index::new(config, bag.now().into())),
            writing: tokio::sync::Mutex::default(),
            unwritten: Notify::new(),
            changes: watch::Sender::new(()),
            closed: CancellationToken::new(),
            bag,
        });
        let report = shared.load().await?;
        shared.unwritten.notify_one();
        let writer = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&shared).keep_flushing()));
        Ok(Self(Arc::new(Handle { shared, report, writer })))
    }

    /// The records that could not be read at open.
    pub fn load_report(&self) -> &LoadReport {
        &self.0.report
    }

    /// Notes that a record was seen. A lower sequence number never replaces a higher one.
    pub async fn insert(&self, record: NodeRecord) -> Result<Admission> {
        self.commit(|index| index.insert(record)).await
    }

    /// [`insert`](Self::insert) for any number of records, with one answer each, in order.
    pub async fn insert_many(
        &self,
        records: impl IntoIterator<Item = NodeRecord>,
    ) -> Result<Vec<Admission>> {
        // The caller's iterator may read this cache, so it must not run under the lock.
        let records: Vec<_> = records.into_iter().collect();
        self.commit(|index| records.into_iter().map(|record| index.insert(record)).collect()).await
    }

    /// Notes that a dial worked, which ends the peer's backoff. Says whether the peer is known.
    pub async fn record_contact(&self, id: NodeId) -> Result<bool> {
        self.commit(|index| index.record_contact(id)).await
    }

    /// Notes that a dial failed, which starts or doubles the peer's backoff. Says whether the peer
    /// is known.
    pub async fn record_failure(&self, id: NodeId) -> Result<bool> {
        self.commit(|index| index.record_failure(id)).await
    }

    /// Forgets a peer, and says whether it was known. A ban on it stays.
    pub async fn remove(&self, id: NodeId) -> Result<bool> {
        self.commit(|index| index.peers.remove(id, &mut index.journal)).await
    }

    /// Bans a node or an address for the time set for `reason`, and returns the ban in force: a
    /// longer one is never cut short.
    ///
    /// If the bans are at their cap and all outlast this one, it fails with
    /// [`Full`](ErrorKind::Full) and bans nobody.
    pub async fn ban(&self, target: impl Into<BanTarget>, reason: BanReason) -> Result<Ban> {
        let target = target.into();
        self.commit(|index| index.ban(target, reason)).await?
    }

    /// Like [`ban`](Self::ban), for a time of the caller's choosing.
    pub async fn ban_for(
        &self,
        target: impl Into<BanTarget>,
        reason: BanReason,
        duration: Duration,
    ) -> Result<Ban> {
        let (target, longest) = (target.into(), config::longest_ttl(&self.0.shared.bag));
        if duration.is_zero() || duration > longest {
            return Err(ErrorKind::InvalidInput.because(format!(
                "a ban must last more than zero and at most {longest:?}, not {duration:?}"
            )));
        }
        self.commit(|index| index.ban_for(target, reason, duration)).await?
    }

    /// Lifts a ban, and says whether there was one.
    pub async fn unban(&self, target: impl Into<BanTarget>) -> Result<bool> {
        let target = target.into().canonical();
        self.commit(|index| index.bans.lift(target, &mut index.journal)).await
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
        self.index().peers.iter().cloned().collect()
    }

    /// How many peers are known.
    pub fn peer_count(&self) -> usize {
        self.index().peers.iter().len()
    }

    /// Nodes to start a lookup from: the bootstrap nodes, then up to `count` others, the most
    /// promising first. Of the banned, only those that had too many peers are among them.
    pub fn seeds(&self, count: usize) -> Vec<NodeRecord> {
        let index = self.index();
        let is_trusted = |peer: &Peer| !index.has_misbehaved(&peer.record);
        let others = index.best(count, &mut rand::rng(), |peer| {
            is_trusted(peer) && !index.peers.is_bootstrap(peer.record.id())
        });
        let bootstrap = index.bootstrap().filter(|peer| is_trusted(peer));
        bootstrap.chain(others).map(|peer| peer.record.clone()).collect()
    }

    /// How many peers and bans have changes that the store has not acknowledged.
    pub fn unwritten(&self) -> usize {
        self.index().journal.pending().len()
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
    pub async fn close(&self) -> Result<()> {
        let shared = &self.0.shared;
        shared.closed.cancel();
        self.wake_dispensers();
        self.0.writer.abort();
        let flushed = shared.flush().await;
        flushed.and(shared.claim.release().await)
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

    /// Makes a change, and leaves writing it to the background.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Index) -> T) -> Result<T> {
        let answer = change(&mut *self.open_index()?);
        self.0.shared.unwritten.notify_one();
        self.wake_dispensers();
        Ok(answer)
    }

    async fn commit<T>(&self, change: impl FnOnce(&mut Index) -> T) -> Result<T> {
        let answer = change(&mut *self.open_index()?);
        self.wake_dispensers();
        let _in_case_this_falls_short = NotifyOnDrop(&self.0.shared.unwritten);
        self.flush().await.map(|()| answer).map_err(not_saved_yet)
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

/// The store's own kind would tell the caller that the change was not made and is safe to repeat.
fn not_saved_yet(cause: Error) -> Error {
    if writer::is_final(&cause) {
        return cause;
    }
    ErrorKind::Indeterminate.because(format!("the change holds, but is not saved yet: {cause}"))
}

struct NotifyOnDrop<'a>(&'a Notify);

impl Drop for NotifyOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("namespace", &self.0.shared.bag.namespace_name())
            .field("peers", &self.peer_count())
            .finish_non_exhaustive()
    }
}
