//! Made-up nodes behind the real cache and dispenser, on Tokio's paused clock. It opens no socket.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use kvbag::{
    Bag, Clock,
    discovery::{
        DispenserConfig, Lookup, LookupError, LookupRequest, NodeId, NodeRecord, PeerCacheConfig,
    },
    memory::MemoryConfig,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::{Instant, sleep};

use crate::slots::{Answer, Network};

const NODES: u16 = 10_000;
const PERCENT_ACCEPTING: u32 = 5;
const PERCENT_UNREACHABLE: u32 = 15;
/// The nodes whose answer is drawn again during the downtime.
const PERCENT_CHANGING: u32 = 20;

const LOOKUP_TIME: Duration = Duration::from_secs(10);
const HANDSHAKE_TIME: Duration = Duration::from_millis(300);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const DOWNTIME: Duration = Duration::from_secs(60 * 60);

pub(crate) struct Simulation {
    directory: Arc<Directory>,
    answers: BTreeMap<NodeId, Answer>,
    rng: StdRng,
    next_start_seed: u64,
}

impl Simulation {
    pub(crate) fn new(seed: u64) -> Result<Self> {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut records, mut answers) = (Vec::new(), BTreeMap::new());
        for number in 0..NODES {
            let (id, [high, low]) = (rng.random::<[u8; 32]>().into(), number.to_be_bytes());
            records.push(NodeRecord::new(id, 1, "")?.with_ip([10, high, low, 1]));
            answers.insert(id, draw_answer(&mut rng));
        }
        let (directory, next_start_seed) = (Arc::new(Directory(records)), rng.random());
        Ok(Self { directory, answers, rng, next_start_seed })
    }
}

impl Network for Simulation {
    const SLOTS: usize = 45;
    const TIME_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

    async fn new_bag(&self) -> Result<Bag> {
        Ok(Bag::new(MemoryConfig::new().with_clock(VirtualClock(Instant::now())).open().await?))
    }

    fn cache_config(&self) -> Result<PeerCacheConfig> {
        let config = PeerCacheConfig::new("simulation", [0; 32].into());
        Ok(config.with_bootstrap(self.directory.0.first().cloned()))
    }

    fn dispenser_config(&self) -> DispenserConfig {
        DispenserConfig::new()
    }

    async fn join(&self) -> Result<impl Lookup> {
        Ok(Arc::clone(&self.directory))
    }

    async fn dial(&self, record: &NodeRecord) -> Answer {
        let answer = self.answers.get(&record.id()).copied().unwrap_or(Answer::Unreachable);
        sleep(match answer {
            Answer::Accepted | Answer::TooManyPeers => HANDSHAKE_TIME,
            Answer::Unreachable => DIAL_TIMEOUT,
        })
        .await;
        answer
    }

    async fn downtime(&mut self) {
        sleep(DOWNTIME).await;
        for answer in self.answers.values_mut() {
            if self.rng.random_ratio(PERCENT_CHANGING, 100) {
                *answer = draw_answer(&mut self.rng);
            }
        }
        self.next_start_seed = self.rng.random();
    }

    fn seed(&self) -> u64 {
        self.next_start_seed
    }
}

impl fmt::Display for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Simulation: {NODES} nodes, of which {PERCENT_ACCEPTING}% accept a connection and \
             {PERCENT_UNREACHABLE}% time out. A lookup takes {LOOKUP_TIME:?}.\n\
             The restart comes after {DOWNTIME:?}, in which {PERCENT_CHANGING}% of the nodes draw \
             their answer again."
        )
    }
}

fn draw_answer(rng: &mut StdRng) -> Answer {
    match rng.random_range(0..100) {
        draw if draw < PERCENT_ACCEPTING => Answer::Accepted,
        draw if draw < PERCENT_ACCEPTING + PERCENT_UNREACHABLE => Answer::Unreachable,
        _ => Answer::TooManyPeers,
    }
}

/// Answers as a Kademlia lookup that succeeds does: with the nodes closest to the target.
struct Directory(Vec<NodeRecord>);

impl Lookup for Directory {
    async fn lookup(&self, request: LookupRequest) -> Result<Vec<NodeRecord>, LookupError> {
        sleep(LOOKUP_TIME).await;
        let target = prefix(request.target());
        let mut closest: Vec<_> =
            self.0.iter().map(|record| (prefix(record.id()) ^ target, record)).collect();
        if request.limit() < closest.len() {
            closest.select_nth_unstable_by_key(request.limit(), |&(distance, _)| distance);
        }
        Ok(closest.into_iter().take(request.limit()).map(|(_, record)| record.clone()).collect())
    }
}

/// Enough of an id to order random ones by distance.
fn prefix(id: NodeId) -> u64 {
    id.as_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// Makes the store's expiry, and so the cache's bans and backoff, follow Tokio's clock.
#[derive(Debug)]
struct VirtualClock(Instant);

impl Clock for VirtualClock {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.0.elapsed()
    }
}
