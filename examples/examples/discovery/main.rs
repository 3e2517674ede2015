//! How long a node takes to fill its outgoing slots when most peers refuse it: with lookups on
//! demand or on a timer, from a cold start and after a restart.
//!
//! ```sh
//! cargo run -p kvbag-examples --features discovery --example discovery
//! ```

mod loopback;
mod simulation;
mod slots;
mod table;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use loopback::Loopback;
use simulation::Simulation;
use slots::{Schedule, start_twice};
use table::Table;
use tokio::runtime::{Builder, Runtime};

/// Compares lookups on demand with lookups on a timer.
#[derive(Parser)]
struct Arguments {
    /// Runs on one network only.
    only: Option<NetworkKind>,
    /// How many runs each median is taken from.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=1000))]
    rounds: u64,
    /// The seed of the simulation's first round.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum NetworkKind {
    /// 50 discv5 nodes on 127.0.0.1.
    Loopback,
    /// 10,000 made-up nodes in virtual time.
    Simulation,
}

fn main() -> Result<()> {
    let Arguments { only, rounds, seed } = Arguments::parse();
    if only != Some(NetworkKind::Simulation) {
        Runtime::new()?.block_on(on_loopback(rounds))?;
    }
    if only != Some(NetworkKind::Loopback) {
        let virtual_time =
            Builder::new_current_thread().enable_time().start_paused(true).build()?;
        virtual_time.block_on(in_simulation(rounds, seed))?;
    }
    Ok(())
}

async fn on_loopback(rounds: u64) -> Result<()> {
    let mut network = Loopback::start().await?;
    let mut table = Table::start(&network, rounds);
    for schedule in [Schedule::OnDemand, Schedule::Timer(loopback::TIMER)] {
        let mut runs = Vec::new();
        for _ in 0..rounds {
            runs.push(start_twice(&mut network, schedule).await?);
        }
        table.print(schedule, &runs);
    }
    Ok(())
}

async fn in_simulation(rounds: u64, seed: u64) -> Result<()> {
    let mut table = Table::start(&Simulation::new(seed)?, rounds);
    // The gain depends on the timer that it is measured against, so there are several.
    for schedule in [Schedule::OnDemand, every(15), every(30), every(60)] {
        let mut runs = Vec::new();
        for round in 0..rounds {
            runs.push(
                start_twice(&mut Simulation::new(seed.wrapping_add(round))?, schedule).await?,
            );
        }
        table.print(schedule, &runs);
    }
    Ok(())
}

fn every(seconds: u64) -> Schedule {
    Schedule::Timer(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn in_virtual_time_demand_beats_the_timer_and_a_restart_beats_a_cold_start() -> Result<()>
    {
        let on_demand = start_twice(&mut Simulation::new(1)?, Schedule::OnDemand).await?;
        let on_timer = start_twice(&mut Simulation::new(1)?, every(60)).await?;
        assert!(
            on_timer.cold.time >= on_demand.cold.time.mul_f64(2.5),
            "{on_timer:?} {on_demand:?}"
        );
        assert!(on_demand.restarted.time < on_demand.cold.time / 2, "{on_demand:?}");
        assert_eq!(start_twice(&mut Simulation::new(1)?, Schedule::OnDemand).await?, on_demand);
        Ok(())
    }

    #[tokio::test]
    async fn on_loopback_a_restart_dials_only_the_peers_that_accepted() -> Result<()> {
        let starts = start_twice(&mut Loopback::start().await?, Schedule::OnDemand).await?;
        assert!(starts.cold.dials > loopback::SLOTS as u64, "{starts:?}");
        assert_eq!(starts.restarted.dials, loopback::SLOTS as u64, "{starts:?}");
        Ok(())
    }
}
