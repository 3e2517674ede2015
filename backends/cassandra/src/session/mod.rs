//! Reaching the cluster, and making sure that it can keep the contract.

pub(crate) mod failure;
mod retry;
mod routing;
pub(crate) mod schema;
mod settings;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kvbag_core::{ErrorKind, Result};
use scylla::{
    client::{
        execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder,
    },
    policies::host_filter::DcHostFilter,
    statement::{Consistency, SerialConsistency},
};
pub(crate) use settings::Settings;

use crate::CassandraConfig;

/// How soon a connection to a node that has gone silent is put to the test.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);

/// Connects to the nodes of the configured data centre, and to no others.
pub(crate) async fn connect(config: &CassandraConfig) -> Result<Session> {
    let profile = ExecutionProfile::builder()
        .consistency(Consistency::LocalQuorum)
        .serial_consistency(Some(SerialConsistency::LocalSerial))
        .request_timeout(Some(config.timeout))
        .load_balancing_policy(Arc::new(routing::OneCoordinator::within(&config.datacenter)))
        .retry_policy(Arc::new(retry::ReadsOnly::default()))
        .speculative_execution_policy(None);
    let mut builder = SessionBuilder::new()
        .known_nodes(config.endpoints.iter().map(ToString::to_string))
        .host_filter(Arc::new(DcHostFilter::new(config.datacenter.clone())))
        .default_execution_profile_handle(profile.build().into_handle())
        .tls_context(config.tls.client_config()?)
        .connection_timeout(config.timeout)
        .hostname_resolution_timeout(Some(config.timeout))
        .metadata_request_clientside_timeout(config.timeout)
        .keepalive_interval(KEEPALIVE_INTERVAL)
        .keepalive_timeout(config.timeout)
        .auto_await_schema_agreement(false)
        .schema_agreement_timeout(config.timeout)
        .keyspaces_to_fetch([&config.keyspace])
        .fetch_full_schema_metadata(false);
    if let Some((user, password)) = &config.login {
        builder = builder.user(user, password.expose());
    }
    // The driver tries the nodes in turn, then connects to those that it has learnt of.
    let steps = u32::try_from(config.endpoints.len() + 1).unwrap_or(u32::MAX);
    let limit = config.timeout.saturating_mul(steps);
    let session = (tokio::time::timeout(limit, Box::pin(builder.build())).await)
        .map_err(|_| failure::silence(limit))?
        .map_err(|error| failure::of_connecting(config, &error))?;
    check_datacenter(&session, config)?;
    Ok(session)
}

fn datacenters(session: &Session) -> BTreeSet<String> {
    let cluster = session.get_cluster_state();
    cluster.get_nodes_info().iter().filter_map(|node| node.datacenter.clone()).collect()
}

/// The driver connects whatever the name, and then fails every request.
fn check_datacenter(session: &Session, config: &CassandraConfig) -> Result<()> {
    let known = datacenters(session);
    if known.contains(&config.datacenter) {
        return Ok(());
    }
    Err(ErrorKind::InvalidConfig.because(format!(
        "the cluster has no data centre {:?}; it has {known:?}",
        config.datacenter
    )))
}
