use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use kvbag_cassandra::CassandraConfig;
use kvbag_core::{Bag, Version, store::StoreUrl};
use kvbag_testbed::Servers;
pub(crate) use kvbag_testbed::rig::{HOUR, all, fails, numbered};
use tokio::time::{Instant, sleep};

use crate::raw::Raw;

/// How soon a handle must work again once its servers are back.
pub(crate) const RECOVERY: Duration = Duration::from_secs(15);

/// Far above what a call needs, and far below a timeout that it must not wait for.
pub(crate) const PROMPT: Duration = Duration::from_secs(30);

/// A table that belongs to one case. The first store to open creates it.
pub(crate) struct Rig {
    pub(crate) servers: Arc<Servers>,
    pub(crate) table: String,
    pub(crate) url: String,
}

impl Rig {
    pub(crate) fn new(servers: Arc<Servers>) -> Self {
        let table = format!("t{}", Version::generate()).replace('-', "_");
        let url = format!("{}&table={table}", servers.url());
        Self { servers, table, url }
    }

    pub(crate) fn config(&self) -> Result<CassandraConfig> {
        config(&self.url)
    }

    pub(crate) async fn open(&self) -> Result<Bag> {
        open(self.config()?.with_timeout(PROMPT)).await
    }

    pub(crate) async fn raw(&self) -> Result<Raw> {
        Raw::connect(&self.url).await
    }

    /// Runs a verb of `scripts/servers` on a node.
    pub(crate) async fn run(&self, verb: &str, node: usize) -> Result<()> {
        self.servers.run(verb, &[&node.to_string()]).await.map(drop)
    }

    pub(crate) async fn nodetool(&self, node: usize, arguments: &[&str]) -> Result<String> {
        self.servers.run("tool", &[&[&*node.to_string()], arguments].concat()).await
    }

    /// Where node 1 listens.
    pub(crate) fn address(&self) -> Result<SocketAddr> {
        Ok(self.url.parse::<StoreUrl>()?.servers(0)?.endpoints()[0].to_string().parse()?)
    }

    /// Reaches a lone node at `proxy`. The driver keeps to the port that it was given.
    pub(crate) async fn open_through(&self, proxy: SocketAddr, timeout: Duration) -> Result<Bag> {
        self.open().await?.close().await?;
        open_patiently(self.config_through(proxy)?.with_timeout(timeout)).await
    }

    pub(crate) fn config_through(&self, proxy: SocketAddr) -> Result<CassandraConfig> {
        config(&self.url.replace(&self.address()?.to_string(), &proxy.to_string()))
    }
}

pub(crate) fn config(url: &str) -> Result<CassandraConfig> {
    Ok(CassandraConfig::from_url(&url.parse()?)?)
}

pub(crate) async fn open(config: CassandraConfig) -> Result<Bag> {
    Ok(Bag::new(config.open().await?))
}

/// For a timeout so short, or a node so fresh, that opening may fail at first.
pub(crate) async fn open_patiently(config: CassandraConfig) -> Result<Bag> {
    eventually(async || open(config.clone()).await).await
}

/// Repeats `attempt` until it succeeds, for two minutes.
pub(crate) async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}
