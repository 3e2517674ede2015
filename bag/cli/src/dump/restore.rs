//! `restore`.

use std::{
    cell::Cell,
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Seek},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::{StreamExt, future, stream};
use indicatif::ProgressBar;
use kvbag::{
    Bag, Condition,
    limits::MAX_TTL,
    store::{Address, Expiry, PutOptions, ROOT_NAMESPACE, Space},
};

use super::{
    batch::Batch,
    format::{Content, Record},
    reader::Reader,
};
use crate::{
    arguments::Options,
    console::{Console, counted},
    json::Object,
    progress,
    status::Status,
    store::{self, IfMissing},
};

const WRITES_AT_ONCE: usize = 32;
/// How far the clock of the dumped store may have been ahead of this one's.
const CLOCK_ALLOWANCE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Args)]
#[command(after_help = "\
With --namespace, a dump of one namespace goes into that one, whatever its name was,
and a dump of a whole store gives only that namespace's records.")]
pub(crate) struct Restore {
    /// The dump, which is checked whole before anything is written [default: standard input]
    file: Option<PathBuf>,
    /// Leave the entries and fenced cells that the store already has
    #[arg(long)]
    keep_existing: bool,
    /// Check the dump against the store, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Restore {
    pub(crate) async fn run(self, options: &Options, console: &Console) -> Result<()> {
        let path = self.file.as_deref().filter(|&path| path != Path::new("-"));
        let open = |path| File::open(path).with_context(|| format!("cannot open {path:?}"));
        let file = path.map(open).transpose()?;
        if file.is_none() && io::stdin().is_terminal() {
            return Err(Status::Usage.because("name the dump's file, or pipe the dump in"));
        }
        let if_missing = if self.dry_run { IfMissing::Refuse } else { IfMissing::Create };
        let tally = store::with_root(options, if_missing, async |root| {
            store::within(root, options.namespace.as_deref())?;
            let pass = Pass {
                root,
                namespace: options.namespace.as_deref(),
                keep_existing: self.keep_existing,
                writes: !self.dry_run,
                bar: progress::bar(console, "records", None),
            };
            match file {
                Some(file) if pass.writes && file.metadata()?.is_file() => pass.twice(file).await,
                Some(file) => pass.run(BufReader::new(file)).await,
                None => pass.run(io::stdin().lock()).await,
            }
        })
        .await?;
        let summary = Object::new()
            .with("restored", tally.restored)
            .with("expired", tally.expired)
            .with("kept", tally.kept)
            .with("other_namespaces", tally.elsewhere)
            .with("dry_run", self.dry_run);
        let verb = if self.dry_run { "would restore" } else { "restored" };
        console.result(format_args!("{verb} {tally}"), summary)
    }
}

/// One reading of a dump.
#[derive(Clone)]
struct Pass<'a> {
    root: &'a Bag,
    namespace: Option<&'a str>,
    keep_existing: bool,
    writes: bool,
    bar: ProgressBar,
}

impl Pass<'_> {
    /// Reads a file through before writing, so that a bad one changes nothing.
    async fn twice(&self, mut file: File) -> Result<Tally> {
        let check = Self { writes: false, keep_existing: false, ..self.clone() };
        let checked = check.run(BufReader::new(&file)).await?;
        file.rewind().context("cannot read the dump again")?;
        progress::restart(&self.bar, "records", Some(checked.restored));
        self.run(BufReader::new(file)).await
    }

    async fn run(&self, input: impl BufRead) -> Result<Tally> {
        self.bar.set_message(if self.writes { "restoring" } else { "checking" });
        let (mut batch, mut tally) = (Batch::default(), Tally::default());
        let read = self.read(input, &mut batch, &mut tally).await;
        // What came before a bad line is written, so that the line's number says how far it got.
        let written = self.write(&mut batch, &mut tally).await;
        let Err(error) = written.and(read) else { return Ok(tally) };
        let restored = counted(tally.restored, "record");
        let extent = if Status::of(&error) == Status::Unknown {
            format!("stopped after restoring {restored}, and perhaps more")
        } else if self.writes && tally.restored > 0 {
            format!("stopped after restoring {restored}")
        } else {
            "nothing was restored".to_owned()
        };
        Err(error.context(extent))
    }

    async fn read(&self, input: impl BufRead, batch: &mut Batch, tally: &mut Tally) -> Result<()> {
        let mut reader = Reader::new(input, self.root.capabilities().max_value_len())?;
        let is_whole_store = reader.header().namespace.is_none();
        while let Some(mut record) = reader.next()? {
            if let Some(namespace) = self.namespace {
                if is_whole_store && record.namespace.as_deref() != Some(namespace) {
                    tally.elsewhere += 1;
                    continue;
                }
                record.namespace = Some(namespace.to_owned());
            }
            let line = reader.line_number();
            if !self.admit(&record).with_context(|| format!("line {line}"))? {
                tally.expired += 1;
                continue;
            }
            if !batch.can_take(&record) {
                self.write(batch, tally).await?;
            }
            batch.push(line, record);
        }
        Ok(())
    }

    /// Whether the record is still live. Fails if this store cannot hold it.
    fn admit(&self, record: &Record) -> Result<bool> {
        let (offered, now) = (self.root.capabilities(), self.root.now());
        match &record.content {
            Content::Entry { deadline, .. } if deadline.has_passed(now) => return Ok(false),
            Content::Entry { group, deadline, .. } => {
                ensure!(group.is_none() || offered.has_groups(), "this store has no groups");
                let latest = now + MAX_TTL + CLOCK_ALLOWANCE;
                let is_in_reach = deadline.to_time().is_none_or(|time| time <= latest);
                ensure!(is_in_reach, "`expires_at` is more than ten years away");
            }
            Content::Cell { .. } => ensure!(offered.has_locks(), "this store has no fenced cells"),
        }
        Ok(true)
    }

    /// A failure starts no more writes. Those under way are awaited, so that the tally is true.
    async fn write(&self, batch: &mut Batch, tally: &mut Tally) -> Result<()> {
        let writes = std::mem::take(batch).records.into_iter().map(|(line, record)| async move {
            self.write_one(&record).await.with_context(|| format!("line {line}"))
        });
        let (has_failed, mut errors) = (Cell::new(false), Vec::new());
        let writes = stream::iter(writes).take_while(|_| future::ready(!has_failed.get()));
        let mut outcomes = writes.buffered(WRITES_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(true) => tally.restored += 1,
                Ok(false) => tally.kept += 1,
                Err(error) => errors.push(error),
            }
            has_failed.set(!errors.is_empty());
            self.bar.inc(1);
        }
        // The first, unless a later one leaves a write in doubt.
        let gravest = errors.into_iter().min_by_key(|error| Status::of(error) != Status::Unknown);
        gravest.map_or(Ok(()), Err)
    }

    async fn write_one(&self, record: &Record) -> kvbag::Result<bool> {
        let namespace = record.namespace.as_deref();
        match &record.content {
            _ if !self.writes => self.would_apply(record).await,
            // A `Bag` would refuse to add an entry that expired since it was admitted.
            Content::Entry { group, value, deadline } => {
                let space = group.as_deref().map_or(Space::Keys, Space::Group);
                let at = Address::new(namespace.unwrap_or(ROOT_NAMESPACE), space, &record.name)?;
                let when = if self.keep_existing { Condition::IfAbsent } else { Condition::Always };
                let options = PutOptions::new(Expiry::at(*deadline)).with_condition(when);
                Ok(self.root.store()?.put(at, value, &options).await?.outcome().is_applied())
            }
            Content::Cell { token, value } => {
                let cell = store::within(self.root, namespace)?.fenced_cell(&record.name)?;
                if self.keep_existing && cell.token().await?.is_some() {
                    return Ok(false);
                }
                let outcome = match value {
                    Some(value) => cell.set(*token, value).await?,
                    None => cell.clear(*token).await?,
                };
                Ok(outcome.is_applied())
            }
        }
    }

    async fn would_apply(&self, record: &Record) -> kvbag::Result<bool> {
        let bag = || store::within(self.root, record.namespace.as_deref());
        Ok(match &record.content {
            Content::Entry { .. } if !self.keep_existing => true,
            Content::Entry { group: Some(group), .. } => {
                bag()?.group(group)?.get(&record.name).await?.is_none()
            }
            Content::Entry { group: None, .. } => bag()?.get(&record.name).await?.is_none(),
            Content::Cell { token, .. } => {
                let seen = bag()?.fenced_cell(&record.name)?.token().await?;
                seen.is_none_or(|seen| !self.keep_existing && seen <= *token)
            }
        })
    }
}

#[derive(Default)]
struct Tally {
    restored: u64,
    expired: u64,
    kept: u64,
    elsewhere: u64,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&counted(self.restored, "record"))?;
        let others = [
            (self.expired, "had expired"),
            (self.kept, "gave way to what the store holds"),
            (self.elsewhere, "belong to other namespaces"),
        ];
        let mut others = others.into_iter().filter(|&(count, _)| count > 0);
        others.try_for_each(|(count, fate)| write!(f, "; {count} {fate}"))
    }
}

#[cfg(test)]
mod tests {
    use kvbag::testing::{Fault, Faulty, Operation};

    use super::*;

    /// Restores three keys, whose first writes meet `faults`, and counts the keys stored.
    async fn restore_with(faults: Vec<Fault>) -> Result<(anyhow::Error, usize)> {
        let faulty = Faulty::new(kvbag::open_store("memory://").await?);
        let (root, mut faults) = (Bag::new(faulty.clone()), faults.into_iter());
        faulty.fail_when(move |operation| (operation == Operation::Put).then(|| faults.next())?);
        let dump = r#"{"format":"kvbag-dump","version":1}
            {"type":"key","key":"a","value":""}
            {"type":"key","key":"b","value":""}
            {"type":"key","key":"c","value":""}
            {"type":"end","records":3}"#;
        let bar = ProgressBar::hidden();
        let pass = Pass { root: &root, namespace: None, keep_existing: false, writes: true, bar };
        let error = pass.run(dump.as_bytes()).await.err().context("the restore succeeded")?;
        Ok((error, root.keys().into_vec().await?.len()))
    }

    #[tokio::test]
    async fn a_failed_restore_says_truly_how_much_it_wrote() -> Result<()> {
        let (error, stored) = restore_with(vec![Fault::UNAVAILABLE]).await?;
        assert_eq!(Status::of(&error), Status::Failure);
        assert_eq!((&*error.to_string(), stored), ("stopped after restoring 2 records", 2));

        let (error, stored) = restore_with(vec![Fault::ApplyThenFail; 3]).await?;
        assert_eq!(Status::of(&error), Status::Unknown);
        assert_eq!(error.to_string(), "stopped after restoring 0 records, and perhaps more");
        assert_eq!(stored, 3);
        Ok(())
    }
}
