//! Providers on libp2p, on loopback. Each has a runtime of its own, so that it can be killed
//! without a word to its peers, or frozen with its connections open.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use kvbag::Bytes;
use kvbag_dht::{routing::Routing, *};
use kvbag_libp2p::*;
use libp2p::{Multiaddr, identity::Keypair};
use sha2::{Digest, Sha256};
use tokio::{
    net::TcpSocket,
    runtime::{Builder, Runtime},
    sync::{Mutex, MutexGuard},
};

use crate::HOUR;

/// A port that stays this test's while no node listens on it, and then refuses connections.
pub(crate) struct Port(TcpSocket);

impl Port {
    pub(crate) fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.set_reuseport(true).unwrap();
        Self(socket)
    }

    pub(crate) fn address(&self) -> Multiaddr {
        format!("/ip4/127.0.0.1/tcp/{}", self.0.local_addr().unwrap().port()).parse().unwrap()
    }
}

pub(crate) struct Member {
    pub(crate) number: u8,
    pub(crate) provider: Provider,
    pub(crate) routing: Libp2pRouting,
    runtime: Option<Runtime>,
}

impl Member {
    /// Stops the node's only thread until the result is dropped.
    pub(crate) fn freeze(&self) -> mpsc::Sender<()> {
        let (thaw, frozen) = mpsc::channel();
        self.runtime.as_ref().unwrap().spawn(async move { frozen.recv() });
        thaw
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let runtime = self.runtime.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

/// One cluster at a time stays within the usual limit of 1,024 open files.
static TURN: Mutex<()> = Mutex::const_new(());

pub(crate) struct Cluster {
    pub(crate) members: Vec<Member>,
    ports: Vec<Port>,
    heartbeat: Duration,
    _turn: MutexGuard<'static, ()>,
}

pub(crate) fn keypair(n: u8) -> Keypair {
    Keypair::ed25519_from_bytes([n; 32]).unwrap()
}

pub(crate) fn name(n: u32) -> ItemName {
    ItemName::new("n", n.to_be_bytes(), 0).unwrap()
}

pub(crate) async fn storage() -> StorageManager {
    StorageConfig::new().open(kvbag::open("memory://").await.unwrap()).await.unwrap()
}

pub(crate) async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(120), "never: {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

impl Cluster {
    /// The heartbeat is long, so that a loaded machine evicts nobody.
    pub(crate) async fn new(len: u8) -> Self {
        Self::with_heartbeat(len, Duration::from_secs(60)).await
    }

    pub(crate) async fn with_heartbeat(len: u8, heartbeat: Duration) -> Self {
        let _turn = TURN.lock().await;
        let ports = (0..len).map(|_| Port::reserve()).collect();
        let mut cluster = Self { members: Vec::new(), ports, heartbeat, _turn };
        for number in 0..len {
            cluster.start(number).await;
        }
        cluster
    }

    /// Starts a node with an empty store.
    pub(crate) async fn start(&mut self, number: u8) {
        let mut config = RoutingConfig::new(keypair(number)).with_heartbeat(self.heartbeat);
        if let Some(seed) = self.members.last() {
            config = config.with_bootstrap(seed.routing.address().clone());
        }
        let listening = config.listen(self.ports[usize::from(number)].address());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let joined = runtime.spawn(async {
            let routing = listening.await.unwrap();
            let config = ProviderConfig::new().with_timeout(Duration::from_secs(60));
            (config.join(storage().await, routing.clone()).await.unwrap(), routing)
        });
        let (provider, routing) = joined.await.unwrap();
        self.members.push(Member { number, provider, routing, runtime: Some(runtime) });
    }

    pub(crate) fn kill(&mut self, numbers: &[u8]) {
        self.members.retain(|member| !numbers.contains(&member.number));
    }

    pub(crate) fn node(&self, at: usize) -> &Provider {
        &self.members[at].provider
    }

    /// From the closest to the furthest, worked out without the routing.
    pub(crate) fn by_distance(&self, name: &ItemName) -> Vec<&Member> {
        let key = Sha256::digest(name.resource().key());
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_cached_key(|member| {
            let node = Sha256::digest(member.provider.id().as_bytes());
            node.iter().zip(key).map(|(a, b)| a ^ b).collect::<Vec<_>>()
        });
        members
    }

    pub(crate) async fn fill(&self, count: u32) {
        let items = (0..count).map(|n| (name(n), Bytes::from(n.to_string())));
        for copies in self.node(0).put_many(items, HOUR).await {
            assert_eq!(copies.unwrap(), 3);
        }
    }

    pub(crate) async fn expect_served(&self, count: u32) {
        let names: Vec<_> = (0..count).map(name).collect();
        for (n, item) in self.node(0).get_instances(&names).await.into_iter().enumerate() {
            assert_eq!(item.unwrap().unwrap().value(), &n.to_string());
        }
    }

    /// Whether each item is on its three owners, and nowhere else.
    pub(crate) async fn is_in_order(&self, count: u32) -> bool {
        let owners = (0..count).map(|n| (name(n), self.by_distance(&name(n))[..3].to_vec()));
        let owners: Vec<_> = owners.collect();
        for member in &self.members {
            let held = member.provider.lscan("n").into_vec().await.unwrap();
            let owned =
                owners.iter().filter(|(_, them)| them.iter().any(|it| it.number == member.number));
            if !held.iter().map(Item::name).eq(owned.map(|(name, _)| name)) {
                return false;
            }
        }
        true
    }

    pub(crate) fn all_know(&self, neighbours: usize) -> bool {
        self.members.iter().all(|member| member.routing.neighbours().len() == neighbours)
    }
}
