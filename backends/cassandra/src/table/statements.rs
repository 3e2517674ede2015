//! Every statement on the table.

use futures::future::try_join_all;
use kvbag_core::Result;
use scylla::{
    client::session::Session,
    statement::{Consistency, prepared::PreparedStatement},
};

use super::{Change, Guard};
use crate::session::failure;

const PARTITION: &str = "namespace = ? AND space = ? AND name = ?";
const TOKEN: &str = "token(namespace, space, name)";

/// Read together always, so that read repair never mixes two entries.
const HEAD: &str = "version, deadline, value";

pub(crate) struct Statements {
    pub(super) serial_row: PreparedStatement,
    pub(super) quorum_row: PreparedStatement,
    pub(super) row_everywhere: PreparedStatement,
    pub(super) serial_heads: PreparedStatement,
    pub(crate) members: PreparedStatement,
    /// The first row of each partition in a range of tokens.
    pub(crate) partitions: PreparedStatement,
    /// The same for one space of one namespace. Replicas skip the other partitions unread, with
    /// their tombstones.
    pub(crate) partitions_in_space: PreparedStatement,
    updates: Vec<PreparedStatement>,
    deletes: Vec<PreparedStatement>,
}

impl Statements {
    pub(super) async fn prepare(session: &Session, table: &str) -> Result<Self> {
        let prepare =
            async |text: String| session.prepare(text).await.map_err(failure::of_preparing);
        let read = async |text: String| {
            let mut statement = prepare(text).await?;
            statement.set_is_idempotent(true);
            Result::<_>::Ok(statement)
        };
        // Never `INSERT`: its row marker has a TTL of its own.
        let write = |verb: String| {
            try_join_all(Guard::CONDITIONS.map(|condition| {
                prepare(format!("{verb} WHERE {PARTITION} AND member = ? IF {condition}"))
            }))
        };
        let heads = format!("SELECT member, {HEAD} FROM {table} WHERE {PARTITION}");
        let partitions = |filter: &str| {
            read(format!(
                "SELECT {TOKEN}, namespace, space, name, member, {HEAD} FROM {table} \
                 WHERE {TOKEN} >= ? AND {TOKEN} <= ? AND member >= ? AND member < ? {filter} \
                 PER PARTITION LIMIT 1 LIMIT ? ALLOW FILTERING"
            ))
        };
        let (row, serial_heads, members, partitions, partitions_in_space, updates, deletes) = tokio::try_join!(
            read(format!("SELECT {HEAD}, overflow FROM {table} WHERE {PARTITION} AND member = ?")),
            read(format!("{heads} AND member IN ?")),
            read(format!("{heads} AND member >= ? AND member < ? LIMIT ?")),
            partitions(""),
            partitions("AND namespace = ? AND space = ?"),
            write(format!(
                "UPDATE {table} USING TTL ? SET version = ?, deadline = ?, value = ?, overflow = ?"
            )),
            write(format!("DELETE FROM {table}")),
        )?;
        Ok(Self {
            serial_row: at(Consistency::LocalSerial, row.clone()),
            row_everywhere: at(Consistency::EachQuorum, row.clone()),
            quorum_row: row,
            serial_heads: at(Consistency::LocalSerial, serial_heads),
            members,
            partitions,
            partitions_in_space,
            updates,
            deletes,
        })
    }

    pub(super) fn making(&self, change: &Change) -> &PreparedStatement {
        let statements = if change.entry.is_some() { &self.updates } else { &self.deletes };
        &statements[change.guard.index()]
    }
}

fn at(consistency: Consistency, mut statement: PreparedStatement) -> PreparedStatement {
    statement.set_consistency(consistency);
    statement
}
