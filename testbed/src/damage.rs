//! Inputs for the property tests of decoders.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

/// One of the `samples`, with up to two bytes at some place replaced by others.
///
/// Some replacements are a varint of 2^63 - 1, so a decoder that allocates by a length aborts.
pub fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let replacement = prop_oneof![
        vec(any::<u8>(), 0..6),
        // Tags and short lengths, which more often leave something that decodes.
        vec(0..4u8, 0..3),
        Just([&[0xff; 8][..], &[0x7f]].concat()),
    ];
    let damage = (select(samples), any::<Index>(), 0..3usize, replacement);
    damage.prop_map(|(mut bytes, at, cut, replacement)| {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + cut), replacement);
        bytes
    })
}
