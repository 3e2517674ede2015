use std::time::Duration;

use kvbag_core::{ErrorKind, Result, limits::MAX_TTL};

/// A pause that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    pub(crate) fn after(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        self.first.saturating_mul(2u32.saturating_pow(doublings)).min(self.longest)
    }

    pub(crate) fn check(self, what: &str) -> Result<()> {
        check_duration(what, self.first)?;
        check_duration(what, self.longest)?;
        if self.first > self.longest {
            return Err(ErrorKind::InvalidConfig
                .because(format!("the first pause of {what} must not exceed the longest")));
        }
        Ok(())
    }
}

pub(crate) fn check_duration(what: &str, duration: Duration) -> Result<()> {
    if duration.is_zero() || duration > MAX_TTL {
        return Err(ErrorKind::InvalidConfig
            .because(format!("{what} must be more than zero and at most ten years")));
    }
    Ok(())
}
