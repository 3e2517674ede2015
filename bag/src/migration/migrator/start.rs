//! What must hold before a migration starts, and the records that start it.

use std::ops::RangeInclusive;

use kvbag_core::{Condition, ErrorKind, Result};

use super::{Migrator, aborted};
use crate::migration::protocol::{
    Desk, Journal, Receipt, Side, State, Step, View, fresh_id, is_empty,
};

const LEASE_MILLIS: RangeInclusive<u32> = 100..=3_600_000;

impl Migrator {
    /// The state of the migration, started now if need be. `None` after the cut.
    pub(super) async fn start_or_resume(&self) -> Result<Option<State>> {
        let mut view = self.protocol.watch.orient().await?;
        if matches!(view, View::Idle) {
            let started = self.start().await;
            view = self.protocol.watch.refresh().await?;
            // Otherwise it has started after all, perhaps by another migrator.
            if matches!(view, View::Idle) {
                started?;
            }
        }
        match view {
            View::Idle => Err(aborted()),
            View::Cut => Ok(None),
            View::Moving(state) => {
                self.protocol.journal.receipt_for(&state.record).await?;
                Ok(Some(state.record))
            }
        }
    }

    /// Fails with [`InvalidConfig`](ErrorKind::InvalidConfig) if a start would be refused.
    pub(super) async fn check_start(&self) -> Result<()> {
        let journal = &self.protocol.journal;
        self.lease_millis()?;
        journal.check_clocks()?;
        for desk in former_desks(journal) {
            if desk.is_busy().await? {
                return Err(ErrorKind::InvalidConfig.because(match desk.role {
                    Side::Target => "the source is the target of a migration that is under way",
                    Side::Source => "the target is the source of a migration that is under way",
                }));
            }
        }
        if !self.overwrites && !is_empty(&journal.target).await? {
            return Err(ErrorKind::InvalidConfig
                .because("the target is not empty; use an empty one, or ask to overwrite it"));
        }
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        let journal = &self.protocol.journal;
        self.check_start().await?;
        // One left by a start that crashed, or written by another migrator, is as good as ours.
        let ours = Receipt { target: fresh_id(), keeper: journal.keeper.role, is_cut: false };
        journal.witness.write(ours, Condition::IfAbsent).await?;
        let receipt = journal.witness.read::<Receipt>().await?.ok_or_else(aborted)?.record;
        for desk in former_desks(journal) {
            let is_same_store = desk.read().await?.is_some_and(|seen| receipt == seen.record);
            desk.clear().await?;
            if is_same_store {
                return Err(ErrorKind::InvalidConfig
                    .because("the source and the target are the same store"));
            }
        }
        let state = State {
            run: fresh_id(),
            target: receipt.target,
            step: Step::Copying,
            until: 0,
            lease_millis: self.lease_millis()?,
            overwrites: self.overwrites,
        };
        journal.keeper.write(state, Condition::IfAbsent).await.map(drop)
    }

    fn lease_millis(&self) -> Result<u32> {
        let millis = u32::try_from(self.lease.as_millis()).ok();
        millis.filter(|millis| LEASE_MILLIS.contains(millis)).ok_or_else(|| {
            ErrorKind::InvalidConfig.because("a migration's lease must be from 100 ms to an hour")
        })
    }
}

/// Each store's records from when it had the other role.
fn former_desks(journal: &Journal) -> Vec<Desk> {
    let desks = [Desk::of(&journal.source, Side::Target), Desk::of(&journal.target, Side::Source)];
    desks.into_iter().flatten().collect()
}
