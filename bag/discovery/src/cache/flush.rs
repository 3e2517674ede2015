//! Brings the store up to date with the index.

use std::{sync::Arc, time::Duration};

use kvbag_core::{
    ErrorKind, Result, Ttl,
    store::runtime::{cooperate, sleep, timeout},
};
use kvbag_persistence::write_behind::{Edit, WRITE_TIMEOUT, Write, is_final, write_pauses};
use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::{
    Shared,
    config::longest_ttl,
    format::{self, Key},
    index::Index,
};

/// The changes that a flush waits for.
#[derive(Clone, Copy)]
pub(super) struct Edits {
    pub(super) after: Edit,
    pub(super) last: Edit,
}

/// The keys that one flush is writing. No other flush writes them until this is dropped, so the
/// writes to one key leave in order.
struct Reserved<'a> {
    shared: &'a Shared,
    keys: Vec<Key>,
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        let mut index = self.shared.index.lock();
        for key in &self.keys {
            index.reserved.remove(key);
        }
        drop(index);
        self.shared.write_ended.notify_waiters();
    }
}

impl Shared {
    /// Writes every change made before the call. It can be dropped at any point.
    pub(super) async fn flush(&self) -> Result<()> {
        let last = self.index().pending.last_edit();
        self.flush_edits(Edits { after: Edit::default(), last }).await
    }

    /// Flushes run side by side, so that the store commits their writes together.
    pub(super) async fn flush_edits(&self, edits: Edits) -> Result<()> {
        cooperate(1).await;
        let mut last_progress = Instant::now();
        loop {
            let write_ended = self.write_ended.notified();
            let Some(writes) = self.reserve_writes(edits)? else { return Ok(()) };
            if writes.is_empty() {
                // Timed, or a caller could wait out the timeouts of many others in turn.
                let left = WRITE_TIMEOUT.saturating_sub(last_progress.elapsed());
                timeout(left, write_ended).await.ok_or_else(|| {
                    ErrorKind::Indeterminate.because("the store did not answer in time")
                })?;
                continue;
            }
            let keys = writes.iter().map(|write| write.key).collect();
            let _reserved = Reserved { shared: self, keys };
            let pending = || MutexGuard::map(self.index.lock(), |index| &mut index.pending);
            self.writer.write(writes, pending).await?;
            last_progress = Instant::now();
        }
    }

    /// Waits for the writes of all flushes, for as long as one may take.
    pub(super) async fn outwait_writes(&self) {
        let all_ended = async {
            loop {
                let write_ended = self.write_ended.notified();
                if self.index.lock().reserved.is_empty() {
                    return;
                }
                write_ended.await;
            }
        };
        timeout(WRITE_TIMEOUT, all_ended).await;
    }

    /// Writes the changes that no caller is waiting for, and those whose write failed.
    pub(super) async fn keep_flushing(self: Arc<Self>) {
        let local = self.index.lock().config.local;
        loop {
            self.unwritten.notified().await;
            for (failures, pause) in write_pauses(local).enumerate() {
                let Err(error) = self.flush().await else { break };
                if is_final(&error) {
                    tracing::error!(%error, "the discovery cache is no longer being saved");
                    return;
                }
                if failures == 0 {
                    tracing::warn!(%error, "the discovery cache cannot be saved for now");
                }
                sleep(pause).await;
            }
        }
    }

    /// The next writes for `edits` that no other flush has, or `None` if the store has them all. The
    /// edits and the values are read under one lock, so each value is that of its edit.
    fn reserve_writes(&self, edits: Edits) -> Result<Option<Vec<Write<'_, Key>>>> {
        let mut index = self.index.lock();
        let (mut removals, mut values) = (Vec::new(), Vec::new());
        for (key, edit, value) in index.pending.iter_up_to(edits.last) {
            match value {
                None => removals.push((key, edit)),
                Some(()) if edit > edits.after => values.push((key, edit)),
                Some(()) => {}
            }
        }
        // Room is made first, whoever makes it, so that the caps hold in the store.
        let due = if removals.is_empty() { values } else { removals };
        if due.is_empty() {
            return Ok(None);
        }
        let free = due.into_iter().filter(|(key, _)| !index.reserved.contains(key));
        let writes = free.map(|(key, edit)| self.write_of(&index, key, edit));
        let writes = writes.collect::<Result<Vec<_>>>()?;
        index.reserved.extend(writes.iter().map(|write| write.key));
        Ok(Some(writes))
    }

    fn write_of(&self, index: &Index, key: Key, edit: Edit) -> Result<Write<'_, Key>> {
        let (group, value) = match key {
            Key::Ban(target) => (
                &self.bans,
                index.bans.get(target).map(|ban| (format::encode_ban(&ban), ban.until)),
            ),
            Key::Peer(id) => {
                let peer = index.peers.get(id);
                (
                    &self.peers,
                    peer.map(|peer| (format::encode_peer(peer), index.peers.expiry(peer))),
                )
            }
        };
        let value = value.map(|(encoded, expiry)| {
            let left = expiry.since(self.bag.now().into()).max(Duration::from_millis(1));
            encoded.map(|bytes| (bytes.into(), Ttl::After(left.min(longest_ttl(&self.bag)))))
        });
        Ok(Write { key, edit, group, member: format::member(key), value: value.transpose()? })
    }
}
