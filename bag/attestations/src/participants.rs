use std::{fmt, sync::Arc};

use kvbag_core::{ErrorKind, Result};

/// A validator's place in the registry. A `u64` converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValidatorIndex(u64);

impl ValidatorIndex {
    /// The index as a number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl From<u64> for ValidatorIndex {
    fn from(index: u64) -> Self {
        Self(index)
    }
}

impl fmt::Display for ValidatorIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of one or more validators. Clones are cheap, and a [`ValidatorIndex`] converts into one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Participants(Arc<[ValidatorIndex]>);

impl Participants {
    /// Collects validators, in any order and with any repeats. None at all is
    /// [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn new(validators: impl IntoIterator<Item = impl Into<ValidatorIndex>>) -> Result<Self> {
        let mut validators: Vec<_> = validators.into_iter().map(Into::into).collect();
        if validators.is_empty() {
            return Err(ErrorKind::InvalidInput.because("there must be at least one participant"));
        }
        validators.sort_unstable();
        validators.dedup();
        Ok(Self(validators.into()))
    }

    /// The validators, in rising order.
    pub fn as_slice(&self) -> &[ValidatorIndex] {
        &self.0
    }

    /// The validators, in rising order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = ValidatorIndex> + '_ {
        self.0.iter().copied()
    }

    /// Whether `validator` is among them.
    pub fn contains(&self, validator: impl Into<ValidatorIndex>) -> bool {
        self.0.binary_search(&validator.into()).is_ok()
    }

    /// Whether all of `other` are among them.
    pub fn covers(&self, other: &Self) -> bool {
        let mut own = self.iter();
        self.0.len() >= other.0.len()
            && other.iter().all(|wanted| own.find(|&found| found >= wanted) == Some(wanted))
    }

    pub(crate) fn lowest(&self) -> ValidatorIndex {
        self.0[0]
    }

    pub(crate) fn highest(&self) -> ValidatorIndex {
        self.0[self.0.len() - 1]
    }
}

impl From<ValidatorIndex> for Participants {
    fn from(validator: ValidatorIndex) -> Self {
        Self(Arc::new([validator]))
    }
}

impl fmt::Debug for Participants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(ValidatorIndex::get)).finish()
    }
}
