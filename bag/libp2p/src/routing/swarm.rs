//! The libp2p stack: kad and two request-response protocols, over TCP, Noise and Yamux.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use kvbag_core::{ErrorKind, Result};
use kvbag_dht::routing::{MAX_MESSAGE_LEN, MAX_WAIT};
use libp2p::{
    Multiaddr, StreamProtocol, Swarm, Transport, TransportError,
    connection_limits::{self, ConnectionLimits},
    core::{
        transport::{DialOpts, ListenerId, PortUse, TransportEvent},
        upgrade::Version,
    },
    kad::{self, store::MemoryStore},
    noise,
    request_response::{self, ProtocolSupport},
    swarm::{self, NetworkBehaviour},
    tcp, yamux,
};

use super::{RoutingConfig, frame::Frames, greeting, outbox::MAX_IN_FLIGHT};

const KAD: StreamProtocol = StreamProtocol::new("/kvbag/dht/kad/1");
const GREETINGS: StreamProtocol = StreamProtocol::new("/kvbag/dht/greeting/1");
const MESSAGES: StreamProtocol = StreamProtocol::new("/kvbag/dht/message/1");

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(NetworkBehaviour)]
pub(super) struct Stack {
    /// First, so that the others never hear of a connection that it refuses.
    limits: connection_limits::Behaviour,
    pub(super) kad: kad::Behaviour<MemoryStore>,
    pub(super) greetings: request_response::Behaviour<Frames>,
    pub(super) messages: request_response::Behaviour<Frames>,
}

pub(super) fn build(config: &RoutingConfig) -> Result<Swarm<Stack>> {
    let id = config.keypair.public().to_peer_id();
    let noise = noise::Config::new(&config.keypair).map_err(|cause| {
        ErrorKind::InvalidConfig.because(format!("the key pair cannot sign: {cause}"))
    })?;
    let transport = FreshPorts(tcp::tokio::Transport::default())
        .upgrade(Version::V1)
        .authenticate(noise)
        .multiplex(yamux::Config::default())
        .timeout(HANDSHAKE_TIMEOUT)
        .boxed();

    // kad only finds nodes here: it stores nothing, and its table takes those that have greeted.
    let mut kad = kad::Config::new(KAD);
    kad.set_kbucket_inserts(kad::BucketInserts::Manual)
        .set_record_filtering(kad::StoreInserts::FilterBoth);
    let mut kad = kad::Behaviour::with_config(id, MemoryStore::new(id), kad);
    kad.set_mode(Some(kad::Mode::Server));

    let limits = ConnectionLimits::default()
        .with_max_pending_incoming(Some(128))
        .with_max_established_incoming(Some(512))
        .with_max_established_per_peer(Some(4));
    let stack = Stack {
        limits: connection_limits::Behaviour::new(limits),
        kad,
        greetings: exchange(GREETINGS, greeting::MAX_LEN, config.heartbeat),
        messages: exchange(MESSAGES, MAX_MESSAGE_LEN, MAX_WAIT),
    };
    // Heartbeats keep the connections to neighbours open, so that a closed one means something.
    let settings = swarm::Config::with_tokio_executor()
        .with_idle_connection_timeout(config.heartbeat * 3 + HANDSHAKE_TIMEOUT);
    Ok(Swarm::new(transport, stack, id, settings))
}

fn exchange(
    protocol: StreamProtocol,
    max_len: usize,
    timeout: Duration,
) -> request_response::Behaviour<Frames> {
    // The cap is on both directions together, and on streams that are still being closed.
    let config = request_response::Config::default()
        .with_request_timeout(timeout)
        .with_max_concurrent_streams(3 * MAX_IN_FLIGHT);
    let protocols = [(protocol, ProtocolSupport::Full)];
    request_response::Behaviour::with_codec(Frames { max_len }, protocols, config)
}

/// Dials from a new port. libp2p would reuse the listening one, and then two nodes that dial each
/// other at once get a single TCP connection, on which both start the handshake and fail.
struct FreshPorts<T>(T);

impl<T: Transport + Unpin> Transport for FreshPorts<T> {
    type Output = T::Output;
    type Error = T::Error;
    type ListenerUpgrade = T::ListenerUpgrade;
    type Dial = T::Dial;

    fn listen_on(&mut self, id: ListenerId, on: Multiaddr) -> Result<(), TransportError<T::Error>> {
        self.0.listen_on(id, on)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.0.remove_listener(id)
    }

    fn dial(&mut self, to: Multiaddr, how: DialOpts) -> Result<T::Dial, TransportError<T::Error>> {
        self.0.dial(to, DialOpts { port_use: PortUse::New, ..how })
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<T::ListenerUpgrade, T::Error>> {
        Pin::new(&mut self.0).poll(cx)
    }
}
