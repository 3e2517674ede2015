//! Real discv5 nodes on 127.0.0.1, each with a TCP port that accepts or refuses a peer.

use std::{fmt, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use kvbag::{
    Bag,
    discovery::{DispenserConfig, Lookup, NodeRecord, PeerCacheConfig},
};
use kvbag_discv5::{
    Discv5Lookup,
    discv5::{ConfigBuilder, Discv5, Enr, ListenConfig},
    enr::CombinedKey,
    node_id, to_enr, to_record,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
};

use crate::slots::{Answer, Network};

const NODES: usize = 50;
const ACCEPTING: usize = 10;
pub(crate) const SLOTS: usize = 8;

/// Lookups are quick here, so a timer of a minute and the default backoff are both cut by this.
const SPEED_UP: u32 = 30;
pub(crate) const TIMER: Duration = Duration::from_secs(60 / SPEED_UP as u64);

/// The whole TCP protocol: the listener sends one of these.
const WELCOME: u8 = 1;
const TOO_MANY_PEERS: u8 = 0;

pub(crate) struct Loopback {
    nodes: Vec<Discv5>,
    own_key: CombinedKey,
    _listeners: JoinSet<()>,
}

impl Loopback {
    pub(crate) async fn start() -> Result<Self> {
        let (mut nodes, mut listeners) = (Vec::<Discv5>::new(), JoinSet::new());
        for number in 0..NODES {
            let (udp, tcp) =
                (bind_udp().await?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
            let key = CombinedKey::generate_secp256k1();
            let enr = Enr::builder()
                .ip4(Ipv4Addr::LOCALHOST)
                .udp4(udp.local_addr()?.port())
                .tcp4(tcp.local_addr()?.port())
                .build(&key)?;
            let node = start_node(udp, enr, key).await?;
            for other in &nodes {
                // A routing table refuses a node whose bucket is full, so none knows all others.
                let _ = other.add_enr(node.local_enr());
                let _ = node.add_enr(other.local_enr());
            }
            nodes.push(node);
            // The first node is the bootstrap node, and refuses.
            let is_accepting = number % (NODES / ACCEPTING) == 1;
            listeners.spawn(answer_with(if is_accepting { WELCOME } else { TOO_MANY_PEERS }, tcp));
        }
        Ok(Self { nodes, own_key: CombinedKey::generate_secp256k1(), _listeners: listeners })
    }
}

impl Network for Loopback {
    const SLOTS: usize = SLOTS;
    const TIME_LIMIT: Duration = Duration::from_secs(300);

    async fn new_bag(&self) -> Result<Bag> {
        Ok(kvbag::open("memory://").await?)
    }

    fn cache_config(&self) -> Result<PeerCacheConfig> {
        let config = PeerCacheConfig::new("loopback", node_id(&Enr::empty(&self.own_key)?));
        Ok(config.with_bootstrap([to_record(&self.nodes[0].local_enr())?]))
    }

    fn dispenser_config(&self) -> DispenserConfig {
        DispenserConfig::new().with_lookup_backoff(Duration::from_secs(1) / SPEED_UP, TIMER)
    }

    /// The node's record has no address, so no run leaves a dead entry in the others' tables.
    async fn join(&self) -> Result<impl Lookup> {
        let key = CombinedKey::secp256k1_from_bytes(&mut self.own_key.encode())?;
        let node = start_node(bind_udp().await?, Enr::empty(&key)?, key).await?;
        Ok(Discv5Lookup::new(Arc::new(node)))
    }

    async fn dial(&self, record: &NodeRecord) -> Answer {
        match greeting_of(record).await {
            Ok(WELCOME) => Answer::Accepted,
            Ok(_) => Answer::TooManyPeers,
            Err(_) => Answer::Unreachable,
        }
    }

    async fn downtime(&mut self) {}

    fn seed(&self) -> u64 {
        rand::random()
    }
}

impl fmt::Display for Loopback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Loopback: {NODES} discv5 nodes, of which {ACCEPTING} accept a connection. \
             The restart is immediate.\n\
             The timer and the lookup backoff run {SPEED_UP} times as fast as on a real network."
        )
    }
}

async fn bind_udp() -> Result<UdpSocket> {
    Ok(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?)
}

async fn start_node(socket: UdpSocket, enr: Enr, key: CombinedKey) -> Result<Discv5> {
    let listen = ListenConfig::FromSockets { ipv4: Some(Arc::new(socket)), ipv6: None };
    let config = ConfigBuilder::new(listen)
        .query_timeout(Discv5Lookup::QUERY_TIMEOUT)
        .disable_enr_update()
        .build();
    let mut node = Discv5::new(enr, key, config).map_err(|error| anyhow!(error))?;
    node.start().await.map_err(|error| anyhow!("{error}"))?;
    Ok(node)
}

async fn answer_with(greeting: u8, listener: TcpListener) {
    while let Ok((mut stream, _)) = listener.accept().await {
        // A caller that has hung up needs no answer.
        let _ = stream.write_u8(greeting).await;
    }
}

async fn greeting_of(record: &NodeRecord) -> Result<u8> {
    let address = to_enr(record)?.tcp4_socket().context("the node has no TCP port")?;
    Ok(TcpStream::connect(address).await?.read_u8().await?)
}
