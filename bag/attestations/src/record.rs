//! The changes that are stored. A record is written once, never changed, and carries its own
//! attestation data, so no order of writes and deletes can leave one without it.

use std::fmt;

use crate::{AttestationData, Participants, Pool, floor::Floor};

/// The kinds of record, in the order in which they are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Payload,
    Signature,
    Votes,
    Floor,
    /// Last: without it, what it promoted would be read as new again.
    Promotion,
}

impl Kind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Payload, Self::Signature, Self::Votes, Self::Floor, Self::Promotion];

    pub(crate) fn group(self) -> &'static str {
        match self {
            Self::Payload => "payloads",
            Self::Signature => "signatures",
            Self::Votes => "votes",
            Self::Floor => "floors",
            Self::Promotion => "promotions",
        }
    }
}

/// Where a record is. No sequence number is used twice, so a write or delete that arrives late
/// cannot hit another record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RecordId {
    pub(crate) kind: Kind,
    pub(crate) sequence: u64,
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:016x}", self.kind.group(), self.sequence)
    }
}

/// What the index knows of a proof or a signature: all but its bytes, the record's *body*.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) data: AttestationData,
    pub(crate) participants: Participants,
    pub(crate) body_len: usize,
}

impl Summary {
    /// What counts against a cap.
    pub(crate) fn bytes(&self) -> u64 {
        (self.body_len + self.data.encoded().len() + size_of_val(self.participants.as_slice()))
            as u64
    }
}

/// One change to the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    Payload(Pool, Summary),
    /// It has one participant.
    Signature(Summary),
    Votes(Pool, AttestationData, Participants),
    Floor(Floor),
    /// Whatever was new before this record is known after it.
    Promotion,
}

impl Record {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Payload(..) => Kind::Payload,
            Self::Signature(_) => Kind::Signature,
            Self::Votes(..) => Kind::Votes,
            Self::Floor(_) => Kind::Floor,
            Self::Promotion => Kind::Promotion,
        }
    }

    pub(crate) fn summary(&self) -> Option<&Summary> {
        match self {
            Self::Payload(_, summary) | Self::Signature(summary) => Some(summary),
            Self::Votes(..) | Self::Floor(_) | Self::Promotion => None,
        }
    }
}
