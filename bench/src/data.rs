//! The keys and values that every contender gets.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Result, ensure};
use rand::RngExt;

pub const KEYS: usize = 100_000;
pub const VALUE_LEN: usize = 100;
pub const LARGE_VALUE_LEN: usize = 256 << 10;
pub const KEY_LEN: usize = 16;
pub const TTL: Duration = Duration::from_secs(24 * 3600);

/// In one buffer, so that picking a key costs all contenders little.
static NAMES: LazyLock<String> =
    LazyLock::new(|| (0..10 * KEYS).map(|number| format!("user:{number:011}")).collect());

/// Random, so that no store can compress its values away.
static NOISE: LazyLock<Vec<u8>> =
    LazyLock::new(|| rand::rng().random_iter().take(4 * LARGE_VALUE_LEN).collect());

#[inline]
pub fn key(number: usize) -> &'static str {
    &NAMES[number * KEY_LEN..][..KEY_LEN]
}

#[inline]
pub fn value(number: usize) -> &'static [u8] {
    &NOISE[number * VALUE_LEN % LARGE_VALUE_LEN..][..VALUE_LEN]
}

pub fn large_value(number: usize) -> &'static [u8] {
    &NOISE[number % LARGE_VALUE_LEN..][..LARGE_VALUE_LEN]
}

/// A miss is cheaper than a hit, so it would flatter whoever gave it.
#[inline]
pub fn expect_hit(len: Option<usize>) -> Result<()> {
    ensure!(len >= Some(VALUE_LEN), "a read missed");
    Ok(())
}
