use std::fmt;

use bytes::Bytes;
use kvbag_core::{ErrorKind, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

/// A place in the key space: the first 128 bits of a SHA-256, which order as all 256 do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Point(pub(crate) u128);

impl Point {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let mut prefix = [0; 16];
        prefix.copy_from_slice(&Sha256::digest(bytes)[..16]);
        Self(u128::from_be_bytes(prefix))
    }

    pub(crate) fn distance(self, other: Self) -> u128 {
        self.0 ^ other.0
    }

    /// The highest bit in which two points differ, as a mask.
    pub(crate) fn fork(self, other: Self) -> Option<u128> {
        self.distance(other).checked_ilog2().map(|bit| 1 << bit)
    }
}

/// A node's name, such as the bytes of a libp2p `PeerId`. It displays as the start of its hash.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    point: Point,
    name: Bytes,
}

impl NodeId {
    const MAX_LEN: usize = 128;

    /// A name is 1 to 128 bytes, or else [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn new(name: impl AsRef<[u8]>) -> Result<Self> {
        let (name, max) = (name.as_ref(), Self::MAX_LEN);
        if !(1..=max).contains(&name.len()) {
            return Err(ErrorKind::InvalidInput.because(format!(
                "a node's name must be 1 to {max} bytes long, and this one has {}",
                name.len()
            )));
        }
        Ok(Self { point: Point::of(name), name: Bytes::copy_from_slice(name) })
    }

    /// The name.
    pub fn as_bytes(&self) -> &[u8] {
        &self.name
    }

    pub(crate) fn point(&self) -> Point {
        self.point
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:012x}", self.point.0 >> 80))
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeId({self})")
    }
}

impl Serialize for NodeId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.name)
    }
}

impl<'de> Deserialize<'de> for NodeId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Bytes::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
