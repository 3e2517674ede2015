//! The two ways in which a migration's records are removed.

use std::time::Duration;

use futures::TryStreamExt;
use kvbag_core::{Condition, Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::Migrator;
use crate::migration::protocol::{Checkpoint, MarkSet, Receipt, State, Step, TRUST, View};

const POLL: Duration = Duration::from_millis(50);

impl Migrator {
    /// The way back before the cut: the source stays the authority, and writers stop copying. The
    /// target keeps what it was given, which is incomplete.
    ///
    /// The abort itself needs only the store that has the migration's state. If clearing up then
    /// fails, the error says so, and calling this again finishes the job. After the cut it is
    /// [`InvalidInput`](ErrorKind::InvalidInput).
    pub async fn abort(&self) -> Result<()> {
        let lease = self.patience().retry(|| self.remove_state()).await?;
        let clear_up = async {
            sleep(TRUST).await;
            self.remove_marks(lease).await?;
            let witness = &self.protocol.journal.witness;
            let _ = witness.remove::<Checkpoint>(Condition::Always).await?;
            match witness.read::<Receipt>().await? {
                // The receipt of a cut stays, whatever the source has forgotten.
                Some(receipt) if !receipt.record.is_cut => {
                    witness.remove::<Receipt>(Condition::IfVersion(receipt.version)).await.map(drop)
                }
                _ => Ok(()),
            }
        };
        clear_up.await.map_err(|error: Error| {
            let cause = error.message();
            error.kind().because(format!("the migration is aborted, but not cleared up: {cause}"))
        })
    }

    /// Removes the records of a migration that was cut, so that the target can be another's.
    ///
    /// Call it only when no program is set up to open the layer any more: one that did would go
    /// back to the source. Before the cut it is [`InvalidInput`](ErrorKind::InvalidInput).
    pub async fn forget(&self) -> Result<()> {
        let journal = &self.protocol.journal;
        let state = journal.keeper.read::<State>().await?;
        if state.is_some_and(|state| state.record.step != Step::Cut)
            && !self.protocol.watch.finds_cut_in_receipt().await
        {
            return Err(
                ErrorKind::InvalidInput.because("the migration is under way; cut it or abort it")
            );
        }
        self.remove_marks(Duration::ZERO).await?;
        journal.keeper.clear().await?;
        journal.witness.clear().await
    }

    /// Returns the lease that marks may still have.
    async fn remove_state(&self) -> Result<Duration> {
        let keeper = &self.protocol.journal.keeper;
        loop {
            let state = keeper.read::<State>().await?;
            if state.is_some_and(|state| state.record.step == Step::Cut)
                || self.protocol.watch.finds_cut_in_receipt().await
            {
                return Err(ErrorKind::InvalidInput
                    .because("the cut has been made, so the migration cannot be aborted"));
            }
            let Some(state) = state else { return Ok(self.lease) };
            if keeper.remove::<State>(Condition::IfVersion(state.version)).await?.is_applied() {
                return Ok(state.record.lease());
            }
        }
    }

    /// Gives owners up to `lease` to finish, so that nothing reaches the target afterwards.
    async fn remove_marks(&self, lease: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let mut is_clear = true;
            for set in [MarkSet::Early, MarkSet::Late] {
                let mut marks = self.protocol.shelves.list(set);
                while let Some(mark) = marks.try_next().await? {
                    self.expect_no_successor().await?;
                    if mark.left.is_zero() || began.elapsed() >= lease {
                        mark.remove().await?;
                    } else {
                        is_clear = false;
                    }
                }
            }
            if is_clear {
                return self.expect_no_successor().await;
            }
            sleep(POLL).await;
        }
    }

    /// The marks of a migration that was started meanwhile are not ours to remove.
    async fn expect_no_successor(&self) -> Result<()> {
        match self.protocol.watch.view().await {
            Ok(View::Moving(_)) => Err(ErrorKind::Contention.because("another has been started")),
            // A cut to a target that has since lost its data can be forgotten too.
            Err(error) if error.kind() != ErrorKind::InvalidConfig => Err(error),
            _ => Ok(()),
        }
    }
}
