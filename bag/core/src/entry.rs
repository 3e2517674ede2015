use std::{fmt, time::SystemTime};

use bytes::Bytes;

use crate::{
    Version,
    store::{Deadline, Stamp},
};

/// A stored value with its version and expiry.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    value: Bytes,
    stamp: Stamp,
}

impl Entry {
    /// Assembles an entry, as a backend does after a read.
    pub fn new(value: Bytes, stamp: Stamp) -> Self {
        Self { value, stamp }
    }

    /// The stored bytes, which may be empty.
    pub fn value(&self) -> &Bytes {
        &self.value
    }

    /// Keeps only the stored bytes.
    pub fn into_value(self) -> Bytes {
        self.value
    }

    /// The version to name in a compare-and-swap.
    pub fn version(&self) -> Version {
        self.stamp.version()
    }

    /// The first moment at which the entry is absent, or `None` if it never expires.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.deadline().to_time()
    }

    /// The expiry in the form that backends store.
    pub fn deadline(&self) -> Deadline {
        self.stamp.deadline()
    }

    /// The version and deadline together.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// Whether the entry is still present at `now`.
    pub fn is_live(&self, now: SystemTime) -> bool {
        !self.deadline().has_passed(now)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("value", &format_args!("<{} bytes>", self.value.len()))
            .field("version", &self.version())
            .field("deadline", &self.deadline())
            .finish()
    }
}
