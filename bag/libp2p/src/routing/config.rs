use std::time::Duration;

use kvbag_core::{ErrorKind, Result};
use libp2p::{Multiaddr, PeerId, identity::Keypair, multiaddr::Protocol};

use super::{Libp2pRouting, greeting};

const LONGEST_HEARTBEAT: Duration = Duration::from_secs(3600);

/// The settings of a [`Libp2pRouting`]. It dials only its seeds and the nodes that they lead to.
#[derive(Clone, Debug)]
#[must_use]
pub struct RoutingConfig {
    pub(super) keypair: Keypair,
    pub(super) advertised: Vec<Multiaddr>,
    pub(super) heartbeat: Duration,
    seeds: Vec<Multiaddr>,
}

impl RoutingConfig {
    /// A node that founds a network, and checks on its neighbours every ten seconds.
    ///
    /// The key pair decides which items the node owns, so keep it across restarts.
    pub fn new(keypair: Keypair) -> Self {
        Self { keypair, advertised: vec![], heartbeat: Duration::from_secs(10), seeds: vec![] }
    }

    /// Adds a node to join through, such as `/ip4/192.0.2.1/tcp/4001/p2p/12D3KooW…`. Joining
    /// fails unless one seed answers. A node ignores itself among its seeds.
    pub fn with_bootstrap(mut self, address: Multiaddr) -> Self {
        self.seeds.push(address);
        self
    }

    /// Adds an address, of up to eight, to give to peers in place of the one listened on.
    pub fn with_advertised_address(mut self, address: Multiaddr) -> Self {
        self.advertised.push(address);
        self
    }

    /// Sets how often each neighbour is greeted, from a millisecond to an hour. A neighbour has
    /// libp2p's ten seconds to accept the greeting's stream, and then a heartbeat to answer.
    pub fn with_heartbeat(self, heartbeat: Duration) -> Self {
        Self { heartbeat, ..self }
    }

    /// Binds a TCP address such as `/ip4/127.0.0.1/tcp/0`. Peers are served from the join on.
    ///
    /// It fails as [`InvalidConfig`](ErrorKind::InvalidConfig) if the address cannot be bound, a
    /// setting is out of range, or a seed or advertised address is no IP address and TCP port.
    pub async fn listen(self, address: Multiaddr) -> Result<Libp2pRouting> {
        if self.heartbeat < Duration::from_millis(1) || self.heartbeat > LONGEST_HEARTBEAT {
            let problem = "the heartbeat must be from a millisecond to an hour";
            return Err(ErrorKind::InvalidConfig.because(problem));
        }
        if greeting::decode(&greeting::encode(&self.advertised)).as_ref() != Some(&self.advertised)
        {
            let problem = "a node can advertise eight addresses, of 2 KiB in all";
            return Err(ErrorKind::InvalidConfig.because(problem));
        }
        self.seeds.iter().chain(&self.advertised).try_for_each(check_dialable)?;
        Libp2pRouting::listen(self, address).await
    }

    pub(super) fn seeds(&self) -> Result<Vec<(PeerId, Multiaddr)>> {
        let seeds = self.seeds.iter().map(|address| match address.iter().last() {
            Some(Protocol::P2p(peer)) => Ok((peer, address.clone())),
            _ => Err(ErrorKind::InvalidConfig
                .because(format!("the seed {address} does not end in /p2p/ and a peer id"))),
        });
        let mut seeds = seeds.collect::<Result<Vec<_>>>()?;
        seeds.retain(|(peer, _)| *peer != self.keypair.public().to_peer_id());
        Ok(seeds)
    }
}

/// Any other address would only show later, as a node that does not answer.
fn check_dialable(address: &Multiaddr) -> Result<()> {
    let is_host = match address.iter().next() {
        Some(Protocol::Ip4(ip)) => !ip.is_unspecified(),
        Some(Protocol::Ip6(ip)) => !ip.is_unspecified(),
        _ => false,
    };
    match Vec::from_iter(address)[..] {
        [_, Protocol::Tcp(1..)] | [_, Protocol::Tcp(1..), Protocol::P2p(_)] if is_host => Ok(()),
        _ => Err(ErrorKind::InvalidConfig.because(format!(
            "{address} cannot be dialled: it must be a host's IP address and a TCP port, and \
             names are not resolved"
        ))),
    }
}
