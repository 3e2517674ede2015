//! Ownership of the directory, and the version of its format.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use fs4::{FileExt, TryLockError};
use kvbag_core::{Error, ErrorKind, Result};

const MARKER: &str = "KVBAG";
const MARKER_TEXT: &str = "kvbag-rocksdb format ";
const FORMAT: u32 = 1;

/// A directory that holds a store in a known format, or nothing, and that nobody else has open.
///
/// The lock is ours and not RocksDB's, which would lapse while the engine restarts, and would let
/// this process in twice by two paths.
pub(crate) struct Directory {
    path: PathBuf,
    marker: File,
}

impl Directory {
    pub(crate) fn claim(path: &Path) -> Result<Self> {
        let failed = |error| unusable(path, &error);
        fs::create_dir_all(path).map_err(failed)?;
        // Absolute, since the engine may restart after the process has changed its directory.
        let path = path.canonicalize().map_err(failed)?;
        let names = visible_names(&path).map_err(failed)?;
        if let Some(name) = names.first().filter(|_| !path.join(MARKER).exists()) {
            return Err(refusal(&path, &format!("holds {name:?} and is not a kvbag store")));
        }

        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let marker = options.open(path.join(MARKER)).map_err(failed)?;
        FileExt::try_lock(&marker).map_err(|error| match error {
            TryLockError::WouldBlock => ErrorKind::Unavailable
                .because(format!("{path:?} is already open, in this process or another")),
            TryLockError::Error(error) => failed(error),
        })?;
        let directory = Self { path, marker };
        directory.check_or_mark()?;
        Ok(directory)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn check_or_mark(&self) -> Result<()> {
        let failed = |error| unusable(&self.path, &error);
        let refused = |why: &str| Err(refusal(&self.path, why));
        let names = visible_names(&self.path).map_err(failed)?;
        let mut text = Vec::new();
        (&self.marker).take(64).read_to_end(&mut text).map_err(failed)?;
        if text.is_empty() && names == [MARKER] {
            return self.mark().map_err(failed);
        }

        let text = String::from_utf8_lossy(&text);
        let is_data = |name: &String| [".sst", ".blob", ".log"].iter().any(|e| name.ends_with(e));
        match text.trim().strip_prefix(MARKER_TEXT).and_then(|number| number.parse().ok()) {
            // RocksDB would start afresh, and delete the data as obsolete.
            Some(FORMAT) if names.iter().any(is_data) && !self.path.join("CURRENT").exists() => {
                refused("holds data but has lost RocksDB's CURRENT file")
            }
            Some(FORMAT) => Ok(()),
            Some(other) => {
                refused(&format!("is in format {other}, and this release reads format {FORMAT}"))
            }
            None => refused(&format!("has a {MARKER} file that names no format")),
        }
    }

    fn mark(&self) -> io::Result<()> {
        (&self.marker).write_all(format!("{MARKER_TEXT}{FORMAT}\n").as_bytes())?;
        self.marker.sync_all()?;
        // RocksDB syncs its own directory, but not the entry that leads to it. A parent that
        // cannot be opened, as on Windows, is left to the file system.
        for directory in self.path.ancestors().take(2).filter_map(|path| File::open(path).ok()) {
            directory.sync_all()?;
        }
        Ok(())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is starting shares the descriptor.
        let _ = FileExt::unlock(&self.marker);
    }
}

/// Leaves out what a new volume, a file manager or version control puts in an empty directory.
fn visible_names(path: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.') && name != "lost+found");
    Ok(names)
}

fn refusal(path: &Path, why: &str) -> Error {
    ErrorKind::Corrupt.because(format!("{path:?} {why}; nothing in it was changed"))
}

pub(crate) fn unusable(path: &Path, error: &io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::Full,
        _ => ErrorKind::InvalidConfig,
    };
    kind.because(format!("cannot use {path:?} as a store's directory: {error}"))
}
