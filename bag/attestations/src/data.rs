use std::{fmt, sync::Arc};

use kvbag_core::{ErrorKind, Result};

/// A slot of the chain. A `u64` converts into one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u64);

impl Slot {
    /// The slot's number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl From<u64> for Slot {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The hash that names an [`AttestationData`]. A `[u8; 32]` converts into one, and roots compare
/// as their bytes do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Root([u8; 32]);

impl Root {
    /// The hash.
    pub const fn to_bytes(self) -> [u8; 32] {
        self.0
    }
}

impl From<[u8; 32]> for Root {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{}", hex::encode(self.0))
    }
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Root({self})")
    }
}

/// What validators vote for: the caller's own encoding of it, with the three facts that the store
/// acts on. Clones are cheap.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AttestationData(Arc<Fields>);

#[derive(PartialEq, Eq, Hash)]
struct Fields {
    root: Root,
    slot: Slot,
    target_slot: Slot,
    /// A copy, as a slice of a message would keep the whole message in memory.
    encoded: Box<[u8]>,
}

impl AttestationData {
    /// The longest encoding, in bytes. The index holds it, so that fork choice needs no I/O.
    pub const MAX_ENCODED_LEN: usize = 1024;

    /// Describes the data made in `slot` whose target checkpoint is at `target_slot`.
    ///
    /// An encoding past [`MAX_ENCODED_LEN`](Self::MAX_ENCODED_LEN) is
    /// [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn new(
        root: impl Into<Root>,
        slot: impl Into<Slot>,
        target_slot: impl Into<Slot>,
        encoded: impl AsRef<[u8]>,
    ) -> Result<Self> {
        let encoded = encoded.as_ref();
        if encoded.len() > Self::MAX_ENCODED_LEN {
            return Err(ErrorKind::InvalidInput.because(format!(
                "attestation data may be {} bytes long at most, and this has {}",
                Self::MAX_ENCODED_LEN,
                encoded.len()
            )));
        }
        let (root, slot, target_slot) = (root.into(), slot.into(), target_slot.into());
        Ok(Self(Arc::new(Fields { root, slot, target_slot, encoded: encoded.into() })))
    }

    /// The hash that names this data.
    pub fn root(&self) -> Root {
        self.0.root
    }

    /// The slot in which the vote was made.
    pub fn slot(&self) -> Slot {
        self.0.slot
    }

    /// The slot of the target checkpoint.
    pub fn target_slot(&self) -> Slot {
        self.0.target_slot
    }

    /// The data as the caller encoded it.
    pub fn encoded(&self) -> &[u8] {
        &self.0.encoded
    }

    /// The order of votes. It is total, so the winner does not depend on which came first.
    pub(crate) fn beats(&self, other: &Self) -> bool {
        (self.slot(), self.root()) > (other.slot(), other.root())
    }
}

impl fmt::Debug for AttestationData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttestationData")
            .field("root", &self.root())
            .field("slot", &self.slot().0)
            .field("target_slot", &self.target_slot().0)
            .field("encoded", &format_args!("<{} bytes>", self.encoded().len()))
            .finish()
    }
}
