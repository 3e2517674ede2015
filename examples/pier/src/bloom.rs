use kvbag::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::Value;

/// Two filters travel in one answer.
pub(crate) const MAX_BYTES: u32 = 256 << 10;

const HASHES: u64 = 4;

/// A Bloom filter of join values. One without bytes lets everything through.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bloom(Vec<u8>);

impl Bloom {
    pub(crate) fn new(bytes: u32) -> Self {
        Self(vec![0; bytes as usize])
    }

    /// Each as a byte's place and a mask, by double hashing.
    fn bits(&self, value: &Value) -> impl Iterator<Item = (usize, u8)> + use<> {
        let (hash, len) = (u64::from_be_bytes(value.digest()), self.0.len() as u64 * 8);
        let (start, stride) = (hash >> 32, hash & 0xffff_ffff | 1);
        let bits = (0..HASHES).filter_map(move |n| (start + n * stride).checked_rem(len));
        bits.map(|bit| (bit as usize / 8, 1 << (bit % 8)))
    }

    pub(crate) fn insert(&mut self, value: &Value) {
        self.bits(value).for_each(|(at, mask)| self.0[at] |= mask);
    }

    pub(crate) fn may_contain(&self, value: &Value) -> bool {
        self.bits(value).all(|(at, mask)| self.0[at] & mask != 0)
    }

    pub(crate) fn union(self, other: &Self) -> Result<Self> {
        self.zip(other, |a, b| a | b)
    }

    pub(crate) fn intersection(self, other: &Self) -> Result<Self> {
        self.zip(other, |a, b| a & b)
    }

    fn zip(mut self, other: &Self, combine: fn(u8, u8) -> u8) -> Result<Self> {
        if self.0.len() != other.0.len() {
            return Err(ErrorKind::Corrupt.because("a node sent a Bloom filter of the wrong size"));
        }
        self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a = combine(*a, *b));
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_for_each_value_lets_about_two_percent_of_others_through() {
        let mut filter = Bloom::new(2000);
        (0..2000).for_each(|n| filter.insert(&n.into()));
        assert!((0..2000).all(|n| filter.may_contain(&n.into())));
        let strays = (2000..12_000).filter(|n| filter.may_contain(&(*n).into())).count();
        assert!((150..300).contains(&strays), "{strays}");
    }
}
