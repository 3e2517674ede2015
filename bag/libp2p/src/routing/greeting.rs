//! What nodes say on meeting and at each heartbeat: their addresses, as a list in postcard.
//!
//! libp2p's identify tells as much, but is not answered, so a node that joins could not know when
//! its neighbours have taken it in.

use bytes::Bytes;
use libp2p::Multiaddr;

pub(super) const MAX_LEN: usize = 2048;
const MAX_ADDRESSES: usize = 8;

pub(super) fn encode<'a>(addresses: impl IntoIterator<Item = &'a Multiaddr>) -> Bytes {
    let addresses: Vec<&[u8]> =
        addresses.into_iter().take(MAX_ADDRESSES).map(AsRef::as_ref).collect();
    // Slices always serialize.
    postcard::to_stdvec(&addresses).unwrap_or_default().into()
}

pub(super) fn decode(bytes: &[u8]) -> Option<Vec<Multiaddr>> {
    let (addresses, rest) = postcard::take_from_bytes::<Vec<&[u8]>>(bytes).ok()?;
    if bytes.len() > MAX_LEN || addresses.len() > MAX_ADDRESSES || !rest.is_empty() {
        return None;
    }
    addresses.iter().map(|address| Multiaddr::try_from(address.to_vec()).ok()).collect()
}

#[cfg(test)]
mod tests {
    use kvbag_testbed::damaged;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const SAMPLE: &[u8] = b"\x01\x08\x04\x7f\x00\x00\x01\x06\x0f\xa1";

    #[test]
    fn a_greeting_of_version_1_is_written_and_read() {
        let addresses = vec!["/ip4/127.0.0.1/tcp/4001".parse().unwrap()];
        assert_eq!(encode(&addresses), SAMPLE);
        assert_eq!(decode(SAMPLE), Some(addresses));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn a_damaged_greeting_decodes_to_no_more_than_its_bytes(bytes in damaged(vec![SAMPLE.into()])) {
            prop_assert!(decode(&bytes).is_none_or(|it| encode(&it).len() <= bytes.len()));
        }
    }
}
