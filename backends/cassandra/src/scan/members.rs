//! The members of one group: a slice of one partition.

use std::time::SystemTime;

use bytes::Bytes;
use kvbag_core::{
    Result,
    limits::MAX_NAME_LEN,
    store::{Cursor, MemberRange, Page, ScanOptions},
};

use super::{
    Candidate, RowLimit, fill,
    span::{Names, Span},
    unless_too_wide, unreadable_range,
};
use crate::{
    lanes::Reply,
    table::{Partition, Reader, Stored, decode_member, rows_of},
};

/// Starts a cursor. The last name listed follows.
const CURSOR_TAG: u8 = b'm';

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Rising,
    Falling,
}

/// A [`MemberRange`] that can move to another task.
pub(crate) struct Range {
    group: Partition,
    names: Names,
    order: Order,
    options: ScanOptions,
}

impl Range {
    pub(crate) fn of(range: &MemberRange<'_>) -> Self {
        Self {
            group: Partition::new(range.namespace(), Partition::GROUP, range.group()),
            names: Names::new(range.start(), range.end().map(<[u8]>::to_vec)),
            order: if range.is_reverse() { Order::Falling } else { Order::Rising },
            options: range.options().clone(),
        }
    }

    /// The first page, and the last name that it looked at if more may follow.
    pub(crate) async fn page(self, reader: Reader) -> Result<(Page, Option<Vec<u8>>)> {
        let Self { group, names, order, options } = self;
        let page = list(&reader, &group, names, order, &options).await?;
        let last = page.next().map(last_listed).transpose()?.map(<[u8]>::to_vec);
        Ok((page, last))
    }
}

pub(super) async fn page(
    reader: &Reader,
    group: &Partition,
    options: &ScanOptions,
) -> Result<Page> {
    let mut names = Names::with_prefix(options.prefix());
    if let Some(cursor) = options.cursor() {
        names = names.after(last_listed(cursor)?);
    }
    list(reader, group, names, Order::Rising, options).await
}

async fn list(
    reader: &Reader,
    group: &Partition,
    names: Names,
    order: Order,
    options: &ScanOptions,
) -> Result<Page> {
    let mut page = Page::default();
    let mut walk = Walk::new(reader, group, names, order, options.limit());
    while let Some(members) = walk.next().await? {
        let candidates = members.into_iter().map(|(member, stored)| Candidate {
            name: Bytes::copy_from_slice(&member),
            cursor: cursor_after(&member),
            row: (!options.is_names_only()).then(|| (group.clone(), member, stored)),
        });
        if let Some(next) = fill(reader, &mut page, options, candidates.collect()).await? {
            return Ok(page.with_next(next));
        }
    }
    Ok(page)
}

fn cursor_after(member: &[u8]) -> Cursor {
    Cursor::new([&[CURSOR_TAG], member].concat())
}

fn last_listed(cursor: &Cursor) -> Result<&[u8]> {
    let last = cursor.as_bytes().strip_prefix(&[CURSOR_TAG]);
    last.filter(|last| last.len() <= MAX_NAME_LEN).ok_or_else(Cursor::malformed)
}

pub(super) async fn has_any(reader: &Reader, group: &Partition) -> Result<bool> {
    let mut walk = Walk::new(reader, group, Names::with_prefix(&[]), Order::Rising, 16);
    while let Some(members) = walk.next().await? {
        if !members.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Walk<'a> {
    reader: &'a Reader,
    group: &'a Partition,
    order: Order,
    /// What is left to read. The next range is at the end.
    ahead: Vec<Names>,
    limit: RowLimit,
}

impl<'a> Walk<'a> {
    fn new(
        reader: &'a Reader,
        group: &'a Partition,
        names: Names,
        order: Order,
        rows: usize,
    ) -> Self {
        Self { reader, group, order, ahead: vec![names], limit: RowLimit::at_least(rows) }
    }

    /// The next live members, which may be none, or `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<(Bytes, Stored)>>> {
        while let Some(names) = self.ahead.pop() {
            if names.is_empty() {
                continue;
            }
            let Some(reply) = unless_too_wide(self.read(&names), self.read(&names.start())).await?
            else {
                let mut pieces = names.pieces().ok_or_else(unreadable_range)?;
                if self.order == Order::Falling {
                    pieces.reverse();
                }
                self.ahead.extend(pieces);
                continue;
            };
            let mut rows: Vec<_> = rows_of(reply)?.into_iter().map(decode_member).collect();
            if let Some((last, _)) = rows.get(self.limit.0 - 1) {
                self.ahead.push(match self.order {
                    Order::Rising => names.after(last),
                    Order::Falling => names.below(last),
                });
                self.limit = self.limit.doubled();
            }
            let now = SystemTime::now();
            rows.retain(|(member, stored)| {
                self.group.address(member).is_some() && !stored.is_absent(now)
            });
            return Ok(Some(rows));
        }
        Ok(None)
    }

    async fn read(&self, names: &Names) -> Result<Reply> {
        let Partition { namespace, space, name } = self.group;
        let values = (namespace, space, name, &names.from, &names.before, self.limit.bound());
        let statement = match self.order {
            Order::Rising => &self.reader.table.statements.members_rising,
            Order::Falling => &self.reader.table.statements.members_falling,
        };
        self.reader.list_members(self.group, statement, values, self.limit.0).await
    }
}

#[cfg(test)]
mod tests {
    use kvbag_core::ErrorKind;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_saved_cursor_is_read_whole() {
        let saved = Cursor::new("mapple");
        assert_eq!(last_listed(&saved).unwrap(), b"apple");
        assert_eq!(cursor_after(b"apple"), saved);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cursor_is_refused_or_read_exactly(
            tag in b'l'..b'o',
            rest in vec(any::<u8>(), 0..2 * MAX_NAME_LEN),
        ) {
            let cursor = Cursor::new([&[tag], &rest[..]].concat());
            match last_listed(&cursor) {
                Ok(last) => {
                    prop_assert!(last.len() <= MAX_NAME_LEN);
                    prop_assert_eq!(&cursor_after(last), &cursor);
                }
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput),
            }
        }
    }
}
