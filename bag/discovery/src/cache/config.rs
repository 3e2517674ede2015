use std::time::Duration;

use kvbag_core::{Bag, ErrorKind, Guarantee, LockOptions, Result, limits::MAX_TTL};

use super::{PeerCache, format, subnet::SubnetRules};
use crate::{
    BanReason, NodeId, NodeRecord,
    backoff::{Backoff, check_duration},
};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const MAX_NETWORK_LEN: usize = 128;

/// Opens a [`PeerCache`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PeerCacheConfig {
    pub(super) network: String,
    pub(super) local: NodeId,
    pub(super) bootstrap: Vec<NodeRecord>,
    pub(super) max_peers: usize,
    pub(super) max_bans: usize,
    pub(super) retention: Duration,
    pub(super) freshness: Duration,
    pub(super) dial_backoff: Backoff,
    pub(super) subnets: SubnetRules,
    pub(super) claim: LockOptions,
    too_many_peers_ban: Duration,
    misbehaviour_ban: Duration,
    allows_eviction: bool,
}

impl PeerCacheConfig {
    /// A cache for the node `local` on `network`: any text of 1 to 128 bytes, such as a chain's
    /// name or genesis hash. Peers and bans stored under another network's name are not seen.
    pub fn new(network: impl Into<String>, local: NodeId) -> Self {
        Self {
            network: network.into(),
            local,
            bootstrap: Vec::new(),
            max_peers: 4096,
            max_bans: 16_384,
            retention: 14 * 24 * HOUR,
            freshness: 24 * HOUR,
            dial_backoff: Backoff { first: MINUTE / 2, longest: 30 * MINUTE },
            subnets: SubnetRules { cap: 4, ipv6_prefix: 48, exempts_lan: true },
            claim: LockOptions::for_claim(),
            too_many_peers_ban: 6 * MINUTE,
            misbehaviour_ban: 10 * HOUR,
            allows_eviction: false,
        }
    }

    /// Sets the bootstrap nodes. They never expire, are never displaced, and do not count against
    /// a subnet's cap. Bans and backoff apply to them.
    pub fn with_bootstrap(self, records: impl IntoIterator<Item = NodeRecord>) -> Self {
        Self { bootstrap: records.into_iter().collect(), ..self }
    }

    /// Caps the peers, bootstrap nodes included: 4,096 by default.
    pub fn with_max_peers(self, max_peers: usize) -> Self {
        Self { max_peers, ..self }
    }

    /// Caps the bans: 16,384 by default. At the cap, the ban that ends first gives way.
    pub fn with_max_bans(self, max_bans: usize) -> Self {
        Self { max_bans, ..self }
    }

    /// Sets how long a peer is kept after it was last seen: 14 days by default.
    pub fn with_retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Sets how long news of a peer counts as fresh: a day by default. A stale peer is still
    /// offered, after the fresh ones.
    pub fn with_freshness(self, freshness: Duration) -> Self {
        Self { freshness, ..self }
    }

    /// Sets the pause after a failed dial, which doubles with each failure in a row: from 30
    /// seconds to 30 minutes by default.
    pub fn with_dial_backoff(self, first: Duration, longest: Duration) -> Self {
        Self { dial_backoff: Backoff { first, longest }, ..self }
    }

    /// Sets how long [`PeerCache::ban`] bans for `reason`.
    pub fn with_ban_duration(self, reason: BanReason, duration: Duration) -> Self {
        match reason {
            BanReason::TooManyPeers => Self { too_many_peers_ban: duration, ..self },
            BanReason::Misbehaviour => Self { misbehaviour_ban: duration, ..self },
        }
    }

    /// Caps the peers in one IPv4 /24 or one IPv6 prefix: 4 by default.
    pub fn with_max_per_subnet(self, cap: usize) -> Self {
        Self { subnets: SubnetRules { cap, ..self.subnets }, ..self }
    }

    /// Sets how many leading bits make an IPv6 subnet: 48 by default.
    pub fn with_ipv6_prefix(self, ipv6_prefix: u8) -> Self {
        Self { subnets: SubnetRules { ipv6_prefix, ..self.subnets }, ..self }
    }

    /// Applies the subnet cap to loopback, private and link-local addresses too.
    pub fn capping_lan(self) -> Self {
        Self { subnets: SubnetRules { exempts_lan: false, ..self.subnets }, ..self }
    }

    /// Accepts a store that may evict, and so may have forgotten a ban by the next restart.
    pub fn allowing_eviction(self) -> Self {
        Self { allows_eviction: true, ..self }
    }

    /// Sets how the namespace is claimed: [`LockOptions::for_claim`] by default.
    pub fn with_claim_options(self, claim: LockOptions) -> Self {
        Self { claim, ..self }
    }

    /// Becomes the only writer of `bag`'s namespace, and loads what it holds for this network.
    /// A corrupt record is [reported](PeerCache::corrupt_records), and the rest load.
    ///
    /// # Errors
    ///
    /// - [`InvalidConfig`](ErrorKind::InvalidConfig) if an option is out of range, or the bag is
    ///   unfit: it may evict, takes too small a value, or has too short a maximum TTL.
    /// - [`LockTimeout`](ErrorKind::LockTimeout) if the namespace has another writer.
    pub async fn open(self, bag: Bag) -> Result<PeerCache> {
        self.check()?;
        self.check_store(&bag)?;
        PeerCache::open(bag, self).await
    }

    pub(super) fn ban_duration(&self, reason: BanReason) -> Duration {
        match reason {
            BanReason::TooManyPeers => self.too_many_peers_ban,
            BanReason::Misbehaviour => self.misbehaviour_ban,
        }
    }

    fn lifetimes(&self) -> [(&'static str, Duration); 3] {
        [
            ("the retention", self.retention),
            ("the ban for too many peers", self.too_many_peers_ban),
            ("the ban for misbehaviour", self.misbehaviour_ban),
        ]
    }

    fn check(&self) -> Result<()> {
        for (what, duration) in self.lifetimes() {
            check_duration(what, duration)?;
        }
        check_duration("the freshness", self.freshness)?;
        self.dial_backoff.check("the dial backoff")?;
        let problem = if !(1..=MAX_NETWORK_LEN).contains(&self.network.len()) {
            format!("the network's name must be 1 to {MAX_NETWORK_LEN} bytes long")
        } else if [self.max_peers, self.max_bans, self.subnets.cap].contains(&0) {
            "the caps on peers, bans and peers in a subnet must not be zero".to_owned()
        } else if !(1..=128).contains(&self.subnets.ipv6_prefix) {
            "the IPv6 prefix must be 1 to 128 bits long".to_owned()
        } else if self.bootstrap.len() > self.max_peers {
            let (count, cap) = (self.bootstrap.len(), self.max_peers);
            format!("{count} bootstrap nodes do not fit under a cap of {cap} peers")
        } else if let Some(record) = self.bootstrap.iter().find(|it| it.ips().next().is_none()) {
            format!("the bootstrap node {} has no IP address", record.id())
        } else {
            return Ok(());
        };
        Err(ErrorKind::InvalidConfig.because(problem))
    }

    /// Refuses now what would otherwise fail every later write.
    fn check_store(&self, bag: &Bag) -> Result<()> {
        let refuse = |problem: String| Err(ErrorKind::InvalidConfig.because(problem));
        if !self.allows_eviction
            && let Err(error) = bag.require([Guarantee::NonEvicting])
        {
            return refuse(format!(
                "bans must not be lost, and {}; `allowing_eviction` accepts that",
                error.message()
            ));
        }
        if bag.capabilities().max_value_len() < format::MAX_LEN {
            return refuse(format!("the store must take values of {} bytes", format::MAX_LEN));
        }
        let longest = longest_ttl(bag);
        match self.lifetimes().into_iter().find(|&(_, duration)| duration > longest) {
            Some((what, duration)) => refuse(format!(
                "{what} of {duration:?} is past this handle's maximum TTL of {longest:?}"
            )),
            None => Ok(()),
        }
    }
}

pub(super) fn longest_ttl(bag: &Bag) -> Duration {
    bag.policy().max_ttl().unwrap_or(MAX_TTL)
}
