//! Reads and transactions on the rows of one partition.

mod change;
mod partition;
mod record;
mod statements;

use std::{collections::HashMap, time::SystemTime};

use bytes::Bytes;
use change::Bound;
pub(crate) use change::{Change, Guard};
use kvbag_core::{Entry, ErrorKind, Result};
pub(crate) use partition::Partition;
pub(crate) use record::{Record, Stored};
use scylla::{
    client::session::Session,
    deserialize::row::DeserializeRow,
    errors::ExecutionError,
    response::query_result::QueryResult,
    statement::{
        batch::{Batch, BatchType},
        prepared::PreparedStatement,
    },
    value::{CqlValue, Row},
};
use statements::Statements;

use crate::{CassandraConfig, session::failure};

/// A row as [`Statements::members`] gives it.
pub(crate) type MemberRow = (Bytes, Option<Bytes>, Option<i64>, Option<Bytes>);

pub(crate) struct Table {
    pub(crate) session: Session,
    pub(crate) statements: Statements,
    ttl_horizon: u64,
}

/// How a transaction ended.
pub(crate) enum Verdict {
    Applied,
    /// A guard failed. If there was only one change, this is what its row held.
    Refused(Option<Stored>),
}

impl Table {
    pub(crate) async fn prepare(
        session: Session,
        config: &CassandraConfig,
        ttl_horizon: u64,
    ) -> Result<Self> {
        let name = config.quoted_table();
        // The driver's request timeout does not cover preparing.
        let preparing = tokio::time::timeout(config.timeout, Statements::prepare(&session, &name));
        let statements = preparing.await.map_err(|_| failure::silence(config.timeout))??;
        Ok(Self { session, statements, ttl_horizon })
    }

    /// Reads a whole row, linearizably.
    pub(crate) async fn read(&self, partition: &Partition, member: &[u8]) -> Result<Stored> {
        self.read_with(&self.statements.serial_row, partition, member).await
    }

    /// Reads the live entry at `LOCAL_QUORUM`, without Paxos.
    pub(crate) async fn read_stale(
        &self,
        partition: &Partition,
        member: &[u8],
    ) -> Result<Option<Entry>> {
        let stored = match self.read_with(&self.statements.quorum_row, partition, member).await? {
            Stored::Stub(_) => self.read(partition, member).await?,
            whole => whole,
        };
        stored.into_live(SystemTime::now())
    }

    /// Returns once a quorum of every data centre has the row's latest state.
    ///
    /// A transaction cannot do this: under Paxos v2 it reports success at `EACH_QUORUM` with a
    /// data centre down. A read at that level fails then, and otherwise repairs what it finds.
    pub(crate) async fn spread(&self, partition: &Partition, member: &[u8]) -> Result<()> {
        self.read_with(&self.statements.row_everywhere, partition, member).await.map(drop)
    }

    /// Reads several rows linearizably, without their overflow. Absent ones are left out.
    pub(crate) async fn read_heads(
        &self,
        partition: &Partition,
        members: Vec<&Bytes>,
    ) -> Result<HashMap<Bytes, Stored>> {
        let values = (&partition.namespace, partition.space, &partition.name, members);
        let reply = self.session.execute_unpaged(&self.statements.serial_heads, values).await;
        let rows = rows_of(reply.map_err(|error| failure::of_read(&error))?)?;
        Ok(rows.into_iter().map(decode_member).collect())
    }

    async fn read_with(
        &self,
        statement: &PreparedStatement,
        partition: &Partition,
        member: &[u8],
    ) -> Result<Stored> {
        let values = (&partition.namespace, partition.space, &partition.name, member);
        let reply = self.session.execute_unpaged(statement, values).await;
        let row = rows_of(reply.map_err(|error| failure::of_read(&error))?)?.pop();
        Ok(row.map_or(Stored::Nothing, |(version, deadline, value, overflow)| {
            Record { version, deadline, value, overflow }.decode()
        }))
    }

    /// Makes all the changes, each to a row of its own, or none.
    pub(crate) async fn apply(&self, partition: &Partition, changes: &[Change]) -> Result<Verdict> {
        let error = match self.send(partition, changes).await {
            Ok(reply) => return verdict(reply, changes.len()),
            Err(error) => error,
        };
        let failure = failure::of_write(&error);
        // A caller who has waited out the timeout is not kept waiting again.
        let is_worth_asking = failure.kind() == ErrorKind::Indeterminate
            && !matches!(error, ExecutionError::RequestTimeout(_));
        if is_worth_asking && self.is_seen_to_apply(partition, changes).await {
            return Ok(Verdict::Applied);
        }
        Err(failure)
    }

    /// After an unclear reply, looks for proof of success. Nothing can prove failure.
    async fn is_seen_to_apply(&self, partition: &Partition, changes: &[Change]) -> bool {
        if changes.iter().any(|change| change.guard.holds_once()) {
            let Ok(reply) = self.send(partition, changes).await else { return false };
            if matches!(verdict(reply, changes.len()), Ok(Verdict::Applied)) {
                return true;
            }
        }
        let members = changes.iter().map(|change| &change.member).collect();
        let Ok(rows) = self.read_heads(partition, members).await else { return false };
        changes.iter().any(|change| {
            let written = change.entry.as_ref().map(Entry::version);
            written.is_some() && written == rows.get(&change.member).and_then(Stored::version)
        })
    }

    async fn send(
        &self,
        partition: &Partition,
        changes: &[Change],
    ) -> Result<QueryResult, ExecutionError> {
        let bind = |change| Bound { partition, change, ttl_horizon: self.ttl_horizon };
        if let [only] = changes {
            return self.session.execute_unpaged(self.statements.making(only), bind(only)).await;
        }
        let mut batch = Batch::new(BatchType::Unlogged);
        for change in changes {
            batch.append_statement(self.statements.making(change).clone());
        }
        let values: Vec<_> = changes.iter().map(bind).collect();
        self.session.batch(&batch, values).await
    }
}

pub(crate) fn rows_of<R: for<'a> DeserializeRow<'a, 'a>>(reply: QueryResult) -> Result<Vec<R>> {
    let rows = reply.into_rows_result().map_err(failure::unreadable)?;
    let rows = rows.rows().map_err(failure::unreadable)?;
    rows.map(|row| row.map_err(failure::unreadable)).collect()
}

pub(crate) fn decode_member((member, version, deadline, value): MemberRow) -> (Bytes, Stored) {
    (member, Record { version, deadline, value, overflow: None }.decode())
}

/// Reads columns by name: which of them a reply has depends on the server and on the row.
fn verdict(reply: QueryResult, changes: usize) -> Result<Verdict> {
    let read = || {
        let rows = reply.into_rows_result().ok()?;
        let cells = rows.first_row::<Row>().ok()?.columns;
        let (mut is_applied, mut found) = (None, Record::default());
        for (column, cell) in rows.column_specs().iter().zip(cells) {
            match (column.name(), cell) {
                ("[applied]", Some(CqlValue::Boolean(flag))) => is_applied = Some(flag),
                ("version", Some(CqlValue::Blob(bytes))) => found.version = Some(bytes.into()),
                ("deadline", Some(CqlValue::BigInt(millis))) => found.deadline = Some(millis),
                ("value", Some(CqlValue::Blob(bytes))) => found.value = Some(bytes.into()),
                _ => {}
            }
        }
        Some(match is_applied? {
            true => Verdict::Applied,
            false => Verdict::Refused((changes == 1).then(|| found.decode())),
        })
    };
    read().ok_or_else(|| {
        ErrorKind::Indeterminate.because("Cassandra's reply does not say whether the write applied")
    })
}
