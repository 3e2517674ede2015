use std::fmt;

use bytes::Bytes;

use crate::{AttestationData, Participants};

/// The two stages of payloads and votes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pool {
    /// Received, and waiting for the next [promotion](crate::AttestationStore::promote).
    New,
    /// Counted by fork choice: promoted, or taken from a block.
    Known,
}

/// An aggregated proof that its participants signed its data. Clones share the proof.
#[derive(Clone, PartialEq, Eq)]
pub struct Payload {
    data: AttestationData,
    participants: Participants,
    proof: Bytes,
}

impl Payload {
    /// Assembles a payload. The store never looks inside `proof`.
    pub fn new(data: AttestationData, participants: Participants, proof: impl Into<Bytes>) -> Self {
        Self { data, participants, proof: proof.into() }
    }

    /// What was signed.
    pub fn data(&self) -> &AttestationData {
        &self.data
    }

    /// Who signed it.
    pub fn participants(&self) -> &Participants {
        &self.participants
    }

    /// The proof.
    pub fn proof(&self) -> &Bytes {
        &self.proof
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload")
            .field("data", &self.data)
            .field("participants", &self.participants)
            .field("proof", &format_args!("<{} bytes>", self.proof.len()))
            .finish()
    }
}
