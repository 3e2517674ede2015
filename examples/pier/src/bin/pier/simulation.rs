//! The same providers and queries on the in-process routing, with every message encoded and counted.
//!
//! Time stands still while any node has work, so no timeout depends on how fast this machine is.

use std::{io::Write, time::Duration};

use anyhow::{Result, ensure};
use kvbag::{
    Bag,
    dht::{ProviderConfig, StorageConfig, routing::Network},
    memory::MemoryConfig,
    testing::ManualClock,
};
use pier::{Answer, Engine, Plan, Shape};
use tokio::runtime::Builder;

use crate::workload::{self, TIMEOUT, Workload};

/// The bytes that nodes sent and received.
struct Load {
    busiest: u64,
    mean: u64,
}

pub(crate) fn run(sizes: &[u32], hosts_per_node: u32, out: &mut impl Write) -> Result<()> {
    writeln!(out, "Bytes that the busiest node sends and receives for a join and a group-by.\n")?;
    let header = ["nodes", "rows", "to one node", "flat", "hierarchical", "(mean node)"];
    writeln!(out, "{}", header.map(|title| format!("{title:>13}")).concat())?;
    for &size in sizes {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let [central, flat, tree] = runtime.block_on(simulate(size, hosts_per_node))?;
        let rows = u64::from(size * hosts_per_node * 3);
        let cells = [size.into(), rows, central.busiest, flat.busiest, tree.busiest, tree.mean];
        writeln!(out, "{}", cells.map(|cell| format!("{cell:>13}")).concat())?;
    }
    Ok(writeln!(out, "\nEvery answer is complete, and equals the one worked out locally.")?)
}

async fn simulate(size: u32, hosts_per_node: u32) -> Result<[Load; 3]> {
    let (workload, nodes) = (Workload::new(size * hosts_per_node), start(size).await?);
    workload.publish(&nodes).await?;

    // The alternative at its best: only the rows and columns that the query needs are sent.
    let (central, _) = measure(&nodes, &workload::inputs_by_network().map(Plan::scan)).await?;
    let (flat, flat_answer) = measure(&nodes, &[workload::by_network(Shape::Flat)]).await?;
    let (tree, tree_answer) = measure(&nodes, &[workload::by_network(Shape::Hierarchical)]).await?;
    let expected = workload.expected_by_network();
    flat_answer.iter().chain(&tree_answer).try_for_each(|it| workload::expect(it, &expected))?;
    Ok([central, flat, tree])
}

async fn start(size: u32) -> Result<Vec<Engine>> {
    let (network, clock, mut nodes) = (Network::new(), ManualClock::new(), Vec::new());
    for n in 0..size {
        let bag = Bag::new(MemoryConfig::new().with_clock(clock.clone()).open().await?);
        let storage = StorageConfig::new().with_arrival_buffer(64).open(bag).await?;
        let provider = ProviderConfig::new().join(storage, network.routing(n.to_be_bytes())?);
        nodes.push(Engine::start(provider.await?)?);
    }
    // The repairs that follow joins are no part of a query's cost.
    tokio::time::sleep(Duration::from_secs(30)).await;
    Ok(nodes)
}

async fn measure(nodes: &[Engine], plans: &[Plan]) -> Result<(Load, Vec<Answer>)> {
    let totals = || {
        let traffic = nodes.iter().map(|node| node.provider().traffic());
        traffic.map(|it| it.bytes_sent() + it.bytes_received()).collect::<Vec<_>>()
    };
    let (before, mut answers) = (totals(), Vec::new());
    for plan in plans {
        let answer = nodes[0].run(plan, TIMEOUT).await?;
        ensure!(answer.is_complete() && answer.nodes() == nodes.len() as u64, "nodes were absent");
        answers.push(answer);
    }
    let loads = Vec::from_iter(totals().iter().zip(before).map(|(after, before)| after - before));
    let busiest = loads.iter().copied().max().unwrap_or_default();
    Ok((Load { busiest, mean: loads.iter().sum::<u64>() / nodes.len() as u64 }, answers))
}
