//! Each validator's latest vote in both pools.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    mem,
};

use super::holds::Holds;
use crate::{AttestationData, Pool, ValidatorIndex, record::RecordId};

struct Vote {
    data: AttestationData,
    record: RecordId,
}

/// A new vote is kept only while it beats the known one. Otherwise each promotion would empty the
/// way for a late message to bring an old vote back.
#[derive(Default)]
pub(crate) struct Votes([BTreeMap<ValidatorIndex, Vote>; 2]);

impl Votes {
    pub(crate) fn get(&self, pool: Pool, voter: ValidatorIndex) -> Option<&AttestationData> {
        self.0[pool as usize].get(&voter).map(|vote| &vote.data)
    }

    pub(crate) fn iter(
        &self,
        pool: Pool,
    ) -> impl ExactSizeIterator<Item = (ValidatorIndex, &AttestationData)> {
        self.0[pool as usize].iter().map(|(voter, vote)| (*voter, &vote.data))
    }

    pub(crate) fn would_win(
        &self,
        pool: Pool,
        voter: ValidatorIndex,
        data: &AttestationData,
    ) -> bool {
        let wins_in = |pool| self.get(pool, voter).is_none_or(|last| data.beats(last));
        wins_in(pool) && wins_in(Pool::Known)
    }

    pub(super) fn cast(
        &mut self,
        pool: Pool,
        voter: ValidatorIndex,
        data: &AttestationData,
        record: RecordId,
        holds: &mut Holds,
    ) {
        if !self.would_win(pool, voter, data) {
            return;
        }
        holds.hold(record);
        if let Entry::Occupied(new) = self.0[Pool::New as usize].entry(voter)
            && !new.get().data.beats(data)
        {
            holds.release(new.remove().record);
        }
        if let Some(last) = self.0[pool as usize].insert(voter, Vote { data: data.clone(), record })
        {
            holds.release(last.record);
        }
    }

    pub(super) fn promote(&mut self, promotion: RecordId, holds: &mut Holds) {
        let [new, known] = &mut self.0;
        for (voter, vote) in mem::take(new) {
            holds.promote(vote.record, promotion);
            if let Some(last) = known.insert(voter, vote) {
                holds.release(last.record);
            }
        }
    }
}
