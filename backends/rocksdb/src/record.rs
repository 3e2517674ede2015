//! The stored form of an entry, which is the kit's with the mark `kvb`, and the two markers that
//! can stand in its place.

use kvbag_core::{
    Entry, Result,
    store::kit::{Record, RecordFormat},
};

use crate::messages::{UNNAMED_FILE, damaged};

const FORMAT: RecordFormat = RecordFormat::new(*b"kvb", 1);

/// Stands for a value that damage has destroyed. The name of the damaged file follows.
const LOST: &[u8] = b"kvb-lost ";

/// Stands for no entry, in a [lost range](crate::damage::lost_ranges), where a missing key would
/// be in doubt.
pub(crate) const ABSENT: &[u8] = b"kvb-absent";

#[inline]
pub(crate) fn decode(stored: &[u8]) -> Result<Record<'_>> {
    FORMAT.decode(stored).map_err(|foreign| match stored.strip_prefix(LOST) {
        Some(file) => damaged(&String::from_utf8_lossy(file)),
        None => foreign,
    })
}

/// Replaces the contents of `buffer` with the record of `entry`.
pub(crate) fn encode(entry: &Entry, buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.extend_from_slice(&FORMAT.header(entry.stamp()));
    buffer.extend_from_slice(entry.value());
}

pub(crate) fn lost_in(file: Option<&str>) -> Vec<u8> {
    [LOST, file.unwrap_or(UNNAMED_FILE).as_bytes()].concat()
}

pub(crate) fn is_lost(stored: &[u8]) -> bool {
    stored.starts_with(LOST)
}

#[cfg(test)]
mod tests {
    use kvbag_core::{
        ErrorKind, Version,
        store::{Deadline, Stamp},
    };
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_layout_is_that_of_format_1() {
        let stamp = Stamp::new(Version::from_bytes([7; 16]), Deadline::from_unix_millis(0x0102));
        let mut stored = Vec::new();
        encode(&Entry::new("hi".into(), stamp), &mut stored);
        assert_eq!(stored, [&b"kvb\x01"[..], &[7; 16], b"\0\0\0\0\0\0\x01\x02hi"].concat());
    }

    #[test]
    fn the_markers_are_those_of_format_1() {
        let lost = b"kvb-lost 000008.sst";
        assert_eq!(lost_in(Some("000008.sst")), lost);
        assert!(is_lost(lost));
        assert!(decode(lost).is_err_and(|error| error.message().contains("000008.sst")));
        assert_eq!(ABSENT, b"kvb-absent");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_entry_reads_back(value: Vec<u8>, version: [u8; 16], millis in 0..1u64 << 48) {
            let stamp = Stamp::new(Version::from_bytes(version), Deadline::from_unix_millis(millis));
            let (entry, mut stored) = (Entry::new(value.into(), stamp), Vec::new());
            encode(&entry, &mut stored);
            prop_assert_eq!(decode(&stored)?.to_entry(), entry);
        }

        #[test]
        fn only_a_whole_header_in_format_1_decodes(kept in 0..=4usize, rest: Vec<u8>) {
            let stored = [&b"kvb\x01"[..kept], &rest].concat();
            let whole = stored.starts_with(b"kvb\x01") && stored.len() >= 28;
            let refusal = decode(&stored).err().map(|error| error.kind());
            prop_assert_eq!(refusal, (!whole).then_some(ErrorKind::Corrupt));
        }
    }
}
