/// The counts of a [`PeerCache`](super::PeerCache) at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCacheStats {
    pub(super) peers: usize,
    pub(super) bans: usize,
    pub(super) unwritten: usize,
    pub(super) corrupt: u64,
}

impl PeerCacheStats {
    /// The peers that are known, bootstrap nodes included.
    pub fn peers(&self) -> usize {
        self.peers
    }

    /// The bans in force.
    pub fn bans(&self) -> usize {
        self.bans
    }

    /// The peers and bans with changes that the store has not acknowledged.
    pub fn unwritten(&self) -> usize {
        self.unwritten
    }

    /// The records found at open that are damaged, foreign or in an unknown format. Each stays in
    /// the store until it expires or its peer or ban is written again.
    pub fn corrupt(&self) -> u64 {
        self.corrupt
    }
}
