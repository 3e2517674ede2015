use crate::Version;

/// What must be true of a key for a write or a delete to apply. An expired entry is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    /// Nothing.
    #[default]
    Always,
    /// The key has no entry.
    IfAbsent,
    /// The key has an entry.
    IfPresent,
    /// The key's entry has this version.
    IfVersion(Version),
}

impl Condition {
    /// Whether the condition holds, given the version of the key's live entry.
    pub fn holds(self, live: Option<Version>) -> bool {
        match self {
            Self::Always => true,
            Self::IfAbsent => live.is_none(),
            Self::IfPresent => live.is_some(),
            Self::IfVersion(version) => live == Some(version),
        }
    }
}

/// Whether a conditional operation took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the operation may have met a conflict and changed nothing"]
pub enum Outcome<T = Version> {
    /// The condition held and the operation was applied.
    Applied(T),
    /// The condition failed and nothing changed.
    Conflict,
}

impl<T> Outcome<T> {
    /// Whether the operation was applied.
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied(_))
    }

    /// Whether the condition failed.
    pub fn is_conflict(&self) -> bool {
        !self.is_applied()
    }

    /// The operation's result, or `None` after a conflict.
    pub fn applied(self) -> Option<T> {
        match self {
            Self::Applied(result) => Some(result),
            Self::Conflict => None,
        }
    }

    /// Converts the result of an applied operation.
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Applied(result) => Outcome::Applied(f(result)),
            Self::Conflict => Outcome::Conflict,
        }
    }
}
