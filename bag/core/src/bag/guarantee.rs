use super::Bag;
use crate::{
    ErrorKind, Result,
    store::{Capabilities, Durability, Eviction},
};

/// A property that a program can [`require`](Bag::require) of its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// No live entry is dropped to make room.
    NonEvicting,
    /// An acknowledged write survives a crash or a power cut.
    Durable,
    /// Other processes can open the same data at the same time.
    Shared,
}

impl Guarantee {
    /// How a store falls short of this guarantee, if it does.
    fn shortfall(self, offered: Capabilities) -> Option<&'static str> {
        match self {
            Self::NonEvicting => match offered.eviction() {
                Eviction::Never => None,
                Eviction::Possible => Some("may evict live entries"),
                Eviction::Unknown => Some("is not known to be non-evicting"),
            },
            Self::Durable => match offered.durability() {
                Durability::Synced => None,
                Durability::Buffered => Some("is not durable, as it does not sync each write"),
                Durability::Volatile => Some("is not durable, as it keeps its data in memory"),
                Durability::Unknown => Some("is not known to be durable"),
            },
            Self::Shared => (!offered.is_shared()).then_some("is not shared between processes"),
        }
    }
}

impl<S> Bag<S> {
    /// Fails unless the store is known to give every one of `guarantees`. Call it at start-up,
    /// so that a changed URL cannot silently weaken the program.
    pub fn require(&self, guarantees: impl IntoIterator<Item = Guarantee>) -> Result<()> {
        let offered = self.capabilities();
        let shortfalls: Vec<_> =
            guarantees.into_iter().filter_map(|wanted| wanted.shortfall(offered)).collect();
        if shortfalls.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::InvalidConfig.because(format!(
            "the program needs more than this store gives: it {}",
            shortfalls.join(", and it ")
        )))
    }
}
