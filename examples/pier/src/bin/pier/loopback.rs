//! Sixteen real libp2p nodes in this process, which talk over TCP on loopback.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use kvbag::dht::{ProviderConfig, StorageConfig, routing::Routing};
use kvbag_libp2p::{Libp2pRouting, RoutingConfig, libp2p::identity::Keypair};
use pier::{Answer, Engine, Plan, Row, Shape, Strategy};

use crate::workload::{self, TIMEOUT, Workload};

const NODES: usize = 16;

pub(crate) async fn run(hosts: u32, out: &mut impl Write) -> Result<()> {
    let (workload, (mut nodes, routings)) = (Workload::new(hosts), start().await?);
    workload.publish(&nodes).await?;
    let fingerprints = hosts * 2;
    writeln!(out, "{NODES} libp2p nodes on loopback keep 3 copies each of made-up data:")?;
    writeln!(out, "{fingerprints} intrusion fingerprints and {hosts} host records.\n")?;

    writeln!(out, "{:<28}{:>6}{:>12}{:>10}", "query", "rows", "bytes sent", "time")?;
    let attacks = workload.expected_attacks();
    for (title, strategy) in [
        ("symmetric hash join", Strategy::SymmetricHash),
        ("fetch matches", Strategy::FetchMatches),
        ("symmetric semi-join", Strategy::SymmetricSemiJoin),
        ("Bloom join", Strategy::Bloom { bytes: hosts.max(1) }),
    ] {
        measure(&nodes, title, &workload::attacks(strategy), &attacks, out).await?;
    }
    let (plan, groups) = (workload::by_network, workload.expected_by_network());
    measure(&nodes, "group-by, flat", &plan(Shape::Flat), &groups, out).await?;
    let summary =
        measure(&nodes, "group-by, hierarchical", &plan(Shape::Hierarchical), &groups, out).await?;

    for node in nodes.split_off(NODES - 2) {
        node.provider().close().await?;
    }
    let noticed = async {
        while routings.iter().any(|routing| routing.neighbours().len() >= nodes.len()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, noticed).await.context("two nodes went unnoticed")?;
    let plan = workload::attacks(Strategy::SymmetricHash);
    measure(&nodes, "hash join, 2 nodes stopped", &plan, &attacks, out).await?;
    writeln!(out, "\nThe last line's bytes include copies that were being restored meanwhile.")?;
    writeln!(out, "Every answer is complete, and equals the one worked out locally.\n")?;

    let header = ["network", "attacks", "sum", "min", "max", "average"].map(Into::into).into();
    for row in [&header].into_iter().chain(summary.rows()) {
        writeln!(out, "{}", row.iter().map(|cell| format!("{cell:>9}")).collect::<String>())?;
    }
    Ok(())
}

async fn start() -> Result<(Vec<Engine>, Vec<Libp2pRouting>)> {
    let (mut nodes, mut routings) = (Vec::new(), Vec::<Libp2pRouting>::new());
    for _ in 0..NODES {
        // All the nodes share this machine, and a busy one is not a dead one.
        let mut config = RoutingConfig::new(Keypair::generate_ed25519()).with_heartbeat(TIMEOUT);
        if let Some(founder) = routings.first() {
            config = config.with_bootstrap(founder.address().clone());
        }
        let routing = config.listen("/ip4/127.0.0.1/tcp/0".parse()?).await?;
        let storage = StorageConfig::new().open(kvbag::open("memory://").await?).await?;
        let provider = ProviderConfig::new().with_timeout(TIMEOUT).join(storage, routing.clone());
        nodes.push(Engine::start(provider.await?)?);
        routings.push(routing);
    }
    Ok((nodes, routings))
}

async fn measure(
    nodes: &[Engine],
    title: &str,
    plan: &Plan,
    expected: &[Row],
    out: &mut impl Write,
) -> Result<Answer> {
    let sent = || nodes.iter().map(|node| node.provider().traffic().bytes_sent()).sum::<u64>();
    let (before, start) = (sent(), Instant::now());
    let answer = nodes[0].run(plan, TIMEOUT).await?;
    let (rows, bytes, millis) = (answer.rows().len(), sent() - before, start.elapsed().as_millis());
    workload::expect(&answer, expected).with_context(|| title.to_owned())?;
    writeln!(out, "{title:<28}{rows:>6}{bytes:>12}{millis:>7} ms")?;
    Ok(answer)
}
