use super::Expiry;
use crate::Condition;

/// How recent a read must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// Linearizable: it sees every write that was acknowledged before it began.
    #[default]
    Latest,
    /// An older state will do if that is cheaper. An expired entry is still absent.
    StaleOk,
}

/// The options of [`get`](super::KeyValueStore::get).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct GetOptions {
    freshness: Freshness,
}

impl GetOptions {
    /// Sets [`freshness`](Self::freshness).
    pub fn with_freshness(self, freshness: Freshness) -> Self {
        Self { freshness }
    }

    /// How recent the answer must be.
    pub fn freshness(&self) -> Freshness {
        self.freshness
    }
}

/// The options of [`put`](super::KeyValueStore::put).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PutOptions {
    expiry: Expiry,
    condition: Condition,
    return_conflicting: bool,
}

impl PutOptions {
    /// An unconditional write.
    pub fn new(expiry: Expiry) -> Self {
        Self { expiry, condition: Condition::Always, return_conflicting: false }
    }

    /// Sets [`expiry`](Self::expiry).
    pub fn with_expiry(self, expiry: Expiry) -> Self {
        Self { expiry, ..self }
    }

    /// Sets [`condition`](Self::condition).
    pub fn with_condition(self, condition: Condition) -> Self {
        Self { condition, ..self }
    }

    /// Sets [`returns_conflicting`](Self::returns_conflicting).
    pub fn with_return_conflicting(self, return_conflicting: bool) -> Self {
        Self { return_conflicting, ..self }
    }

    /// The life of the written entry.
    pub fn expiry(&self) -> Expiry {
        self.expiry
    }

    /// What must hold for the write to apply.
    pub fn condition(&self) -> Condition {
        self.condition
    }

    /// Whether a conflict must come with the live entry that caused it.
    pub fn returns_conflicting(&self) -> bool {
        self.return_conflicting
    }

    /// Whether the write is the same whatever the key holds. Only such a write replaces a
    /// corrupt record.
    pub fn is_blind(&self) -> bool {
        self.condition == Condition::Always && matches!(self.expiry, Expiry::Set(_))
    }
}

/// The options of [`delete`](super::KeyValueStore::delete).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct DeleteOptions {
    condition: Condition,
    everywhere: bool,
}

impl DeleteOptions {
    /// Sets [`condition`](Self::condition).
    pub fn with_condition(self, condition: Condition) -> Self {
        Self { condition, ..self }
    }

    /// Sets [`is_everywhere`](Self::is_everywhere).
    pub fn with_everywhere(self, everywhere: bool) -> Self {
        Self { everywhere, ..self }
    }

    /// What must hold for the delete to apply.
    pub fn condition(&self) -> Condition {
        self.condition
    }

    /// Whether no data centre may serve the key once the delete has returned. A store in one place
    /// meets this by itself.
    pub fn is_everywhere(&self) -> bool {
        self.everywhere
    }
}

/// The options of [`increment`](super::KeyValueStore::increment).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct IncrementOptions {
    delta: i64,
    initial: i64,
    expiry: Expiry,
}

impl IncrementOptions {
    /// Adds `delta` to a counter that starts from zero.
    pub fn new(delta: i64, expiry: Expiry) -> Self {
        Self { delta, initial: delta, expiry }
    }

    /// Sets [`initial`](Self::initial).
    pub fn with_initial(self, initial: i64) -> Self {
        Self { initial, ..self }
    }

    /// What is added to a live counter.
    pub fn delta(&self) -> i64 {
        self.delta
    }

    /// What an absent key becomes. The delta is not added to it.
    pub fn initial(&self) -> i64 {
        self.initial
    }

    /// The life of a new counter. A live one keeps its deadline.
    pub fn expiry(&self) -> Expiry {
        self.expiry
    }
}
