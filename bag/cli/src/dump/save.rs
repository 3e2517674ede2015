//! `dump`.

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use kvbag::{
    Bag, Bytes, ErrorKind, FencedCell, KeyValueStore,
    store::{ROOT_NAMESPACE, ScanOptions, ScanTarget, Space, pages},
};
use tempfile::NamedTempFile;

use super::format::{Content, Header, Line, Record};
use crate::{
    arguments::Options,
    console::{Console, counted},
    json::Object,
    progress,
    store::{self, IfMissing},
};

/// What the stored name of a fenced cell starts with. The rest of the lock space is leases, which
/// belong to running processes.
const CELL_TAG: &[u8] = b"c";

#[derive(Args)]
pub(crate) struct Dump {
    /// The file, which is replaced only once the dump is whole [default: standard output]
    file: Option<PathBuf>,
}

impl Dump {
    pub(crate) async fn run(self, options: &Options, console: &Console) -> Result<()> {
        let path = self.file.as_deref().filter(|&path| path != Path::new("-"));
        let unreadable = store::with_root(options, IfMissing::Refuse, async |root| {
            let Some(path) = path else {
                let mut emit = |object: &Object| console.object(object);
                let is_watched = io::stdout().is_terminal();
                let bar = if is_watched { ProgressBar::hidden() } else { counter(console) };
                return Ok(Walk::new(&mut emit, bar, console)
                    .dump(root, options)
                    .await?
                    .unreadable);
            };
            let cannot_write = || format!("cannot write {path:?}");
            let mut output = Output::create(path).with_context(cannot_write)?;
            let mut emit =
                |line: &Object| line.write_line(&mut output.file).with_context(cannot_write);
            let counts =
                Walk::new(&mut emit, counter(console), console).dump(root, options).await?;
            output.commit().with_context(cannot_write)?;
            let summary = Object::new().with("records", counts.records);
            console
                .result(format_args!("dumped {}", counted(counts.records, "record")), summary)?;
            Ok(counts.unreadable)
        })
        .await?;
        ensure!(
            unreadable == 0,
            "{unreadable} of the records could not be read, and were left out"
        );
        Ok(())
    }
}

fn counter(console: &Console) -> ProgressBar {
    progress::bar(console, "records", None).with_message("dumping")
}

/// A file that only its owner can read, and that takes its name once it is whole and on disk.
struct Output {
    file: BufWriter<File>,
    rename: Option<(NamedTempFile, PathBuf)>,
}

impl Output {
    fn create(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            // A device or a named pipe must be written to, not replaced.
            return Ok(Self { file: BufWriter::new(File::create(path)?), rename: None });
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let draft = NamedTempFile::with_prefix_in(".bag-dump-", path.parent().unwrap_or(&path))?;
        Ok(Self { file: BufWriter::new(draft.reopen()?), rename: Some((draft, path)) })
    }

    fn commit(mut self) -> io::Result<()> {
        self.file.flush()?;
        if let Some((draft, path)) = self.rename {
            self.file.get_ref().sync_all()?;
            draft.persist(&path)?;
            // Not every system can open a directory to sync it.
            if let Some(Ok(directory)) = path.parent().map(File::open) {
                directory.sync_all()?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Counts {
    records: u64,
    unreadable: u64,
}

/// Goes through a store a page at a time, and emits each record as it comes.
struct Walk<'a> {
    emit: &'a mut dyn FnMut(&Object) -> Result<()>,
    bar: ProgressBar,
    console: &'a Console,
    counts: Counts,
}

impl<'a> Walk<'a> {
    fn new(
        emit: &'a mut dyn FnMut(&Object) -> Result<()>,
        bar: ProgressBar,
        console: &'a Console,
    ) -> Self {
        Self { emit, bar, console, counts: Counts::default() }
    }

    async fn dump(mut self, root: &Bag, options: &Options) -> Result<Counts> {
        let (store, first) = (root.store()?, store::within(root, options.namespace.as_deref())?);
        (self.emit)(&Header { namespace: options.namespace.clone() }.encode())?;
        self.namespace(&*store, &first).await?;
        if options.namespace.is_none() {
            let mut names = root.namespaces().into_vec().await?;
            names.sort_unstable();
            for name in names {
                self.namespace(&*store, &root.namespace(&name)?).await?;
            }
        }
        (self.emit)(&Line::End { records: self.counts.records }.encode())?;
        Ok(self.counts)
    }

    async fn namespace(&mut self, store: &dyn KeyValueStore, bag: &Bag) -> Result<()> {
        self.entries(bag, None).await?;
        if bag.capabilities().has_groups() {
            let mut groups = bag.groups();
            while let Some(group) = groups.try_next().await? {
                self.entries(&bag.group(&group)?, Some(group)).await?;
            }
        }
        if bag.capabilities().has_locks() {
            self.cells(store, bag).await?;
        }
        Ok(())
    }

    async fn entries<S>(&mut self, bag: &Bag<S>, group: Option<Bytes>) -> Result<()> {
        let mut scan = bag.scan();
        while let Some(read) = scan.next().await {
            let Some((name, entry)) = self.unless_corrupt(read)? else { continue };
            let (group, deadline) = (group.clone(), entry.deadline());
            self.record(bag, name, Content::Entry { group, value: entry.into_value(), deadline })?;
        }
        Ok(())
    }

    async fn cells(&mut self, store: &dyn KeyValueStore, bag: &Bag) -> Result<()> {
        let namespace = bag.namespace_name().unwrap_or(ROOT_NAMESPACE);
        let target = ScanTarget::Entries { namespace, space: Space::Locks };
        let mut pages = pages(
            store,
            target,
            ScanOptions::default().with_prefix(CELL_TAG).with_names_only(true),
        );
        while let Some(page) = pages.try_next().await? {
            for name in page.items().iter().filter_map(|item| item.name().strip_prefix(CELL_TAG)) {
                let read = read_cell(&bag.fenced_cell(name)?).await;
                if let Some(content) = self.unless_corrupt(read)?.flatten() {
                    self.record(bag, Bytes::copy_from_slice(name), content)?;
                }
            }
        }
        Ok(())
    }

    /// One damaged record must not cost the backup of all the others.
    fn unless_corrupt<T>(&mut self, read: kvbag::Result<T>) -> Result<Option<T>> {
        match read {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                self.bar.suspend(|| self.console.warn(error));
                self.counts.unreadable += 1;
                Ok(None)
            }
            read => Ok(Some(read?)),
        }
    }

    fn record<S>(&mut self, bag: &Bag<S>, name: Bytes, content: Content) -> Result<()> {
        let namespace = bag.namespace_name().map(str::to_owned);
        self.counts.records += 1;
        self.bar.inc(1);
        (self.emit)(&Line::Record(Record { namespace, name, content }).encode())
    }
}

/// Tokens only rise, so a value read between two equal ones was held under that token.
async fn read_cell(cell: &FencedCell) -> kvbag::Result<Option<Content>> {
    let mut before = cell.token().await?;
    for _ in 0..100 {
        let (value, after) = (cell.get().await?, cell.token().await?);
        if before == after {
            return Ok(after.map(|token| Content::Cell { token, value }));
        }
        before = after;
    }
    Err(ErrorKind::Contention.because("a fenced cell changed hands each time that it was read"))
}
