use std::time::SystemTime;

use super::{Deadline, Stamp};
use crate::{Entry, Outcome, Version};

/// The result of [`put`](super::KeyValueStore::put).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct PutResult {
    outcome: Outcome<Stamp>,
    conflicting: Option<Entry>,
}

impl PutResult {
    /// The write was applied and gave the entry this stamp.
    pub fn applied(stamp: Stamp) -> Self {
        Self { outcome: Outcome::Applied(stamp), conflicting: None }
    }

    /// The condition failed. Pass the key's live entry if the options
    /// [ask for it](super::PutOptions::returns_conflicting).
    pub fn conflict(conflicting: Option<Entry>) -> Self {
        Self { outcome: Outcome::Conflict, conflicting }
    }

    /// Whether the write was applied, and with which stamp.
    pub fn outcome(&self) -> Outcome<Stamp> {
        self.outcome
    }

    /// The entry that caused the conflict, if there is one and it was asked for.
    pub fn into_conflicting(self) -> Option<Entry> {
        self.conflicting
    }
}

/// The result of [`delete`](super::KeyValueStore::delete).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeleteResult {
    outcome: Outcome<bool>,
}

impl DeleteResult {
    /// The condition held, and a live entry or a corrupt record was removed.
    pub fn removed() -> Self {
        Self { outcome: Outcome::Applied(true) }
    }

    /// The condition held, and the key was already absent.
    pub fn absent() -> Self {
        Self { outcome: Outcome::Applied(false) }
    }

    /// The condition failed.
    pub fn conflict() -> Self {
        Self { outcome: Outcome::Conflict }
    }

    /// Whether the condition held.
    pub fn outcome(&self) -> Outcome<()> {
        self.outcome.map(drop)
    }

    /// Whether there was something to remove, and it was removed.
    pub fn was_removed(&self) -> bool {
        self.outcome == Outcome::Applied(true)
    }
}

/// A counter as an increment left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    value: i64,
    stamp: Stamp,
}

impl Counter {
    /// Assembles the result of an increment.
    pub fn new(value: i64, stamp: Stamp) -> Self {
        Self { value, stamp }
    }

    /// The value after the increment.
    pub fn value(&self) -> i64 {
        self.value
    }

    /// The version that the increment gave the entry.
    pub fn version(&self) -> Version {
        self.stamp.version()
    }

    /// When the counter goes, or `None` if it never does.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.deadline().to_time()
    }

    /// The expiry in the form that backends store.
    pub fn deadline(&self) -> Deadline {
        self.stamp.deadline()
    }
}
