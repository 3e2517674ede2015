//! Measures kvbag beside its peers. Run it through `scripts/bench`, which starts the servers.

#[macro_use]
mod contender;

mod backend;
mod chart;
mod data;
mod delay;
mod footprint;
mod hit_rates;
mod migration;
mod node;
mod node_growth;
mod operations;
mod overload;
mod peers;
// Only this part of the suite is needed, and optimising all of it would take minutes.
#[expect(dead_code, reason = "the benchmark injects no faults")]
#[path = "../../conformance/src/faults/proxy/mod.rs"]
mod proxy;
mod report;
mod rounds;
mod watches;
mod workloads;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use backend::Backend;
use clap::{Parser, ValueEnum};
use report::Report;

#[derive(Parser)]
#[command(name = "scripts/bench", about = "Measures kvbag beside its peers.")]
struct Arguments {
    /// Fewer and shorter rounds, a tenth of the keys on Cassandra, and only the ratios
    #[arg(long)]
    quick: bool,
    /// Print JSON in place of Markdown
    #[arg(long)]
    json: bool,
    /// Draw the ratios, or the hit rates of a trace, into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Measure only the caches' hit rates on this trace, which has one key a line
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Measure only these backends
    #[arg(long, value_delimiter = ',', default_values = ["ring", "moka", "rocksdb", "sqlite", "redis", "cassandra", "postgres"])]
    backends: Vec<Backend>,
    /// Measure only these parts
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// For `footprint`, which needs a process of its own: fill the backend, and print its bytes
    #[arg(long, hide = true)]
    weigh: Option<usize>,
    /// For `watches`, likewise: start the idle watches, and print what they cost
    #[arg(long, hide = true)]
    weigh_watches: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Ratios,
    Workloads,
    Growth,
    Footprint,
    Watches,
    Migration,
    Overload,
}

/// How much to measure.
#[derive(Clone, Copy)]
pub struct Plan {
    rounds: usize,
    round: Duration,
    is_quick: bool,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let Arguments { quick, json, chart, trace, backends, mut parts, weigh, weigh_watches } =
        Arguments::parse();
    if weigh_watches {
        return watches::print_cost_here().await;
    }
    if let (Some(keys), [backend]) = (weigh, &backends[..]) {
        println!("{}", footprint::weigh_here(*backend, keys).await?);
        return Ok(());
    }
    if let Some(trace) = trace {
        let rates = hit_rates::measure(&trace).await?;
        if let Some(file) = chart {
            rates.draw(&file)?;
        }
        println!("{}", if json { rates.to_json() } else { rates.to_markdown() });
        return Ok(());
    }
    if parts.is_empty() {
        parts = if quick { vec![Part::Ratios] } else { Part::value_variants().to_vec() };
    }
    let (rounds, millis) = if quick { (5, 300) } else { (9, 700) };
    let plan = Plan { rounds, round: Duration::from_millis(millis), is_quick: quick };

    let mut report = Report::default();
    for &backend in &backends {
        if parts.contains(&Part::Ratios) || parts.contains(&Part::Workloads) {
            let ours = backend.filled(backend.keys(plan)).await?;
            if parts.contains(&Part::Ratios) {
                report.ratios.extend(peers::compare(&ours, plan).await?);
                report.ratios.extend(operations::compare(&ours, plan).await?);
                report.ratios.extend(node::compare(&ours, plan).await?);
            }
            if parts.contains(&Part::Workloads) {
                report.workloads.extend(workloads::run(&ours, plan).await?);
            }
            ours.close().await?;
        }
        if parts.contains(&Part::Growth) && backend.is_embedded() {
            report.growth.extend(workloads::at_ten_times_the_keys(backend, plan).await?);
        }
        if parts.contains(&Part::Footprint) {
            report.footprints.push(footprint::measure(backend).await?);
        }
    }
    if parts.contains(&Part::Watches) && backends.contains(&Backend::Redis) {
        report.idle_watches = Some(watches::measure().await?);
    }
    if parts.contains(&Part::Migration) {
        report.migration = migration::measure(plan).await?;
    }
    // Last, as it leaves millions of keys on the servers.
    if parts.contains(&Part::Overload) {
        for backend in backends {
            report.overloads.extend(overload::measure(backend, plan).await?);
        }
    }
    if let Some(file) = chart {
        chart::draw(&report.ratios, &file)?;
    }
    println!("{}", if json { report.to_json() } else { report.to_markdown() });
    Ok(())
}
