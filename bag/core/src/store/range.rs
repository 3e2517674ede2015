//! A range of a group's members: what a program asks for, and what a store gets.

use std::{
    fmt,
    ops::{self, Bound, RangeBounds},
};

use bytes::Bytes;

use super::{Cursor, Fingerprint, ScanOptions, ScanTarget, Space};
use crate::{Result, limits::MAX_NAME_LEN};

/// Which members of a group to list. Any Rust range of bytes or text converts into one.
///
/// ```
/// # use kvbag_core::RangeOptions;
/// let last_ten = RangeOptions::from("2026-01".."2027-01").with_reverse(true).with_limit(10);
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct RangeOptions {
    /// The lowest name. Every range is brought into this half-open form.
    start: Bytes,
    /// The lowest name above the range.
    end: Option<Bytes>,
    reverse: bool,
    limit: Option<usize>,
    names_only: bool,
    cursor: Option<Cursor>,
}

impl RangeOptions {
    fn between(start: Bound<&[u8]>, end: Bound<&[u8]>) -> Self {
        let start = match start {
            Bound::Included(name) => cut(name),
            Bound::Excluded(name) => successor(name),
            Bound::Unbounded => Bytes::new(),
        };
        let end = match end {
            Bound::Included(name) => Some(successor(name)),
            Bound::Excluded(name) => Some(cut(name)),
            Bound::Unbounded => None,
        };
        Self { start, end, ..Self::default() }
    }

    /// Lists from the highest member down.
    pub fn with_reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// Lists no more than `limit` members.
    pub fn with_limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Lets the store leave the entries out of a page.
    pub fn with_names_only(self, names_only: bool) -> Self {
        Self { names_only, ..self }
    }

    /// Goes on where a page of the same range ended.
    pub fn with_cursor(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { cursor: cursor.into(), ..self }
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        self.limit
    }
}

/// The lowest bytes above `name`, as far as a member can tell.
fn successor(name: &[u8]) -> Bytes {
    [&name[..name.len().min(MAX_NAME_LEN)], &[0]].concat().into()
}

/// Shortens a bound that is longer than any member, and keeps its place among them.
fn cut(bound: &[u8]) -> Bytes {
    if bound.len() > MAX_NAME_LEN { successor(bound) } else { Bytes::copy_from_slice(bound) }
}

macro_rules! from_ranges {
    ($($range:ty),+) => {$(
        impl<K: AsRef<[u8]>> From<$range> for RangeOptions {
            fn from(range: $range) -> Self {
                let start = RangeBounds::<K>::start_bound(&range).map(K::as_ref);
                Self::between(start, RangeBounds::<K>::end_bound(&range).map(K::as_ref))
            }
        }
    )+};
}

from_ranges!(
    ops::Range<K>,
    ops::RangeFrom<K>,
    ops::RangeInclusive<K>,
    ops::RangeTo<K>,
    ops::RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);

impl From<ops::RangeFull> for RangeOptions {
    fn from(_: ops::RangeFull) -> Self {
        Self::default()
    }
}

impl fmt::Debug for RangeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeOptions")
            .field("reverse", &self.reverse)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

/// One page's worth of a range, for [`scan_range`](super::KeyValueStore::scan_range). The cursor
/// has already narrowed its bounds.
#[derive(Clone)]
pub struct MemberRange<'a> {
    namespace: &'a str,
    group: &'a [u8],
    start: Bytes,
    end: Option<Bytes>,
    reverse: bool,
    options: ScanOptions,
}

/// A cursor is this, the direction (1), the length of the last name that was looked at (2,
/// big-endian), that name, and then the cursor of a scan if one stands in for the range.
const CURSOR_FORMAT: u8 = 1;

impl<'a> MemberRange<'a> {
    /// Resolves `options` for one group. A cursor that no range in this direction gave is refused.
    pub fn new(namespace: &'a str, group: &'a [u8], options: &RangeOptions) -> Result<Self> {
        let RangeOptions { mut start, mut end, reverse, limit, names_only, cursor } =
            options.clone();
        let shared = start.iter().zip(end.iter().flatten()).take_while(|(a, b)| a == b).count();
        let mut options =
            ScanOptions::default().with_prefix(&start[..shared]).with_names_only(names_only);
        if let Some(limit) = limit {
            options = options.with_limit(limit);
        }
        if let Some(cursor) = cursor {
            let (last, scan) = split(&cursor, reverse).ok_or_else(Cursor::malformed)?;
            options = options.with_cursor((!scan.is_empty()).then(|| Cursor::new(scan.to_vec())));
            match (last, reverse) {
                ([], _) => {}
                (_, false) => start = start.max(successor(last)),
                (_, true) => end = end.into_iter().chain([cut(last)]).min(),
            }
        }
        let end = end.map(|end| end.max(start.clone()));
        Ok(Self { namespace, group, start, end, reverse, options })
    }

    /// The namespace of the group.
    pub fn namespace(&self) -> &'a str {
        self.namespace
    }

    /// The group's name.
    pub fn group(&self) -> &'a [u8] {
        self.group
    }

    /// The scan target of the whole group.
    pub fn target(&self) -> ScanTarget<'a> {
        ScanTarget::Entries { namespace: self.namespace, space: Space::Group(self.group) }
    }

    /// The lowest name in the range. It may be empty, and is at most a byte longer than a member.
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// The lowest name above the range, if it has an end. It is never below the start.
    pub fn end(&self) -> Option<&[u8]> {
        self.end.as_deref()
    }

    /// Whether `name` is in the range.
    pub fn contains(&self, name: &[u8]) -> bool {
        self.start() <= name && self.end().is_none_or(|end| name < end)
    }

    /// Whether the members go from the highest down.
    pub fn is_reverse(&self) -> bool {
        self.reverse
    }

    /// The page's limit, and whether it needs values. A store can ignore the rest.
    pub fn options(&self) -> &ScanOptions {
        &self.options
    }

    /// The cursor of a page that has looked at every name up to `last`, in the range's direction.
    /// It holds only that name, and so means the same on any store.
    pub fn cursor_after(&self, last: &[u8]) -> Cursor {
        self.cursor_of_scan(last, None)
    }

    pub(super) fn cursor_of_scan(&self, last: &[u8], scan: Option<&Cursor>) -> Cursor {
        let len = u16::try_from(last.len()).unwrap_or(u16::MAX).to_be_bytes();
        let scan = scan.map_or(&[][..], Cursor::as_bytes);
        Cursor::new([&[CURSOR_FORMAT, self.reverse.into()][..], &len, last, scan].concat())
    }

    /// The same range for a layer's inner store, where the namespace may have another name.
    #[must_use]
    pub fn in_namespace<'b>(&self, namespace: &'b str) -> MemberRange<'b>
    where
        'a: 'b,
    {
        MemberRange { namespace, ..self.clone() }
    }

    pub(super) fn without_group(&self) -> MemberRange<'static> {
        let Self { start, end, reverse, options, .. } = self.clone();
        MemberRange { namespace: "", group: &[], start, end, reverse, options }
    }

    /// The same range for another store than the one that gave the cursor. It is exported for
    /// `kvbag::migration` alone.
    #[doc(hidden)]
    #[must_use]
    pub fn for_any_store(&self) -> Self {
        Self { options: self.options.clone().with_cursor(None), ..self.clone() }
    }
}

/// The last name and the scan's cursor.
fn split(cursor: &Cursor, reverse: bool) -> Option<(&[u8], &[u8])> {
    let rest = cursor.as_bytes().strip_prefix(&[CURSOR_FORMAT, reverse.into()])?;
    let (&len, rest) = rest.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(len).into())
}

impl fmt::Debug for MemberRange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemberRange")
            .field("namespace", &self.namespace)
            .field("group", &Fingerprint(self.group))
            .field("reverse", &self.reverse)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resumed(cursor: &'static str, reverse: bool) -> MemberRange<'static> {
        let options = RangeOptions::default().with_reverse(reverse);
        MemberRange::new("app", b"group", &options.with_cursor(Cursor::new(cursor))).unwrap()
    }

    #[test]
    fn a_cursor_of_format_1_is_read_whole() {
        let (forwards, backwards) = ("\x01\0\0\x03bob", "\x01\x01\0\x03bob");
        let range = resumed(forwards, false);
        assert_eq!((range.start(), range.end()), (&b"bob\0"[..], None));
        assert_eq!(range.cursor_after(b"bob"), Cursor::new(forwards));

        let range = resumed(backwards, true);
        assert_eq!((range.start(), range.end()), (&b""[..], Some(&b"bob"[..])));
        assert_eq!(range.cursor_after(b"bob"), Cursor::new(backwards));

        let (with_scan, scan) = ("\x01\0\0\x03bobscan", Cursor::new("scan"));
        let range = resumed(with_scan, false);
        assert_eq!((range.start(), range.options().cursor()), (&b"bob\0"[..], Some(&scan)));
        assert_eq!(range.cursor_of_scan(b"bob", Some(&scan)), Cursor::new(with_scan));
    }
}
