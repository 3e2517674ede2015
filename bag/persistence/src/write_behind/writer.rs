use std::{hash::Hash, ops::DerefMut, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use kvbag_core::{
    Claim, Condition, ErrorKind, Group, Outcome, Result, Ttl, Version, store::runtime::timeout,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Edit, PendingWrites};

/// How long writes are waited for. One call that hangs must not hold up every later change.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

const WRITES_AT_ONCE: usize = 64;

/// How long a write of unknown outcome is taken to be still on its way.
const LATE_WRITE_WINDOW: Duration = Duration::from_secs(60);

/// A write conflicts only with an expiry, or with an earlier write of the same writer.
const MAX_ATTEMPTS: usize = 4;

/// A pending change, ready to be sent.
#[derive(Debug)]
pub struct Write<'a, K> {
    /// Its key among the [`PendingWrites`].
    pub key: K,
    /// Which change of that key it is.
    pub edit: Edit,
    /// The group that it goes to.
    pub group: &'a Group,
    /// Its name in that group.
    pub member: Vec<u8>,
    /// What to store, or `None` to remove the member.
    pub value: Option<(Bytes, Ttl)>,
}

/// Sends pending changes to a namespace of which it is the only writer.
///
/// A write that was given up on may still land, and must not undo a later change. So each write
/// names the version that it replaces.
#[derive(Debug)]
pub struct Writer {
    claim: Claim,
    tombstone: Option<Bytes>,
    last_unanswered: Mutex<Option<Instant>>,
}

impl Writer {
    /// A writer that checks `claim` before each write.
    pub fn new(claim: Claim) -> Self {
        Self { claim, tombstone: None, last_unanswered: Mutex::default() }
    }

    /// While an unanswered write may still land, a removal stores `tombstone` for a while. A late
    /// write that expects no member then fails too. The stored format must have such a value.
    #[must_use]
    pub fn with_tombstone(self, tombstone: Bytes) -> Self {
        Self { tombstone: Some(tombstone), ..self }
    }

    /// Gives the namespace up.
    pub async fn release(&self) -> Result<()> {
        self.claim.release().await
    }

    /// Sends `writes`, and stops at the first batch in which one fails. `pending` locks the
    /// [`PendingWrites`] that they came from.
    ///
    /// It may be dropped at any point. Calls that overlap must have no key in common, or its writes
    /// could leave out of order.
    pub async fn write<K: Copy + Ord + Hash, V, G: DerefMut<Target = PendingWrites<K, V>>>(
        &self,
        writes: Vec<Write<'_, K>>,
        pending: impl Fn() -> G,
    ) -> Result<()> {
        let (removals, values): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|write| write.value.is_none());
        // Room is made first, so that the owner's caps hold in the bag and a full bag can recover.
        for batch in removals.chunks(WRITES_AT_ONCE).chain(values.chunks(WRITES_AT_ONCE)) {
            let sent = join_all(batch.iter().map(|write| self.send(write, &pending)));
            let outcomes = timeout(WRITE_TIMEOUT, sent).await.unwrap_or_else(|| {
                vec![Err(ErrorKind::Indeterminate.because("the store did not answer in time"))]
            });
            let mut errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
            if errors.any(|error| error.kind() == ErrorKind::Indeterminate) {
                *self.last_unanswered.lock() = Some(Instant::now());
            }
            outcomes.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn send<K: Copy + Ord + Hash, V, G: DerefMut<Target = PendingWrites<K, V>>>(
        &self,
        write: &Write<'_, K>,
        pending: &impl Fn() -> G,
    ) -> Result<()> {
        let Some(expected) = pending().sending(write.key) else { return Ok(()) };
        let mut condition = replacing(expected);
        for _ in 0..MAX_ATTEMPTS {
            self.claim.ensure().await?;
            let found = match self.attempt(write, condition).await {
                Ok(Some(version)) => {
                    match write.value {
                        Some(_) => pending().value_saved(write.key, write.edit, version),
                        None => pending().removal_saved(write.key, write.edit),
                    }
                    return Ok(());
                }
                Ok(None) => write.group.entry(&write.member).await,
                Err(error) => Err(error),
            };
            condition = match found {
                Ok(entry) => replacing(entry.map(|entry| entry.version())),
                // Bytes that the backend cannot read have no version to name.
                Err(error) if error.kind() == ErrorKind::Corrupt => Condition::Always,
                Err(error) => return Err(error),
            };
        }
        Err(ErrorKind::Contention.because("something else writes to the claimed namespace"))
    }

    /// Gives the version that the bag holds afterwards, or `None` if the condition failed.
    async fn attempt<K>(
        &self,
        Write { group, member, value, .. }: &Write<'_, K>,
        condition: Condition,
    ) -> Result<Option<Option<Version>>> {
        if let Some((bytes, ttl)) = value.clone().or_else(|| self.tombstone_if_needed()) {
            let has_expired = || matches!(ttl, Ttl::Until(time) if time <= group.now());
            match group.put(member, &bytes, ttl, condition).await.map(Outcome::applied) {
                // A full bag has no room for a tombstone, and a plain delete makes some.
                Err(error) if error.kind() == ErrorKind::Full && value.is_none() => {}
                // A value that has expired on its way here is a removal, which cannot be an `add`.
                Err(error) if error.kind() == ErrorKind::InvalidInput && has_expired() => {}
                outcome => return Ok(outcome?.map(Some)),
            }
        }
        Ok(group.delete_if(member, condition).await?.applied().map(|()| None))
    }

    fn tombstone_if_needed(&self) -> Option<(Bytes, Ttl)> {
        let tombstone = self.tombstone.clone()?;
        let is_needed = (*self.last_unanswered.lock())?.elapsed() < LATE_WRITE_WINDOW;
        is_needed.then_some((tombstone, Ttl::After(LATE_WRITE_WINDOW)))
    }
}

fn replacing(version: Option<Version>) -> Condition {
    version.map_or(Condition::IfAbsent, Condition::IfVersion)
}
