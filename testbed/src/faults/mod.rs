//! The fault scenarios that every network backend must pass.

mod holders;
mod increments;
mod recovery;

pub use holders::{act_as_lock_holder_if_asked, stale_lock_holders_are_refused};
pub use increments::{Tally, increments_apply_at_most_once};
pub use recovery::works_again_within;
