use std::time::{Duration, SystemTime};

use humantime::format_duration;

use crate::{
    ErrorKind, Result,
    limits::MAX_TTL,
    store::{Deadline, Expiry, Lifetime},
};

/// How long a written entry lives. A [`Duration`] or a [`SystemTime`] converts into one.
///
/// Precision is a millisecond, rounded up, and the limit is [ten years](MAX_TTL).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ttl {
    /// For this long from the write. Zero is refused.
    After(Duration),
    /// Until this time. One in the past makes the write a delete.
    Until(SystemTime),
    /// Without expiry.
    Forever,
    /// As long as the entry that it replaces. An absent key takes the [`Policy`]'s TTL, and is
    /// refused if there is none, so that an expired session cannot come back immortal.
    Keep,
    /// The [`Policy`]'s default, else its maximum, else forever.
    Default,
}

impl From<Duration> for Ttl {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

impl From<SystemTime> for Ttl {
    fn from(time: SystemTime) -> Self {
        Self::Until(time)
    }
}

/// A handle's retention rules. They bind writes through that handle and are not stored.
///
/// ```
/// # use std::time::Duration;
/// # use kvbag_core::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let bag = Bag::new(kvbag_memory::MemoryConfig::new().open().await?);
/// let day = Duration::from_secs(24 * 60 * 60);
/// let sessions = bag.with_policy(Policy::new().with_max_ttl(day))?;
/// sessions.set("alice", "token", Ttl::Default).await?;
/// assert!(sessions.set("bob", "token", Ttl::Forever).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    default_ttl: Option<Duration>,
    max_ttl: Option<Duration>,
}

impl Policy {
    /// No default and no maximum.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what [`Ttl::Default`] means.
    pub fn with_default_ttl(self, ttl: Duration) -> Self {
        Self { default_ttl: Some(ttl), ..self }
    }

    /// Refuses writes that ask for a longer life, [`Ttl::Forever`] included. [`Ttl::Keep`] and an
    /// increment ask for none, and leave the expiry that another handle gave a live entry.
    pub fn with_max_ttl(self, ttl: Duration) -> Self {
        Self { max_ttl: Some(ttl), ..self }
    }

    /// The default TTL, if one is set.
    pub fn default_ttl(&self) -> Option<Duration> {
        self.default_ttl
    }

    /// The maximum TTL, if one is set.
    pub fn max_ttl(&self) -> Option<Duration> {
        self.max_ttl
    }

    /// Applies `stricter` on top of this policy. What it leaves unset is inherited.
    pub(crate) fn tightened(self, stricter: Self) -> Result<Self> {
        let max_ttl = match stricter.max_ttl {
            Some(max) => Some(self.admit(max)?),
            None => self.max_ttl,
        };
        let capped = Self { default_ttl: None, max_ttl };
        let default_ttl = match stricter.default_ttl {
            Some(default) => Some(capped.admit(default)?),
            None => self.default_ttl.map(|default| default.min(max_ttl.unwrap_or(default))),
        };
        Ok(Self { default_ttl, max_ttl })
    }

    /// `now` is a function because most writes can do without reading the clock.
    pub(crate) fn resolve(&self, ttl: Ttl, now: impl FnOnce() -> SystemTime) -> Result<Expiry> {
        const FOREVER: Lifetime = Lifetime::Until(Deadline::NEVER);
        let own = self.default_ttl.or(self.max_ttl).map(Lifetime::For);
        Ok(match ttl {
            Ttl::After(duration) => Expiry::Set(Lifetime::For(self.admit(duration)?)),
            Ttl::Until(time) => {
                let deadline = Deadline::at(time);
                match time.duration_since(now()) {
                    Ok(left) if !left.is_zero() => {
                        self.admit(left)?;
                        Expiry::Set(Lifetime::Until(deadline))
                    }
                    // Rounding up must not give a time just past another millisecond of life.
                    _ => Expiry::Set(Lifetime::Until(Deadline::PAST)),
                }
            }
            Ttl::Forever => match self.max_ttl {
                Some(max) => return Err(past_the_maximum("no expiry", max)),
                None => Expiry::Set(FOREVER),
            },
            Ttl::Keep => Expiry::Keep { if_absent: own },
            Ttl::Default => Expiry::Set(own.unwrap_or(FOREVER)),
        })
    }

    fn admit(&self, duration: Duration) -> Result<Duration> {
        let duration = checked_duration(duration)?;
        match self.max_ttl {
            Some(max) if duration > max => {
                Err(past_the_maximum(&format!("a TTL of {}", format_duration(duration)), max))
            }
            _ => Ok(duration),
        }
    }
}

fn past_the_maximum(asked: &str, max: Duration) -> crate::Error {
    let max = format_duration(max);
    ErrorKind::InvalidInput.because(format!("{asked} is past this handle's maximum TTL of {max}"))
}

/// Checks the limits and rounds up to a millisecond.
pub(crate) fn checked_duration(duration: Duration) -> Result<Duration> {
    if duration.is_zero() {
        return Err(ErrorKind::InvalidInput.because("a TTL must not be zero"));
    }
    if duration > MAX_TTL {
        return Err(ErrorKind::InvalidInput.because("a TTL must not be longer than ten years"));
    }
    let millis = u64::from(duration.subsec_nanos().div_ceil(1_000_000));
    Ok(Duration::from_millis(duration.as_secs() * 1000 + millis))
}
