//! Finds the payloads in which a validator may take part.

use std::collections::BTreeSet;

use super::buffer::Position;
use crate::{Participants, ValidatorIndex};

/// Validators are indexed in blocks, as an entry for each would take more memory than a payload is
/// counted for.
const BLOCK_LEN: u64 = 64;
/// A payload in more blocks than this is a candidate for every validator, which bounds its entries.
const MAX_BLOCKS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Block {
    Numbered(u64),
    Any,
}

impl Block {
    fn of(validator: ValidatorIndex) -> Self {
        Self::Numbered(validator.get() / BLOCK_LEN)
    }

    fn all_of(participants: &Participants) -> Vec<Self> {
        let runs = participants.as_slice().chunk_by(|&a, &b| Self::of(a) == Self::of(b));
        let blocks: Vec<_> = runs.map(|run| Self::of(run[0])).take(MAX_BLOCKS + 1).collect();
        if blocks.len() > MAX_BLOCKS { vec![Self::Any] } else { blocks }
    }
}

#[derive(Default)]
pub(super) struct Participation(BTreeSet<(Block, Position)>);

impl Participation {
    pub(super) fn insert(&mut self, participants: &Participants, position: Position) {
        self.0.extend(Block::all_of(participants).into_iter().map(|block| (block, position)));
    }

    pub(super) fn remove(&mut self, participants: &Participants, position: Position) {
        for block in Block::all_of(participants) {
            self.0.remove(&(block, position));
        }
    }

    /// Every payload that has `validator`, and some that do not.
    pub(super) fn candidates(&self, validator: ValidatorIndex) -> BTreeSet<Position> {
        let within = |block| self.0.range((block, 0)..=(block, Position::MAX));
        let entries = within(Block::of(validator)).chain(within(Block::Any));
        entries.map(|&(_, position)| position).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_candidates_are_the_payloads_of_a_block_and_the_scattered_ones() {
        let scattered = Participants::new((0..100_u64).map(|number| number << 20)).unwrap();
        let mut index = Participation::default();
        for position in 0..10_000 {
            index.insert(&ValidatorIndex::from(position).into(), position);
        }
        index.insert(&scattered, 10_000);
        assert!(index.candidates(70.into()).into_iter().eq((64..128).chain([10_000])));
        assert_eq!(index.0.len(), 10_001);
        index.remove(&scattered, 10_000);
        assert!(index.candidates((1 << 20).into()).is_empty());
    }
}
