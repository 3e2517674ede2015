//! Runs contenders in turns, so that a change in the machine's speed hits both alike.

use anyhow::Result;
use hdrhistogram::Histogram;

use crate::{
    Plan,
    contender::{Contender, Sample},
};

/// The median of some rounds, with the lowest and the highest.
#[derive(Clone, Copy)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        Self { low: values[0], median: values[values.len() / 2], high: values[values.len() - 1] }
    }
}

pub struct Summary {
    pub per_second: Spread,
    pub p50_micros: f64,
    pub p99_micros: f64,
}

impl Summary {
    fn of(samples: &[Sample]) -> Result<Self> {
        let mut nanos = Histogram::<u64>::new(2)?;
        samples.iter().try_for_each(|sample| nanos.add(&sample.nanos))?;
        Ok(Self {
            per_second: Spread::of(samples.iter().map(|sample| sample.per_second)),
            p50_micros: nanos.value_at_quantile(0.5) as f64 / 1000.0,
            p99_micros: nanos.value_at_quantile(0.99) as f64 / 1000.0,
        })
    }
}

pub struct Comparison {
    pub name: String,
    pub target: Option<f64>,
    /// Ours to the peer's operations a second, round by round.
    pub ratio: Spread,
    pub ours: Summary,
    pub peer: Summary,
}

impl Plan {
    /// For a server, which shares the cores: its rounds differ by more than the two sides do.
    pub fn thrice(self) -> Self {
        Self { rounds: 3 * self.rounds, ..self }
    }

    pub async fn compare(
        self,
        name: &str,
        target: impl Into<Option<f64>>,
        ours: &Contender,
        peer: &Contender,
    ) -> Result<Comparison> {
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..=self.rounds {
            for side in [round % 2, 1 - round % 2] {
                samples[side].push([ours, peer][side].run(self.round, round as u64).await?);
            }
        }
        // The first round only warms up.
        let (ours, peer) = (&samples[0][1..], &samples[1][1..]);
        let ratio = Spread::of(ours.iter().zip(peer).map(|(a, b)| a.per_second / b.per_second));
        eprintln!("{name}: {:.2}", ratio.median);
        let (ours, peer) = (Summary::of(ours)?, Summary::of(peer)?);
        Ok(Comparison { name: name.to_owned(), target: target.into(), ratio, ours, peer })
    }

    pub async fn alone(self, contender: &Contender) -> Result<Summary> {
        let mut samples = Vec::new();
        for round in 0..4 {
            samples.push(contender.run(self.round, round).await?);
        }
        Summary::of(&samples[1..])
    }
}
