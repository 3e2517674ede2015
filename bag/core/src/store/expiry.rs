use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{Error, ErrorKind, Result, Version};

/// The first millisecond at which an entry is absent. Later deadlines compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deadline(u64);

impl Deadline {
    /// The deadline of an entry that does not expire.
    pub const NEVER: Self = Self(i64::MAX as u64);

    /// A deadline that has passed on every clock.
    pub const PAST: Self = Self(0);

    /// The end of the year 9999. Anything later counts as never, so conversions cannot overflow.
    const LATEST: u64 = 253_402_300_799_999;

    /// The deadline at `time`, rounded up to a millisecond.
    pub fn at(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let millis = u64::from(since.subsec_nanos().div_ceil(1_000_000));
        Self::from_unix_millis(since.as_secs().saturating_mul(1000).saturating_add(millis))
    }

    /// Reads a deadline back from [`unix_millis`](Self::unix_millis).
    pub const fn from_unix_millis(millis: u64) -> Self {
        if millis > Self::LATEST { Self::NEVER } else { Self(millis) }
    }

    /// Milliseconds since the Unix epoch. [`NEVER`](Self::NEVER) is `i64::MAX`, so that it sorts
    /// last in a signed column too.
    pub const fn unix_millis(self) -> u64 {
        self.0
    }

    /// The deadline as a time, or `None` for [`NEVER`](Self::NEVER).
    pub fn to_time(self) -> Option<SystemTime> {
        (self != Self::NEVER).then(|| UNIX_EPOCH + Duration::from_millis(self.0))
    }

    /// Whether an entry with this deadline is absent at `now`.
    #[inline]
    pub fn has_passed(self, now: SystemTime) -> bool {
        now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() >= u128::from(self.0)
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_time() {
            Some(time) => write!(f, "{}", humantime::format_rfc3339_millis(time)),
            None => f.write_str("never"),
        }
    }
}

/// A life that starts with a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// A whole number of milliseconds, at least one, from the moment of the write.
    For(Duration),
    /// Up to a deadline. If that has passed, the write leaves the key absent.
    Until(Deadline),
}

impl Lifetime {
    /// The deadline of an entry written at `now`.
    pub fn deadline(self, now: SystemTime) -> Deadline {
        match self {
            Self::For(duration) => now.checked_add(duration).map_or(Deadline::NEVER, Deadline::at),
            Self::Until(deadline) => deadline,
        }
    }
}

/// A [`Ttl`](crate::Ttl) as a backend gets it: checked, and resolved against the policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Replace whatever deadline the key had.
    Set(Lifetime),
    /// Keep the live entry's deadline.
    Keep {
        /// The life of a new entry. Without one, a write to an absent key is refused with
        /// [`Expiry::nothing_to_keep`], unless its condition has failed first.
        if_absent: Option<Lifetime>,
    },
}

impl Expiry {
    /// Replaces the key's deadline with this one.
    pub fn at(deadline: Deadline) -> Self {
        Self::Set(Lifetime::Until(deadline))
    }

    /// The deadline after a write at `now`, given that of the key's live entry.
    pub fn deadline(self, live: Option<Deadline>, now: SystemTime) -> Result<Deadline> {
        match (self, live) {
            (Self::Keep { .. }, Some(deadline)) => Ok(deadline),
            (Self::Keep { if_absent: None }, None) => Err(Self::nothing_to_keep()),
            (Self::Keep { if_absent: Some(lifetime) }, None) | (Self::Set(lifetime), _) => {
                Ok(lifetime.deadline(now))
            }
        }
    }

    /// The error for keeping the deadline of an absent key.
    pub fn nothing_to_keep() -> Error {
        ErrorKind::InvalidInput
            .because("Ttl::Keep found no entry, and the handle's policy has no TTL for a new one")
    }
}

/// What a write gives an entry besides its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    version: Version,
    deadline: Deadline,
}

impl Stamp {
    /// Assembles a stamp that was stored earlier.
    pub fn new(version: Version, deadline: Deadline) -> Self {
        Self { version, deadline }
    }

    /// A stamp with a new version.
    pub fn fresh(deadline: Deadline) -> Self {
        Self::new(Version::generate(), deadline)
    }

    /// The entry's version.
    pub fn version(self) -> Version {
        self.version
    }

    /// The entry's deadline.
    pub fn deadline(self) -> Deadline {
        self.deadline
    }
}
