//! Scans and ranges. A cursor is a key, so no iterator outlives its page.

use std::{collections::BTreeSet, ops::Range, time::SystemTime};

use bytes::Bytes;
use kvbag_core::{
    Result,
    store::{
        Address, Cursor, Listed, MemberRange, Page, ScanOptions, ScanTarget, Space,
        kit::{Lane, Next, OrderedScan, prefix_end},
    },
};
use rocksdb::{DB, ReadOptions};

use crate::{
    damage::lost_ranges::{LostRange, LostRanges},
    horizon::Reading,
    messages::translate,
    record::{self, ABSENT},
};

/// The cursor after the last page of a scan that may have missed keys. No address begins so.
const ONLY_LOST_KEYS_LEFT: &[u8] = b"\xFFlost";

/// A page ends short once it has read this much, listed or not.
const MAX_READ_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Scan<'a> {
    Whole(ScanTarget<'a>, &'a ScanOptions),
    Range(&'a MemberRange<'a>),
}

impl Scan<'_> {
    pub(crate) fn lane(&self) -> Lane {
        match *self {
            Self::Whole(ScanTarget::Entries { namespace, space: group @ Space::Group(_) }, _) => {
                Lane::of(namespace, group)
            }
            Self::Whole(..) => Lane::Ordinary,
            Self::Range(range) => Lane::of(range.namespace(), Space::Group(range.group())),
        }
    }

    /// Prepares a page of what is live at `now`.
    pub(crate) fn page_at(&self, now: SystemTime) -> Result<PageRead> {
        let (scan, whole) = match *self {
            Self::Whole(target, options) => {
                (OrderedScan::new(target, options, now)?, Some(keys_of(target, options)?))
            }
            Self::Range(range) => (OrderedScan::of_range(range, now)?, None),
        };
        Ok(PageRead { scan, whole, now })
    }

    /// The end of a scan that has given all that can be read, if this is one. It fails while keys
    /// that it should have listed may be lost.
    pub(crate) fn end(&self, lost: &LostRanges) -> Option<Result<Page>> {
        let Self::Whole(target, options) = *self else { return None };
        options.cursor().filter(|cursor| cursor.as_bytes() == ONLY_LOST_KEYS_LEFT)?;
        let (keys, mut names) = (keys_of(target, options).ok()?, BTreeSet::new());
        for range in lost.matching(|range| overlaps(range, &keys)) {
            let Some(address) = spanning(target, &range) else {
                return Some(Err(range.incomplete_scan()));
            };
            let name = target.name_for(address).filter(|name| name.starts_with(options.prefix()));
            names.extend(name.map(Bytes::copy_from_slice));
        }
        let mut page = Page::default();
        names.into_iter().for_each(|name| page.push(Listed::name_only(name)));
        Some(Ok(page))
    }
}

/// The keys that a scan covers, from its first page to its last.
fn keys_of(target: ScanTarget<'_>, options: &ScanOptions) -> Result<Range<Vec<u8>>> {
    let whole =
        OrderedScan::new(target, &options.clone().with_cursor(None), SystemTime::UNIX_EPOCH)?;
    Ok(whole.start().to_vec()..whole.end())
}

fn overlaps(lost: &LostRange, keys: &Range<Vec<u8>>) -> bool {
    lost.keys.end > keys.start && lost.keys.start < keys.end
}

/// An address whose group or namespace takes in all of `range`, and so is all that it can hide.
fn spanning<'a>(target: ScanTarget<'_>, range: &'a LostRange) -> Option<Address<'a>> {
    let first = Address::decode(&range.keys.start).ok()?;
    let (namespace, space) = (first.namespace(), first.space());
    let mut prefix = ScanTarget::Entries { namespace, space }.encoded_prefix();
    match target {
        ScanTarget::Entries { .. } => return None,
        ScanTarget::Groups { .. } => {}
        ScanTarget::Namespaces => prefix.truncate(1 + namespace.len()),
    }
    (range.keys.end <= prefix_end(&prefix)?).then_some(first)
}

/// One page's worth of a scan, in a form that can move to a blocking thread.
pub(crate) struct PageRead {
    scan: OrderedScan,
    /// The keys of the whole scan, unless it is a range.
    whole: Option<Range<Vec<u8>>>,
    now: SystemTime,
}

impl PageRead {
    /// `horizon` must have been read before this call. The outer error is RocksDB's, and the inner
    /// one is for keys that are known to be lost.
    pub(crate) fn read(
        self,
        db: &DB,
        lost: &LostRanges,
        horizon: SystemTime,
    ) -> Result<Reading<Result<Page>>> {
        let Self { mut scan, whole, now } = self;
        let asked = scan.start().to_vec()..scan.end();
        let mut bounds = ReadOptions::default();
        bounds.set_iterate_range(asked.clone());
        let mut records = db.raw_iterator_opt(bounds);
        if scan.is_reverse() {
            records.seek_to_last()
        } else {
            records.seek(scan.start())
        }

        let mut read = 0;
        while let Some((key, stored)) = records.item() {
            if read >= MAX_READ_BYTES {
                scan.cut_short();
                break;
            }
            read += key.len() + stored.len();
            let record = record::decode(stored);
            let deadline = record.as_ref().ok().map(|record| record.stamp().deadline());
            if deadline.is_some_and(|it| it.has_passed(now) && !it.has_passed(horizon)) {
                return Ok(Reading::Unsettled);
            }
            match if stored == ABSENT { scan.skip(key) } else { scan.offer(key, record) } {
                Next::Key if scan.is_reverse() => records.prev(),
                Next::Key => records.next(),
                Next::Seek => records.seek(scan.start()),
                Next::Stop => break,
            }
        }
        records.status().map_err(translate)?;

        let covered = match scan.is_reverse() {
            true => scan.end()..asked.end.clone(),
            false => asked.start.clone()..scan.start().to_vec(),
        };
        let page = scan.into_page();
        let is_last = page.next().is_none();
        Ok(Reading::Final(match whole {
            // A scan first gives all that can be read, so that a dump saves it.
            Some(keys) if is_last && !lost.matching(|it| overlaps(it, &keys)).is_empty() => {
                Ok(page.with_next(Cursor::new(ONLY_LOST_KEYS_LEFT)))
            }
            Some(_) => Ok(page),
            // A range promises an order, so it cannot go on past a gap.
            None => {
                let keys = if is_last { asked } else { covered };
                let gaps = lost.matching(|it| overlaps(it, &keys));
                gaps.first().map_or(Ok(page), |gap| Err(gap.incomplete_scan()))
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_cursor_that_leaves_only_lost_keys_ends_the_scan() {
        let options = ScanOptions::default().with_cursor(Cursor::new(&b"\xFFlost"[..]));
        let end = Scan::Whole(ScanTarget::Namespaces, &options).end(&LostRanges::default());
        let page = end.unwrap().unwrap();
        assert!(page.items().is_empty() && page.next().is_none());
    }
}
