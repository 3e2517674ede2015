//! The ranges in which a damaged table held keys that are no longer known.
//!
//! A key in such a range that the database lacks may have been one of them. The tables that covered
//! the range are kept among the originals, and their filters tell most other keys apart. A key
//! that is deleted or expires there leaves a record, so that it does not fall back into doubt.

use std::{
    fs, io,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use kvbag_core::{Error, ErrorKind, Result};
use parking_lot::RwLock;
use rocksdb::DB;

use super::{KeyRange, view};
use crate::{
    files::{Kind, Originals, framing, if_present, replace},
    messages::{damaged, is_damage, translate},
};

pub(crate) const FILE: &str = "LOST-RANGES";

#[derive(Clone)]
pub(crate) struct LostRange {
    pub(crate) keys: KeyRange,
    table: u64,
    originals: u64,
    /// The kept tables, or `None` if they cannot be opened. Ranges that were lost at once share it.
    kept: Arc<OnceLock<Option<DB>>>,
}

impl LostRange {
    pub(super) fn new(keys: KeyRange, table: u64, originals: u64) -> Self {
        Self { keys, table, originals, kept: Arc::default() }
    }

    fn encode(&self) -> String {
        let (start, end) = (hex::encode(&self.keys.start), hex::encode(&self.keys.end));
        format!("{} {} {start} {end}", self.table, self.originals)
    }

    fn decode(record: &[u8]) -> Option<Self> {
        let fields: Vec<_> = str::from_utf8(record).ok()?.split(' ').collect();
        let [table, originals, start, end] = fields[..] else { return None };
        let keys = hex::decode(start).ok()?..hex::decode(end).ok()?;
        Some(Self::new(keys, table.parse().ok()?, originals.parse().ok()?))
    }

    fn contains(&self, key: &[u8]) -> bool {
        (self.keys.start.as_slice()..self.keys.end.as_slice()).contains(&key)
    }

    pub(crate) fn table_name(&self) -> String {
        Kind::Table.name(self.table)
    }

    /// What a scan ends with if it may have missed keys here.
    pub(crate) fn incomplete_scan(&self) -> Error {
        ErrorKind::Corrupt.because(format!(
            "the listing gave all that can be read, but lacks the keys in a damaged part of {}. \
             To give them up, open the store once with `salvage=true`",
            self.table_name()
        ))
    }
}

/// The ranges of the store in `directory`, or `None` if their file is damaged.
pub(crate) fn read(directory: &Path) -> io::Result<Option<Vec<LostRange>>> {
    let Some(file) = if_present(fs::read(directory.join(FILE)))? else {
        return Ok(Some(Vec::new()));
    };
    // The file is replaced in one step, so it is never torn.
    let whole = framing::undamaged(&file).filter(|&(_, len)| len == file.len() && len > 0);
    Ok(whole.and_then(|(records, _)| records.iter().map(|it| LostRange::decode(it)).collect()))
}

/// The highest number of a directory of originals that a range refers to.
pub(crate) fn last_originals(directory: &Path) -> io::Result<u64> {
    Ok(read(directory)?.iter().flatten().map(|range| range.originals).max().unwrap_or(0))
}

/// The ranges of an open store. Only the writer changes them.
#[derive(Default)]
pub(crate) struct LostRanges {
    /// Spares a sound store the lock.
    has_any: AtomicBool,
    ranges: RwLock<Vec<LostRange>>,
}

impl LostRanges {
    pub(crate) fn set(&self, mut ranges: Vec<LostRange>) {
        for index in 1..ranges.len() {
            if ranges[index].originals == ranges[index - 1].originals {
                ranges[index].kept = Arc::clone(&ranges[index - 1].kept);
            }
        }
        let mut guard = self.ranges.write();
        self.has_any.store(!ranges.is_empty(), Ordering::Release);
        *guard = ranges;
    }

    /// Sets the ranges on the disk too.
    pub(super) fn save(&self, directory: &Path, ranges: Vec<LostRange>) -> io::Result<()> {
        let mut file = Vec::new();
        ranges.iter().for_each(|range| framing::append(&mut file, range.encode().as_bytes()));
        if file.is_empty() {
            if_present(fs::remove_file(directory.join(FILE)))?;
        } else {
            replace(directory, FILE, &file)?;
        }
        self.set(ranges);
        Ok(())
    }

    pub(crate) fn matching(&self, is_wanted: impl Fn(&LostRange) -> bool) -> Vec<LostRange> {
        if !self.has_any.load(Ordering::Acquire) {
            return Vec::new();
        }
        self.ranges.read().iter().filter(|range| is_wanted(range)).cloned().collect()
    }

    pub(crate) fn all(&self) -> Vec<LostRange> {
        self.matching(|_| true)
    }

    pub(crate) fn contain(&self, key: &[u8]) -> bool {
        self.has_any.load(Ordering::Acquire) && self.ranges.read().iter().any(|it| it.contains(key))
    }

    /// Fails if `key`, which the database lacks, may have been lost. It may wait for the disk.
    pub(crate) fn confirm_absent(&self, directory: &Path, key: &[u8]) -> Result<()> {
        for range in self.matching(|range| range.contains(key)) {
            let open = || view::open(&Originals::path_of(directory, range.originals)).ok();
            match range.kept.get_or_init(open).as_ref().map(|kept| kept.get_pinned(key)) {
                Some(Ok(_)) => {}
                Some(Err(error)) if !is_damage(&error) => return Err(translate(error)),
                _ => return Err(damaged(&range.table_name())),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_format_1_is_read_whole_and_written_alike() {
        // Each record follows its checksum, length and type.
        let parts: [&[u8]; 4] = [
            b"\xad\x9c\x46\xe9\x11\x00\x01",
            b"8 1 006b61 006b6d",
            b"\x14\xfa\xb6\x9c\x08\x00\x01",
            b"12 2  ff",
        ];
        let (old, new) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(old.path().join("LOST-RANGES"), parts.concat()).unwrap();

        let ranges = read(old.path()).unwrap().unwrap();
        let found: Vec<_> =
            ranges.iter().map(|it| (it.table, it.originals, it.keys.clone())).collect();
        assert_eq!(
            found,
            [(8, 1, b"\0ka".to_vec()..b"\0km".to_vec()), (12, 2, Vec::new()..vec![0xff])]
        );
        assert_eq!(Originals::path_of(old.path(), 2), old.path().join("damaged/2"));

        LostRanges::default().save(new.path(), ranges).unwrap();
        assert_eq!(fs::read(new.path().join("LOST-RANGES")).unwrap(), parts.concat());
    }
}
