//! The members of one group: a slice of one partition.

use std::time::SystemTime;

use bytes::Bytes;
use kvbag_core::{
    Result,
    limits::MAX_NAME_LEN,
    store::{Cursor, Page, ScanOptions},
};

use super::{
    Candidate, Reply, RowLimit, fill, impassable,
    span::{Names, Span},
    unless_too_wide,
};
use crate::table::{Partition, Stored, Table, decode_member, rows_of};

/// Starts a cursor. The last name listed follows.
const CURSOR_TAG: u8 = b'm';

pub(super) async fn page(table: &Table, group: &Partition, options: &ScanOptions) -> Result<Page> {
    let mut page = Page::default();
    let mut names = Names::with_prefix(options.prefix());
    if let Some(cursor) = options.cursor() {
        names = names.after(last_listed(cursor)?);
    }
    let mut walk = Walk::new(table, group, names, options.limit());
    while let Some(members) = walk.next().await? {
        let candidates = members.into_iter().map(|(member, stored)| Candidate {
            name: Bytes::copy_from_slice(&member),
            cursor: cursor_after(&member),
            row: (!options.is_names_only()).then(|| (group.clone(), member, stored)),
        });
        if let Some(next) = fill(table, &mut page, options, candidates.collect()).await? {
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

pub(super) async fn has_any(table: &Table, group: &Partition) -> Result<bool> {
    let mut walk = Walk::new(table, group, Names::with_prefix(&[]), 16);
    while let Some(members) = walk.next().await? {
        if !members.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Walk<'a> {
    table: &'a Table,
    group: &'a Partition,
    /// What is left to read, last first.
    ahead: Vec<Names>,
    limit: RowLimit,
}

impl<'a> Walk<'a> {
    fn new(table: &'a Table, group: &'a Partition, names: Names, rows: usize) -> Self {
        Self { table, group, ahead: vec![names], limit: RowLimit::at_least(rows) }
    }

    /// The next live members, which may be none, or `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<(Bytes, Stored)>>> {
        while let Some(names) = self.ahead.pop() {
            if names.is_empty() {
                continue;
            }
            let Some(reply) = unless_too_wide(self.read(&names), self.read(&names.start())).await?
            else {
                self.ahead.extend(names.pieces().ok_or_else(impassable)?);
                continue;
            };
            let mut rows: Vec<_> = rows_of(reply)?.into_iter().map(decode_member).collect();
            if let Some((last, _)) = rows.get(self.limit.0 - 1) {
                self.ahead.push(names.after(last));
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

    async fn read(&self, names: &Names) -> Reply {
        let Partition { namespace, space, name } = self.group;
        let values = (namespace, space, name, &names.from, &names.before, self.limit.bound());
        self.table.session.execute_unpaged(&self.table.statements.members, values).await
    }
}

#[cfg(test)]
mod tests {
    use kvbag_core::ErrorKind;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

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
