use kvbag_core::store::Cursor;

use crate::migration::samples::Samples;

/// How much of a long key a sample shows.
const SHOWN_KEY_LEN: usize = 128;

/// What became of one key.
pub(super) enum Fate {
    Imported { bytes: usize },
    Existing,
    Expired,
    OtherType,
    Refused(String),
}

/// What an [`Import`](super::Import) has done so far, or in a dry run would do.
///
/// Redis may list a key twice while it resizes its table, and such a key is counted twice.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImportReport {
    imported: u64,
    bytes: u64,
    kept: u64,
    expired: u64,
    other_types: u64,
    refused: u64,
    samples: Samples,
    pub(super) cursor: Option<Cursor>,
}

impl ImportReport {
    /// The keys that were written.
    pub fn imported(&self) -> u64 {
        self.imported
    }

    /// The bytes of their values.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The keys that the bag already had, and that were left as they were.
    pub fn kept(&self) -> u64 {
        self.kept
    }

    /// The keys that expired on the way.
    pub fn expired(&self) -> u64 {
        self.expired
    }

    /// The keys that hold a hash, a list or anything else but a string.
    pub fn other_types(&self) -> u64 {
        self.other_types
    }

    /// The strings whose key, value or TTL is outside the bag's limits or policy.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// The first ten keys that were refused or of another type, each escaped and with its reason.
    pub fn samples(&self) -> &[String] {
        self.samples.as_slice()
    }

    /// Where to [resume](super::Import::resuming_at), or `None` once the import is complete.
    pub fn cursor(&self) -> Option<&Cursor> {
        self.cursor.as_ref()
    }

    pub(super) fn count(&mut self, key: &[u8], fate: Fate) {
        let (count, reason) = match &fate {
            Fate::Imported { bytes } => {
                self.bytes += *bytes as u64;
                (&mut self.imported, None)
            }
            Fate::Existing => (&mut self.kept, None),
            Fate::Expired => (&mut self.expired, None),
            Fate::OtherType => (&mut self.other_types, Some("it is not a string")),
            Fate::Refused(reason) => (&mut self.refused, Some(reason.as_str())),
        };
        *count += 1;
        if let Some(reason) = reason {
            let (shown, rest) = key.split_at(key.len().min(SHOWN_KEY_LEN));
            let more = if rest.is_empty() { "" } else { "..." };
            self.samples.offer(|| format!("\"{}\"{more}: {reason}", shown.escape_ascii()));
        }
    }
}
