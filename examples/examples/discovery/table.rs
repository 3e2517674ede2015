//! Prints the medians.

use std::time::Duration;

use crate::slots::{Effort, Network, Schedule, Starts};

pub(crate) struct Table {
    /// The time of a cold start on demand, to which each timer is compared.
    on_demand: Option<Duration>,
}

impl Table {
    pub(crate) fn start<N: Network>(network: &N, rounds: u64) -> Self {
        println!("{network}\nFilling {} slots, median of {rounds} runs:\n", N::SLOTS);
        println!("schedule    start         seconds  lookups  dials");
        Self { on_demand: None }
    }

    pub(crate) fn print(&mut self, schedule: Schedule, runs: &[Starts]) {
        let cold = medians(runs.iter().map(|run| run.cold));
        let name = match schedule {
            Schedule::OnDemand => "on demand".to_owned(),
            Schedule::Timer(period) => format!("every {period:?}"),
        };
        let remark = match (schedule, self.on_demand) {
            (Schedule::Timer(_), Some(on_demand)) => {
                format!("  {:.1} times as long as on demand", cold.time.div_duration_f64(on_demand))
            }
            _ => String::new(),
        };
        println!("{name:11} cold      {}{remark}", row(cold));
        println!("{name:11} restarted {}", row(medians(runs.iter().map(|run| run.restarted))));
        if let Schedule::OnDemand = schedule {
            self.on_demand = Some(cold.time);
        }
    }
}

fn row(Effort { time, lookups, dials }: Effort) -> String {
    format!("{:11.3} {lookups:8} {dials:6}", time.as_secs_f64())
}

fn medians(efforts: impl Iterator<Item = Effort> + Clone) -> Effort {
    Effort {
        time: median(efforts.clone().map(|effort| effort.time)),
        lookups: median(efforts.clone().map(|effort| effort.lookups)),
        dials: median(efforts.map(|effort| effort.dials)),
    }
}

fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values[values.len() / 2]
}
