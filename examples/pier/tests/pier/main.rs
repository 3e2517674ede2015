//! Queries on the in-process routing, and the program on libp2p.
#![allow(clippy::panic, clippy::unwrap_used)]

mod cluster;
mod faults;
mod limits;
mod program;
mod property;

use std::time::Duration;

use pier::Strategy;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

const STRATEGIES: [Strategy; 4] = [
    Strategy::SymmetricHash,
    Strategy::FetchMatches,
    Strategy::SymmetricSemiJoin,
    Strategy::Bloom { bytes: 16 },
];
