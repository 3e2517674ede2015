//! What the cache stores under a key: the format (1), the generation (16), two deadlines in Unix
//! milliseconds (8 each, big-endian), and then 0, or 1 and the value.

use kvbag_core::{Bytes, Version, store::Deadline};

const FORMAT: u8 = 1;

/// Stands for one unbroken life of a key's record. An invalidation deletes the record, and so ends
/// its generation for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Generation(Version);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) generation: Generation,
    /// When the value turns stale. It is `NEVER` if the record expires at that moment anyway.
    pub(super) fresh_until: Deadline,
    /// Until when others leave the loading to whoever wrote this.
    pub(super) loading_until: Deadline,
    pub(super) value: Option<Bytes>,
}

impl Record {
    pub(super) fn empty(generation: Generation) -> Self {
        Self { generation, fresh_until: Deadline::PAST, loading_until: Deadline::PAST, value: None }
    }

    pub(super) fn of_new_generation() -> Self {
        Self::empty(Generation(Version::generate()))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let [fresh, loading] =
            [self.fresh_until, self.loading_until].map(|it| it.unix_millis().to_be_bytes());
        let (generation, filled) = (self.generation.0.to_bytes(), u8::from(self.value.is_some()));
        let value = self.value.as_deref().unwrap_or_default();
        [&[FORMAT][..], &generation, &fresh, &loading, &[filled], value].concat()
    }

    /// `None` for any other bytes, which the cache replaces.
    #[inline]
    pub(super) fn decode(mut stored: Bytes) -> Option<Self> {
        let (&generation, rest) = stored.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let (&fresh, rest) = rest.split_first_chunk()?;
        let (&loading, rest) = rest.split_first_chunk()?;
        let (&filled, value) = rest.split_first().filter(|(filled, _)| **filled <= 1)?;
        let header_len = stored.len() - value.len();
        bytes::Buf::advance(&mut stored, header_len);
        let deadline = |millis| Deadline::from_unix_millis(u64::from_be_bytes(millis));
        Some(Self {
            generation: Generation(Version::from_bytes(generation)),
            fresh_until: deadline(fresh),
            loading_until: deadline(loading),
            value: (filled == 1).then_some(stored),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_that_of_format_1() {
        let stored = [&[1][..], &[7; 16], b"\0\0\0\0\0\0\x01\x02", &[0; 8], b"\x01{}"].concat();
        let record = Record {
            generation: Generation(Version::from_bytes([7; 16])),
            fresh_until: Deadline::from_unix_millis(0x0102),
            loading_until: Deadline::PAST,
            value: Some("{}".into()),
        };
        assert_eq!(record.encode(), stored);
        assert_eq!(Record::decode(stored.clone().into()), Some(record));
        assert!((0..34).all(|len| Record::decode(stored[..len].to_vec().into()).is_none()));
    }

    #[test]
    fn a_first_load_is_stored_in_format_1() {
        let stored = [&[1][..], &[7; 16], &[0; 8], b"\0\0\0\0\0\0\x03\x04", b"\0"].concat();
        let record = Record {
            loading_until: Deadline::from_unix_millis(0x0304),
            ..Record::empty(Generation(Version::from_bytes([7; 16])))
        };
        assert_eq!(record.encode(), stored);
        assert_eq!(Record::decode(stored.into()), Some(record));
    }
}
