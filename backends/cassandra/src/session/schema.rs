//! Creating the keyspace and the table, and checking those that exist.

use kvbag_core::{ErrorKind, Result};
use scylla::{client::session::Session, cluster::metadata::Strategy, statement::Statement};

use super::{datacenters, failure};
use crate::{CassandraConfig, config::Replication};

const CREATE_TABLE: &str = include_str!("../../schema.cql");
const FORMAT: &str = "kvbag format 1";

/// Makes sure that the table exists, is ours and has replicas in the store's data centre.
pub(crate) async fn ensure(session: &Session, config: &CassandraConfig) -> Result<()> {
    let table = config.quoted_table();
    let mut comment = table_comment(session, config).await?;
    if let (None, Some(replication)) = (&comment, &config.create) {
        create(session, config, replication).await?;
        comment = table_comment(session, config).await?;
    }
    match comment.as_deref() {
        Some(FORMAT) => local_replicas(session, config).map(drop),
        Some(other) => Err(ErrorKind::Corrupt.because(format!(
            "the table {table} is foreign or in an unknown format: \
             its comment is {other:?}, not {FORMAT:?}"
        ))),
        None => Err(ErrorKind::InvalidConfig.because(format!(
            "the table {table} does not exist; the option `create={}:3` creates it, \
             with three replicas",
            config.datacenter.escape_debug()
        ))),
    }
}

/// How many replicas the keyspace has in the store's data centre: at least one.
pub(super) fn local_replicas(session: &Session, config: &CassandraConfig) -> Result<usize> {
    let CassandraConfig { keyspace, datacenter, .. } = config;
    let cluster = session.get_cluster_state();
    let replicas = match cluster.get_keyspace(keyspace).map(|keyspace| &keyspace.strategy) {
        Some(Strategy::NetworkTopologyStrategy { datacenter_repfactors }) => {
            datacenter_repfactors.get(datacenter).copied()
        }
        Some(Strategy::SimpleStrategy { replication_factor }) => {
            (datacenters(session).len() == 1).then_some(*replication_factor)
        }
        _ => None,
    };
    replicas.filter(|&count| count > 0).ok_or_else(|| {
        ErrorKind::InvalidConfig.because(format!(
            "the keyspace {keyspace:?} needs NetworkTopologyStrategy with replicas in {datacenter:?}"
        ))
    })
}

async fn table_comment(session: &Session, config: &CassandraConfig) -> Result<Option<String>> {
    let mut select = Statement::new(format!(
        "SELECT comment FROM system_schema.tables WHERE keyspace_name = '{}' AND table_name = '{}'",
        config.keyspace, config.table
    ));
    select.set_is_idempotent(true);
    let reply =
        session.query_unpaged(select, ()).await.map_err(|error| failure::of_read(&error))?;
    let rows = reply.into_rows_result().map_err(failure::unreadable)?;
    let row = rows.maybe_first_row::<(Option<String>,)>().map_err(failure::unreadable)?;
    if row.is_some() && session.get_cluster_state().get_keyspace(&config.keyspace).is_none() {
        // Created since the driver looked.
        session.refresh_metadata().await.map_err(|_| failure::silence(config.timeout))?;
    }
    Ok(row.map(|(comment,)| comment.unwrap_or_default()))
}

async fn create(
    session: &Session,
    config: &CassandraConfig,
    replication: &Replication,
) -> Result<()> {
    // A role may be allowed to create tables in its keyspace, and no keyspace.
    if session.get_cluster_state().get_keyspace(&config.keyspace).is_none() {
        change(session, create_keyspace(&config.keyspace, replication)).await?;
    }
    change(session, CREATE_TABLE.replace("{table}", &config.quoted_table())).await
}

fn create_keyspace(keyspace: &str, replication: &Replication) -> String {
    let replicas = replication
        .iter()
        .map(|(datacenter, count)| format!(", '{}': {count}", datacenter.replace('\'', "''")));
    format!(
        "CREATE KEYSPACE IF NOT EXISTS \"{keyspace}\" \
         WITH replication = {{'class': 'NetworkTopologyStrategy'{}}}",
        replicas.collect::<String>()
    )
}

async fn change(session: &Session, statement: String) -> Result<()> {
    session.query_unpaged(statement, ()).await.map_err(|error| failure::of_read(&error))?;
    let agreement = session.await_schema_agreement().await;
    agreement.map(drop).map_err(|error| {
        ErrorKind::Unavailable.because(format!("the nodes do not agree on the schema: {error}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_created_in_the_format_that_is_checked() {
        assert!(CREATE_TABLE.contains(&format!("comment = '{FORMAT}'")));
    }

    #[test]
    fn the_name_of_a_data_centre_stays_text() {
        let statement = create_keyspace("k", &[("a': 1} --".to_owned(), 3)].into());
        assert!(statement.ends_with("Strategy', 'a'': 1} --': 3}"), "{statement}");
    }
}
