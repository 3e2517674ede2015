//! Runs PIER's queries on real libp2p nodes, or on thousands of simulated ones.

mod loopback;
mod simulation;
mod workload;

use std::io;

use clap::{Parser, Subcommand, value_parser};
use tokio::runtime::Builder;

/// Joins made-up intrusion fingerprints with host records on 16 libp2p nodes on loopback, by each
/// strategy, and checks every answer against a local join.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// How many host records to publish. There are twice as many fingerprints.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(..=20_000))]
    hosts: u32,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Reports the busiest node's load as nodes and data grow together, within one process.
    Simulate {
        /// The sizes of the networks.
        #[arg(
            long,
            value_delimiter = ',',
            default_value = "10,100,1000,10000",
            value_parser = value_parser!(u32).range(1..=10_000),
        )]
        nodes: Vec<u32>,
        /// How many host records each node adds. It adds twice as many fingerprints.
        #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=50))]
        hosts_per_node: u32,
    },
}

fn main() -> anyhow::Result<()> {
    let (arguments, mut out) = (Arguments::parse(), io::stdout());
    match arguments.command {
        None => {
            let runtime = Builder::new_multi_thread().enable_all().build()?;
            runtime.block_on(loopback::run(arguments.hosts, &mut out))
        }
        Some(Command::Simulate { nodes, hosts_per_node }) => {
            simulation::run(&nodes, hosts_per_node, &mut out)
        }
    }
}
