//! What `restore` holds in memory at once.

use std::collections::HashSet;

use kvbag::Bytes;

use super::format::{Content, Record};

const MAX_RECORDS: usize = 512;
const MAX_BYTES: usize = 4 << 20;

/// Records that can be written in any order, with their line numbers.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) records: Vec<(u64, Record)>,
    places: HashSet<Place>,
    bytes: usize,
}

/// A namespace, a group and a name. A cell shares its place with a key, which is harmless.
type Place = (Option<String>, Option<Bytes>, Bytes);

fn place(record: &Record) -> Place {
    let group = match &record.content {
        Content::Entry { group, .. } => group.clone(),
        Content::Cell { .. } => None,
    };
    (record.namespace.clone(), group, record.name.clone())
}

impl Batch {
    /// A scan may give a name twice, and the later line must win, so that one starts a new batch.
    pub(super) fn can_take(&self, record: &Record) -> bool {
        self.records.len() < MAX_RECORDS
            && self.bytes < MAX_BYTES
            && !self.places.contains(&place(record))
    }

    pub(super) fn push(&mut self, line: u64, record: Record) {
        self.places.insert(place(&record));
        self.bytes += record.value_len();
        self.records.push((line, record));
    }
}
