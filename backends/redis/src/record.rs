//! The string that holds an entry: `FF 6B 76`, the format (1), the version (16), the deadline in
//! Unix milliseconds (8, big-endian), then the value. `scripts/record.lua` has the same layout.

use bytes::{Buf, Bytes};
use kvbag_core::{
    Entry, Error, ErrorKind, Result, Version,
    store::{Deadline, Stamp},
};

/// No UTF-8 text starts like this.
const FORMAT: [u8; 4] = *b"\xFFkv\x01";

pub(crate) const HEADER_LEN: usize = 28;

pub(crate) fn header(stamp: Stamp) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    header[..4].copy_from_slice(&FORMAT);
    header[4..20].copy_from_slice(&stamp.version().to_bytes());
    header[20..].copy_from_slice(&stamp.deadline().unix_millis().to_be_bytes());
    header
}

pub(crate) fn stamp(record: &[u8]) -> Result<Stamp> {
    let parse = || {
        let (version, rest) = record.strip_prefix(&FORMAT)?.split_first_chunk()?;
        let deadline = Deadline::from_unix_millis(u64::from_be_bytes(*rest.first_chunk()?));
        Some(Stamp::new(Version::from_bytes(*version), deadline))
    };
    parse().ok_or_else(foreign)
}

pub(crate) fn entry(record: Vec<u8>) -> Result<Entry> {
    let stamp = stamp(&record)?;
    let mut value = Bytes::from(record);
    value.advance(HEADER_LEN);
    Ok(Entry::new(value, stamp))
}

pub(crate) fn foreign() -> Error {
    ErrorKind::Corrupt.because("the record is foreign or in an unknown format")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_layout_is_the_documented_one() {
        let stamp = Stamp::new(Version::from_bytes([7; 16]), Deadline::from_unix_millis(0x0102));
        let record = [&b"\xFFkv\x01"[..], &[7; 16], &[0, 0, 0, 0, 0, 0, 1, 2], b"value"].concat();
        assert_eq!(header(stamp), record[..HEADER_LEN]);
        assert_eq!(entry(record).unwrap(), Entry::new("value".into(), stamp));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_a_whole_header_in_this_format_decodes(format in 0..3u8, rest: Vec<u8>) {
            let record = [&FORMAT[..3], &[format], &rest].concat();
            let is_valid = format == 1 && record.len() >= HEADER_LEN;
            prop_assert_eq!(entry(record).is_ok(), is_valid);
        }
    }
}
