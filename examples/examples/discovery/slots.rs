//! The node under test. Both schedules have the same cache, dialling and lookups, and differ only
//! in when a lookup starts.

use std::{cell::Cell, fmt, time::Duration};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use kvbag::{
    Bag,
    discovery::{
        BanReason, Connection, Dispenser, DispenserConfig, Lookup, LookupRequest, NodeRecord,
        PeerCache, PeerCacheConfig,
    },
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

const LOOKUP_SIZE: usize = 16;

/// The other nodes, and how to reach them.
pub(crate) trait Network: fmt::Display {
    /// How many outgoing connections the node wants.
    const SLOTS: usize;
    /// When the node gives up on filling them.
    const TIME_LIMIT: Duration;

    /// An empty store for the node's cache.
    async fn new_bag(&self) -> Result<Bag>;
    /// Who the node is, and its bootstrap nodes.
    fn cache_config(&self) -> Result<PeerCacheConfig>;
    fn dispenser_config(&self) -> DispenserConfig;
    /// Starts the node's discovery protocol, with an empty routing table.
    async fn join(&self) -> Result<impl Lookup>;
    async fn dial(&self, record: &NodeRecord) -> Answer;
    /// Lets the time between a stop and a restart pass.
    async fn downtime(&mut self);
    /// Seeds the choices of one start.
    fn seed(&self) -> u64;
}

#[derive(Clone, Copy)]
pub(crate) enum Answer {
    Accepted,
    TooManyPeers,
    Unreachable,
}

#[derive(Clone, Copy)]
pub(crate) enum Schedule {
    OnDemand,
    Timer(Duration),
}

/// What it took to fill the slots.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Effort {
    pub(crate) time: Duration,
    /// Those started, which may be one more than were needed.
    pub(crate) lookups: u64,
    pub(crate) dials: u64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Starts {
    pub(crate) cold: Effort,
    pub(crate) restarted: Effort,
}

/// Runs the node on an empty store, stops it, and runs it again on what it stored.
pub(crate) async fn start_twice(network: &mut impl Network, schedule: Schedule) -> Result<Starts> {
    let bag = network.new_bag().await?;
    let cold = start(network, &bag, schedule).await?;
    network.downtime().await;
    let restarted = start(network, &bag, schedule).await?;
    bag.close().await?;
    Ok(Starts { cold, restarted })
}

async fn start(network: &impl Network, bag: &Bag, schedule: Schedule) -> Result<Effort> {
    let (source, seed) = (network.join().await?, network.seed());
    let began = Instant::now();
    let cache = network.cache_config()?.open(bag.namespace("discovery")?).await?;
    let config = network.dispenser_config().with_lookup_size(LOOKUP_SIZE).with_seed(seed);
    let (dials, lookups) = match schedule {
        Schedule::OnDemand => {
            let dispenser = config.start(&cache, source)?;
            (fill_slots(network, &dispenser).await?, dispenser.lookups())
        }
        Schedule::Timer(period) => {
            let (dispenser, lookups) = (config.start_without_lookups(&cache)?, Cell::new(0));
            tokio::select! {
                biased;
                dials = fill_slots(network, &dispenser) => (dials?, lookups.get()),
                Err(error) = look_up_every(period, &cache, source, seed, &lookups) => return Err(error),
            }
        }
    };
    let time = began.elapsed();
    cache.close().await?;
    Ok(Effort { time, lookups, dials })
}

/// Returns the number of dials.
async fn fill_slots<N: Network>(network: &N, dispenser: &Dispenser) -> Result<u64> {
    let slots = try_join_all((0..N::SLOTS).map(|_| fill_slot(network, dispenser)));
    let filled = timeout(N::TIME_LIMIT, slots).await.context("the slots were not filled")??;
    Ok(filled.iter().map(|(_, dials)| dials).sum())
}

async fn fill_slot(network: &impl Network, dispenser: &Dispenser) -> Result<(Connection, u64)> {
    let mut dials = 0;
    loop {
        let candidate = dispenser.next().await?;
        dials += 1;
        match network.dial(candidate.record()).await {
            Answer::Accepted => return Ok((candidate.connected(), dials)),
            Answer::TooManyPeers => candidate.refused(BanReason::TooManyPeers),
            Answer::Unreachable => candidate.failed(),
        }
    }
}

/// The first lookup starts at once.
async fn look_up_every(
    period: Duration,
    cache: &PeerCache,
    source: impl Lookup,
    seed: u64,
    lookups: &Cell<u64>,
) -> Result<()> {
    let (mut ticks, mut rng) = (interval(period), StdRng::seed_from_u64(seed));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        lookups.set(lookups.get() + 1);
        let request = LookupRequest::new(cache, rng.random::<[u8; 32]>().into(), LOOKUP_SIZE);
        let found = source.lookup(request).await.map_err(anyhow::Error::from_boxed)?;
        cache.insert_many(found).await?;
    }
}
