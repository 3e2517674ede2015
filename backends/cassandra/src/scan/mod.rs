//! Listings, at `LOCAL_QUORUM`.

mod members;
mod ring;
mod span;

use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use kvbag_core::{
    Entry, Error, ErrorKind, Result,
    store::{Cursor, Listed, Page, ScanOptions, ScanTarget, Space},
};
use scylla::{errors::ExecutionError, response::query_result::QueryResult};

use crate::{
    session::failure,
    table::{Partition, Stored, Table},
};

/// With the limit on an inline value, this bounds the size of a reply.
const MAX_ROWS: usize = 1024;

const OVERFLOWS_AT_ONCE: usize = 8;

type Reply = Result<QueryResult, ExecutionError>;

pub(crate) async fn page(
    table: &Table,
    target: ScanTarget<'_>,
    options: &ScanOptions,
) -> Result<Page> {
    match target {
        ScanTarget::Entries { namespace, space: Space::Group(group) } => {
            members::page(table, &Partition::new(namespace, Partition::GROUP, group), options).await
        }
        _ => ring::page(table, target, options).await,
    }
}

/// A row that belongs on the page, if it is still there when its value is read.
struct Candidate {
    name: Bytes,
    /// `None` where only the name is listed.
    row: Option<(Partition, Bytes, Stored)>,
    cursor: Cursor,
}

impl Candidate {
    async fn resolve(self, table: &Table) -> Result<(Option<Listed>, Cursor)> {
        let entry = match self.row {
            None => return Ok((Some(Listed::name_only(self.name)), self.cursor)),
            Some((partition, member, Stored::Stub(_))) => {
                match table.read_stale(&partition, &member).await {
                    Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
                    read => read,
                }
            }
            Some((.., stored)) => stored.into_live(SystemTime::now()),
        };
        // A copy, or one value that is kept would pin the whole reply.
        let entry = entry.transpose().map(|entry| entry.map(detached));
        Ok((entry.map(|entry| Listed::new(self.name, entry)), self.cursor))
    }
}

fn detached(entry: Entry) -> Entry {
    Entry::new(Bytes::copy_from_slice(entry.value()), entry.stamp())
}

/// Adds candidates to the page. If that fills it, returns where the scan goes on.
async fn fill(
    table: &Table,
    page: &mut Page,
    options: &ScanOptions,
    candidates: Vec<Candidate>,
) -> Result<Option<Cursor>> {
    let resolving: Vec<_> = candidates.into_iter().map(|found| found.resolve(table)).collect();
    let mut resolved = stream::iter(resolving).buffered(OVERFLOWS_AT_ONCE);
    while let Some((item, cursor)) = resolved.try_next().await? {
        item.into_iter().for_each(|item| page.push(item));
        if page.is_full(options) {
            return Ok(Some(cursor));
        }
    }
    Ok(None)
}

/// The reply to `read`, or `None` if its range must be cut up. A failure of `probe`, which reads
/// only the start of that range, shows that the range is not to blame.
async fn unless_too_wide(
    read: impl Future<Output = Reply>,
    probe: impl Future<Output = Reply>,
) -> Result<Option<QueryResult>> {
    match read.await {
        Ok(reply) => Ok(Some(reply)),
        Err(error) if failure::may_be_too_wide(&error) => {
            probe.await.map(|_| None).map_err(|error| failure::of_read(&error))
        }
        Err(error) => Err(failure::of_read(&error)),
    }
}

fn impassable() -> Error {
    ErrorKind::Unavailable.because("Cassandra fails to read even the narrowest range of rows")
}

/// How many rows to ask for: enough for the page at first, and more each time they were not.
#[derive(Clone, Copy)]
struct RowLimit(usize);

impl RowLimit {
    fn at_least(rows: usize) -> Self {
        Self(rows.min(MAX_ROWS))
    }

    fn doubled(self) -> Self {
        Self::at_least(self.0 * 2)
    }

    fn bound(self) -> i32 {
        i32::try_from(self.0).unwrap_or(i32::MAX)
    }
}
