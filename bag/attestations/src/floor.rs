use crate::Slot;

/// How far the chain has come. Each field only ever rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Floor {
    pub(crate) current: Slot,
    /// The first slot that is not too old. It is kept, not derived from `current`, so that a
    /// restart with a longer maximum age cannot lower it.
    pub(crate) oldest: Slot,
    pub(crate) finalized: Option<Slot>,
}

impl Floor {
    pub(crate) fn at(current: Slot, max_age: u64) -> Self {
        Self { current, oldest: current.get().saturating_sub(max_age).into(), finalized: None }
    }

    pub(crate) fn finalized(slot: Slot) -> Self {
        Self { current: slot, oldest: Slot::default(), finalized: Some(slot) }
    }

    pub(crate) fn raised_to(self, other: Self) -> Self {
        Self {
            current: self.current.max(other.current),
            oldest: self.oldest.max(other.oldest),
            finalized: self.finalized.max(other.finalized),
        }
    }

    pub(crate) fn has_aged(self, slot: Slot) -> bool {
        slot < self.oldest
    }

    pub(crate) fn has_finalized(self, slot: Slot) -> bool {
        Some(slot) <= self.finalized
    }
}
