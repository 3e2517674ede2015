//! Engines on the in-process routing, and two small tables.

use kvbag::{
    Bag,
    dht::{routing::Network, *},
    memory::MemoryConfig,
    testing::{Faulty, ManualClock},
};
use pier::*;

use crate::{HOUR, MINUTE};

pub(crate) struct Cluster {
    pub(crate) network: Network,
    pub(crate) clock: ManualClock,
    pub(crate) nodes: Vec<Engine>,
    pub(crate) stores: Vec<(StorageManager, Faulty)>,
    config: ProviderConfig,
}

/// Its key is not its join column, so that its rows have to move.
pub(crate) fn left() -> Table {
    Table::new("left", [("tag", Kind::Text), ("key", Kind::Int), ("amount", Kind::Int)])
}

pub(crate) fn right() -> Table {
    Table::new("right", [("key", Kind::Int), ("label", Kind::Text)])
}

pub(crate) fn whole_join(strategy: Strategy) -> Plan {
    Plan::join((Scan::new(&left()), "key"), (Scan::new(&right()), "key"), strategy)
}

pub(crate) fn local_join(lefts: &[Row], rights: &[Row]) -> Vec<Row> {
    let pairs = lefts.iter().flat_map(|left| rights.iter().map(move |right| (left, right)));
    sorted(pairs.filter(|(l, r)| l[1] == r[0]).map(|(l, r)| [&l[..], r].concat()))
}

pub(crate) fn sorted(rows: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

impl Cluster {
    pub(crate) async fn new(len: usize, replicas: usize) -> Self {
        let config = ProviderConfig::new().with_replicas(replicas).with_timeout(MINUTE / 30);
        let (network, clock) = (Network::new(), ManualClock::new());
        let mut cluster = Self { network, clock, nodes: vec![], stores: vec![], config };
        for _ in 0..len {
            cluster.add().await;
        }
        cluster
    }

    /// The buffer of arrivals is small, so that joins lag.
    pub(crate) async fn add(&mut self) {
        let memory = MemoryConfig::new().with_clock(self.clock.clone()).open().await.unwrap();
        let (faulty, quotas) = (Faulty::new(memory), StorageConfig::new().with_arrival_buffer(4));
        let storage = quotas.open(Bag::new(faulty.clone())).await.unwrap();
        let routing = self.network.routing(self.nodes.len().to_be_bytes()).unwrap();
        let provider = self.config.clone().join(storage.clone(), routing).await.unwrap();
        self.nodes.push(Engine::start(provider).unwrap());
        self.stores.push((storage, faulty));
    }

    /// Publishes the rows, and gives their join.
    pub(crate) async fn fill(&self, lefts: &[Row], rights: &[Row]) -> Vec<Row> {
        self.nodes[0].publish(&left(), lefts, HOUR).await.unwrap();
        self.nodes[self.nodes.len() - 1].publish(&right(), rights, HOUR).await.unwrap();
        local_join(lefts, rights)
    }

    /// No two rows of the join are alike.
    pub(crate) async fn fill_distinct(&self) -> Vec<Row> {
        let lefts = (0..80).map(|n| vec![format!("t{n}").into(), (n % 40).into(), n.into()]);
        let rights = (10..50).map(|n| vec![n.into(), "label".into()]);
        self.fill(&Vec::from_iter(lefts), &Vec::from_iter(rights)).await
    }

    pub(crate) async fn run(&self, plan: &Plan) -> Answer {
        self.nodes[0].run(plan, MINUTE).await.unwrap()
    }

    pub(crate) async fn rows(&self, plan: &Plan) -> Vec<Row> {
        let answer = self.run(plan).await;
        assert!(answer.is_complete(), "{:?}, {} stranded", answer.absent(), answer.stranded());
        answer.rows().to_vec()
    }
}
