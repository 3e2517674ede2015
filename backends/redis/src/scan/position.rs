use bytes::{Buf, BufMut};
use kvbag_core::{Result, store::Cursor};

const FORMAT: u8 = b'w';

/// How far a walk over the primaries has come. It travels in a [`Cursor`].
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    /// A digest of the slot map, by which `primary` counts.
    pub(super) layout: u64,
    /// A digest of what each node of a cluster said of itself at the start.
    pub(super) shape: u64,
    /// The index of the primary being walked, or `None` after the last.
    pub(super) primary: Option<u16>,
    /// A digest of the run id of the server that issued `scan_cursor`.
    pub(super) run: u64,
    pub(super) scan_cursor: u64,
    /// Found, but not yet listed. `SCAN` may give more than a page, and cannot be repeated.
    pub(crate) names: Vec<Vec<u8>>,
}

impl Position {
    /// `None` at the end.
    pub(crate) fn into_cursor(self) -> Option<Cursor> {
        if self.primary.is_none() && self.names.is_empty() {
            return None;
        }
        let mut bytes = vec![FORMAT];
        bytes.put_u16(self.primary.unwrap_or(u16::MAX));
        for number in [self.layout, self.shape, self.run, self.scan_cursor] {
            bytes.put_u64(number);
        }
        for name in self.names {
            bytes.put_u32(u32::try_from(name.len()).unwrap_or(u32::MAX));
            bytes.extend(name);
        }
        Some(Cursor::new(bytes))
    }

    pub(super) fn from_cursor(cursor: &Cursor) -> Result<Self> {
        let parse = || {
            let mut rest = cursor.as_bytes().strip_prefix(&[FORMAT])?;
            let mut position = Self {
                primary: Some(rest.try_get_u16().ok()?).filter(|&index| index != u16::MAX),
                layout: rest.try_get_u64().ok()?,
                shape: rest.try_get_u64().ok()?,
                run: rest.try_get_u64().ok()?,
                scan_cursor: rest.try_get_u64().ok()?,
                names: Vec::new(),
            };
            while !rest.is_empty() {
                let len = usize::try_from(rest.try_get_u32().ok()?).ok()?;
                position.names.push(rest.split_off(..len)?.to_vec());
            }
            Some(position)
        };
        parse().ok_or_else(Cursor::malformed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_saved_cursor_is_read_whole() {
        let saved = "770001000000000000000200000000000000030000000000000004\
                     0000000000000005000000026162";
        let (primary, names) = (Some(1), vec![b"ab".to_vec()]);
        assert_eq!(
            Position::from_cursor(&saved.parse().unwrap()).unwrap(),
            Position { primary, layout: 2, shape: 3, run: 4, scan_cursor: 5, names }
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_position_survives_its_cursor(primary in 0..9u16, numbers: [u64; 4], names: [Vec<u8>; 3]) {
            let [layout, shape, run, scan_cursor] = numbers;
            let position = || {
                let (primary, names) = (Some(primary), names.to_vec());
                Position { layout, shape, primary, run, scan_cursor, names }
            };
            let cursor = position().into_cursor().unwrap();
            prop_assert_eq!(Position::from_cursor(&cursor).unwrap(), position());
        }

        #[test]
        fn a_forged_cursor_yields_no_more_than_it_holds(rest: Vec<u8>) {
            let cursor = Cursor::new([&[FORMAT], &rest[..]].concat());
            if let Ok(position) = Position::from_cursor(&cursor) {
                prop_assert!(position.names.concat().len() <= rest.len());
            }
        }
    }
}
