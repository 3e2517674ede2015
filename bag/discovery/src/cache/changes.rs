//! Changes: each is made in the index at once, and then written.

use std::{mem, time::Duration};

use kvbag_core::{Error, ErrorKind, Result};
use kvbag_persistence::write_behind::{Edit, is_final};
use tokio::sync::Notify;

use super::{Admission, Index, PeerCache, config, flush::Edits};
use crate::{Ban, BanReason, BanTarget, NodeId, NodeRecord};

/// Which changes a call waits for the store to have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitFor {
    Own,
    /// For a call whose answer may rest on earlier changes, though it also makes one.
    All,
}

impl PeerCache {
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
        let insert =
            |index: &mut Index| Ok(records.into_iter().map(|it| index.insert(it)).collect());
        self.try_commit(WaitFor::All, insert).await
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

    /// Forgets a peer, and says whether it was known. A ban on it stays. Only a new insert brings it
    /// back, and no dial or connection that began earlier.
    pub async fn remove(&self, id: NodeId) -> Result<bool> {
        self.commit(|index| index.remove(id)).await
    }

    /// Bans a node or an address for the time set for `reason`, and returns the ban in force: a
    /// longer one is never cut short.
    ///
    /// If the bans are at their cap and all outlast this one, it fails with
    /// [`Full`](ErrorKind::Full) and bans nobody.
    pub async fn ban(&self, target: impl Into<BanTarget>, reason: BanReason) -> Result<Ban> {
        let target = target.into();
        self.try_commit(WaitFor::All, |index| index.ban(target, reason)).await
    }

    /// Like [`ban`](Self::ban), for a time of the caller's choosing. Zero, or more than the bag's
    /// maximum TTL, is [`InvalidInput`](ErrorKind::InvalidInput).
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
        self.try_commit(WaitFor::All, |index| index.ban_for(target, reason, duration)).await
    }

    /// Lifts a ban, and says whether there was one.
    pub async fn unban(&self, target: impl Into<BanTarget>) -> Result<bool> {
        let target = target.into().canonical();
        self.commit(|index| index.bans.lift(target, &mut index.pending)).await
    }

    /// Makes a change, and leaves writing it to the background.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Index) -> T) -> Result<T> {
        let answer = change(&mut *self.open_index()?);
        self.0.shared.unwritten.notify_one();
        self.wake_dispensers();
        Ok(answer)
    }

    /// For a change to one peer or ban.
    async fn commit<T>(&self, change: impl FnOnce(&mut Index) -> T) -> Result<T> {
        self.try_commit(WaitFor::Own, |index| Ok(change(index))).await
    }

    /// A refusal is given without a flush, whose failure would say that the change holds.
    async fn try_commit<T>(
        &self,
        wait: WaitFor,
        change: impl FnOnce(&mut Index) -> Result<T>,
    ) -> Result<T> {
        let (answer, edits) = {
            let mut index = self.open_index()?;
            let before = index.pending.last_edit();
            let (answer, last) = (change(&mut index)?, index.pending.last_edit());
            // A call that changed nothing may have found its work done by a change that is unsaved.
            let after =
                if last > before && wait == WaitFor::Own { before } else { Edit::default() };
            (answer, Edits { after, last })
        };
        self.wake_dispensers();
        // If the flush fails or is dropped, the background task writes the change.
        let wake_background = NotifyOnDrop(&self.0.shared.unwritten);
        self.0.shared.flush_edits(edits).await.map_err(not_saved_yet)?;
        mem::forget(wake_background);
        Ok(answer)
    }
}

/// The store's own kind would tell the caller that the change was not made and is safe to repeat.
fn not_saved_yet(cause: Error) -> Error {
    if is_final(&cause) {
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
