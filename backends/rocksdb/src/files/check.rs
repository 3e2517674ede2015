//! Whether the files of a closed database hold all that was written to it.
//!
//! The insides of tables and blob files are not read here: that would cost as much as the store.
//! Their checksums find damage when it is met, and [`crate::damage`] deals with it.

use std::{fs, io, path::Path};

use kvbag_core::{ErrorKind, Result};

use super::{
    Kind, if_present, inaccessible,
    manifest::{CURRENT, Manifest},
    private_file, replace,
    write_log::WriteLog,
};
use crate::damage::lost_ranges;

/// Names the manifest and its length as they were when the store last closed with an empty log.
/// Each open begins a new manifest, which outdates the file.
const CLOSED: &str = "CLOSED";

/// What is wrong with a directory, as clauses that name the file, grouped by remedy.
#[derive(Default)]
pub(super) struct Findings {
    /// `None` if the database is new, or no manifest can be read.
    pub(super) manifest: Option<Manifest>,
    pub(super) pointer_faults: Vec<String>,
    pub(super) manifest_faults: Vec<String>,
    pub(super) table_faults: Vec<(u64, String)>,
    pub(super) blob_faults: Vec<(u64, String)>,
    /// A table is newer than the manifest's last edit. A crash leaves that too.
    pub(super) has_unlisted_table: bool,
    pub(super) lacks_first_log: bool,
    pub(super) log: WriteLog,
    pub(super) lost_ranges_fault: Option<String>,
}

impl Findings {
    pub(super) fn of(directory: &Path) -> io::Result<Self> {
        let mut found = Self::default();
        let mut logs = Kind::Log.list(directory)?;
        let mut number = Manifest::current_number(directory)?;
        let manifests = Kind::Manifest.list(directory)?;
        if !number.is_some_and(|number| manifests.contains(&number)) {
            if is_new(directory)? {
                return Ok(found);
            }
            let fault = match number.map(|number| Kind::Manifest.name(number)) {
                Some(name) => format!("{CURRENT} names {name}, which is missing"),
                None => format!("{CURRENT} is missing or damaged"),
            };
            found.pointer_faults.push(fault);
            number = manifests.last().copied();
        }

        let manifest =
            number.map(|number| Manifest::read(directory, number)).transpose()?.flatten();
        if let Some(manifest) = &manifest {
            logs.retain(|&log| log >= manifest.first_log);
            found.check_files(directory, manifest)?;
            found.check_ends(directory, manifest, &logs)?;
        } else {
            let name = number.map_or("the MANIFEST".to_owned(), |it| Kind::Manifest.name(it));
            found.manifest_faults.push(format!("{name} is damaged or cut short"));
        }
        let last_flushed = manifest.as_ref().map(|manifest| manifest.last_sequence);
        found.log.read(directory, &logs, last_flushed)?;
        found.manifest = manifest;
        if lost_ranges::read(directory)?.is_none() {
            found.lost_ranges_fault = Some(format!("{} is damaged", lost_ranges::FILE));
        }
        Ok(found)
    }

    fn check_files(&mut self, directory: &Path, manifest: &Manifest) -> io::Result<()> {
        let fault = |kind: Kind, number, expected: u64| -> io::Result<_> {
            let name = kind.name(number);
            Ok(match if_present(fs::metadata(directory.join(&name)))?.map(|it| it.len()) {
                None => Some((number, format!("{name} is missing"))),
                Some(len) if len < expected => {
                    Some((number, format!("{name} has only {len} of its {expected} bytes")))
                }
                Some(_) => None,
            })
        };
        for table in manifest.tables.values() {
            self.table_faults.extend(fault(Kind::Table, table.number, table.len)?);
        }
        for (number, len) in manifest.blob_files() {
            self.blob_faults.extend(fault(Kind::Blob, number, len)?);
        }
        let newest_table = Kind::Table.list(directory)?.pop();
        self.has_unlisted_table = newest_table.is_some_and(|it| it >= manifest.next_file);
        Ok(())
    }

    /// Finds a manifest that has lost its last edits, or a database that has lost its first log.
    fn check_ends(
        &mut self,
        directory: &Path,
        manifest: &Manifest,
        logs: &[u64],
    ) -> io::Result<()> {
        let name = manifest.name();
        let closed = if_present(fs::read(directory.join(CLOSED)))?.unwrap_or_default();
        if closed == closing_note(&name, manifest.len).as_bytes() {
            return Ok(());
        }
        let closed_len = (str::from_utf8(&closed).ok())
            .and_then(|text| text.strip_prefix(&name)?.strip_prefix(' ')?.trim().parse().ok());
        if closed_len.is_some_and(|len: u64| len > manifest.len) {
            self.manifest_faults.push(format!("{name} is cut short"));
            return Ok(());
        }
        // RocksDB writes its first manifest before its first log, and replaces it at once. From
        // then on it deletes a log only after an edit that it made when the next log existed.
        let log = match logs.first() {
            _ if manifest.number == 1 => return Ok(()),
            Some(&log) if log < manifest.next_file => return Ok(()),
            Some(&log) => format!("the log before {}", Kind::Log.name(log)),
            None => "the *.log file".to_owned(),
        };
        self.lacks_first_log = true;
        self.log.faults.push(format!("{log} is missing, or {name} is cut short"));
        Ok(())
    }

    pub(super) fn faults(&self) -> Vec<&str> {
        let files = self.table_faults.iter().chain(&self.blob_faults).map(|(_, fault)| fault);
        (self.pointer_faults.iter().chain(&self.manifest_faults).chain(files))
            .chain(&self.log.faults)
            .chain(&self.lost_ranges_fault)
            .map(String::as_str)
            .collect()
    }
}

fn is_new(directory: &Path) -> io::Result<bool> {
    for kind in [Kind::Log, Kind::Table, Kind::Blob] {
        if !kind.list(directory)?.is_empty() {
            return Ok(false);
        }
    }
    Ok(!directory.join(CURRENT).exists() && !directory.join(CLOSED).exists())
}

/// Fails, and changes nothing, if opening the database would lose writes.
pub(crate) fn verify(directory: &Path) -> Result<()> {
    let found = Findings::of(directory).map_err(|error| inaccessible(directory, &error))?;
    accept(directory, found)
}

/// Like [`verify`], for a store that is serving and must go on. A table or a blob file that has
/// gone meanwhile is dealt with as damage inside it would be.
pub(crate) fn verify_for_restart(directory: &Path) -> Result<()> {
    let mut found = Findings::of(directory).map_err(|error| inaccessible(directory, &error))?;
    if !found.has_unlisted_table {
        found.table_faults.clear();
        found.blob_faults.clear();
    }
    accept(directory, found)
}

fn accept(directory: &Path, found: Findings) -> Result<()> {
    let failed = |error| inaccessible(directory, &error);
    let faults = found.faults();
    if faults.is_empty() {
        return found.manifest.map_or(Ok(()), |it| cut_torn_edit(directory, &it)).map_err(failed);
    }
    Err(ErrorKind::Corrupt.because(format!(
        "{directory:?} is damaged: {}. Nothing was changed. Restore a backup, or open it once with \
         `salvage=true` (`with_salvage`), which keeps every whole record and the damaged files",
        summary(&faults)
    )))
}

pub(super) fn summary(faults: &[&str]) -> String {
    const SHOWN: usize = 8;
    match faults.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{}; and {} more", shown.join("; "), rest.len()),
        _ => faults.join("; "),
    }
}

/// RocksDB refuses an edit that a power cut has left partly zeros, though it never took effect.
fn cut_torn_edit(directory: &Path, manifest: &Manifest) -> io::Result<()> {
    let path = directory.join(manifest.name());
    if fs::metadata(&path)?.len() > manifest.len {
        private_file().open(path)?.set_len(manifest.len)?;
    }
    Ok(())
}

fn closing_note(manifest: &str, len: u64) -> String {
    format!("{manifest} {len}\n")
}

/// Records that a closed database needs no log, if that is so, and says whether it is.
pub(crate) fn mark_closed(directory: &Path) -> io::Result<bool> {
    let manifest = Manifest::current(directory)?;
    for log in Kind::Log.list(directory)?.into_iter().filter(|&log| log >= manifest.first_log) {
        if fs::metadata(directory.join(Kind::Log.name(log)))?.len() > 0 {
            return Ok(false);
        }
    }
    replace(directory, CLOSED, closing_note(&manifest.name(), manifest.len).as_bytes())?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closing_note_of_format_1_is_read_whole() {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1");
        let manifest = Manifest::current(&fixture).unwrap();
        let note = "MANIFEST-000011 264\n";
        assert_eq!(closing_note(&manifest.name(), manifest.len), note);

        let faults_without_a_log = |note: &str| {
            let (directory, mut found) = (tempfile::tempdir().unwrap(), Findings::default());
            fs::write(directory.path().join("CLOSED"), note).unwrap();
            found.check_ends(directory.path(), &manifest, &[]).unwrap();
            found.faults().join("; ")
        };
        assert_eq!(faults_without_a_log(note), "");
        assert_eq!(faults_without_a_log("MANIFEST-000011 265\n"), "MANIFEST-000011 is cut short");
    }
}
