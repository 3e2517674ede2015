//! The lines of a dump: a header, a record each, and an end line that counts the records.

use kvbag::{Bytes, FencingToken, store::Deadline};

use crate::{json::Object, time};

pub(super) const FORMAT: &str = "kvbag-dump";
pub(super) const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Header {
    /// The one namespace that was dumped, or `None` for a whole store.
    pub(super) namespace: Option<String>,
}

/// Any line after the header.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(super) enum Line {
    Record(Record),
    End { records: u64 },
}

#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Record {
    /// `None` for the root handle's own.
    pub(super) namespace: Option<String>,
    pub(super) name: Bytes,
    pub(super) content: Content,
}

#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(super) enum Content {
    Entry { group: Option<Bytes>, value: Bytes, deadline: Deadline },
    Cell { token: FencingToken, value: Option<Bytes> },
}

impl Header {
    pub(super) fn encode(&self) -> Object {
        let object = Object::new().with("format", FORMAT).with("version", VERSION);
        object.with("namespace", self.namespace.as_deref())
    }
}

impl Line {
    pub(super) fn encode(&self) -> Object {
        match self {
            Self::Record(record) => record.encode(),
            Self::End { records } => Object::new().with("type", "end").with("records", *records),
        }
    }
}

impl Record {
    fn encode(&self) -> Object {
        let start = |kind: &str| {
            Object::new().with("type", kind).with("namespace", self.namespace.as_deref())
        };
        match &self.content {
            Content::Entry { group, value, deadline } => group
                .as_ref()
                .map_or_else(|| start("key"), |group| start("member").with_bytes("group", group))
                .with_bytes("key", &self.name)
                .with_bytes("value", value)
                .with("expires_at", time::expiry(deadline.to_time())),
            Content::Cell { token, value } => {
                // A token is text, because many JSON tools round numbers past 2^53.
                let cell = start("cell").with_bytes("key", &self.name);
                let cell = cell.with("token", token.to_string());
                match value {
                    Some(value) => cell.with_bytes("value", value),
                    None => cell.with("value", ()),
                }
            }
        }
    }

    pub(super) fn value_len(&self) -> usize {
        match &self.content {
            Content::Entry { value, .. } => value.len(),
            Content::Cell { value, .. } => value.as_ref().map_or(0, Bytes::len),
        }
    }
}
