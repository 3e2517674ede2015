use std::fmt;

use ordered_float::OrderedFloat;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The values of a row, in the order of its columns.
pub type Row = Vec<Value>;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// An `i64`.
    Int,
    /// A string, ordered by its bytes.
    Text,
}

/// One cell. There is no null.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    /// Of an [`Int`](Kind::Int) column, or a count or sum.
    Int(i64),
    /// Of a [`Text`](Kind::Text) column.
    Text(String),
    /// An average. No table holds one.
    Real(OrderedFloat<f64>),
}

impl Value {
    pub(crate) fn is(&self, kind: Kind) -> bool {
        matches!((self, kind), (Self::Int(_), Kind::Int) | (Self::Text(_), Kind::Text))
    }

    /// Places a key in the DHT and in Bloom filters. Joins compare the values themselves, so a
    /// collision costs only work.
    pub(crate) fn digest(&self) -> [u8; 8] {
        let hash = match self {
            Self::Int(number) => Sha256::digest(number.to_be_bytes()),
            Self::Text(text) => Sha256::digest(text),
            Self::Real(number) => Sha256::digest(number.to_be_bytes()),
        };
        std::array::from_fn(|at| hash[at])
    }
}

pub(crate) fn conforms(row: &[Value], kinds: impl ExactSizeIterator<Item = Kind>) -> bool {
    row.len() == kinds.len() && row.iter().zip(kinds).all(|(value, kind)| value.is(kind))
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

/// Text comes from peers, so its control characters are escaped.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Int(number) => number.to_string(),
            Self::Text(text) => text.escape_debug().to_string(),
            Self::Real(number) => format!("{:.2}", number.0),
        })
    }
}
