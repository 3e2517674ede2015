//! Reads a dump a line at a time, and notices if it is not whole.

use std::io::{BufRead, Read, Seek, SeekFrom};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::UTF_8;

use super::{
    decode,
    format::{Header, Line, Record},
};

/// Room for a line's names and punctuation, with every character escaped.
const OVERHEAD: usize = 32 << 10;
/// The most that JSON spends on a byte, as in `\u003c`.
const WIDEST_ESCAPE: usize = 6;

/// A place between two lines of a dump.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    bytes: u64,
    lines: u64,
    records: u64,
}

pub(super) struct Reader<R> {
    lines: Lines<R>,
    header: Header,
    max_value_len: usize,
    records: u64,
}

impl<R: BufRead> Reader<R> {
    pub(super) fn new(input: R, max_value_len: usize) -> Result<Self> {
        let mut lines = Lines { input, line: Vec::new(), number: 0, bytes: 0 };
        let header = lines.decode_next(OVERHEAD, decode::NOT_A_DUMP, decode::header)?;
        let header = header.context("the dump is empty")?;
        Ok(Self { lines, header, max_value_len, records: 0 })
    }

    pub(super) fn header(&self) -> &Header {
        &self.header
    }

    /// The number of the line that was read last, counted from 1.
    pub(super) fn line_number(&self) -> u64 {
        self.lines.number
    }

    pub(super) fn position(&self) -> Position {
        Position { bytes: self.lines.bytes, lines: self.lines.number, records: self.records }
    }

    /// Goes to a position that a reader of the same dump has had.
    pub(super) fn go_to(&mut self, position: Position) -> Result<()>
    where
        R: Seek,
    {
        let Position { bytes, lines, records } = position;
        self.lines.input.seek(SeekFrom::Start(bytes)).context("cannot read the dump again")?;
        (self.lines.bytes, self.lines.number, self.records) = (bytes, lines, records);
        Ok(())
    }

    /// `None` once the end line has shown that the dump is whole.
    pub(super) fn next(&mut self) -> Result<Option<Record>> {
        let max = self.max_value_len;
        let too_long = format!("the value is over {max} bytes long; see --max-value-size");
        let limit = max.saturating_mul(WIDEST_ESCAPE).saturating_add(OVERHEAD);
        let line = self.lines.decode_next(limit, &too_long, decode::line)?;
        let (number, seen) = (self.lines.number, self.records);
        match line {
            None => bail!("the dump is cut short: it stops at line {number}, with no end line"),
            Some(Line::Record(record)) => {
                ensure!(record.value_len() <= max, "line {number}: {too_long}");
                let only = &self.header.namespace;
                ensure!(
                    only.is_none() || *only == record.namespace,
                    "line {number}: its `namespace` is not the one that the header names"
                );
                self.records += 1;
                Ok(Some(record))
            }
            Some(Line::End { records }) => {
                ensure!(
                    records == seen,
                    "line {number}: the end line counts {records} records, and the dump has \
                     {seen}; if you added or removed some, correct `records`"
                );
                let more = "the dump goes on after its end line";
                self.lines.decode_next(OVERHEAD, more, |_| Err(anyhow!(more)))
            }
        }
    }
}

struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    bytes: u64,
}

impl<R: BufRead> Lines<R> {
    /// Decodes the next line that is not blank. An error names the line.
    fn decode_next<T>(
        &mut self,
        limit: usize,
        too_long: &str,
        decode: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        loop {
            let number = self.number + 1;
            let here = || format!("line {number}");
            self.line.clear();
            let mut bounded = (&mut self.input).take((limit as u64).saturating_add(1));
            if bounded.read_until(b'\n', &mut self.line).with_context(here)? == 0 {
                return Ok(None);
            }
            self.number = number;
            self.bytes += self.line.len() as u64;
            if let Some(advice) = foreign_encoding(&self.line).filter(|_| number == 1) {
                bail!("line 1: the dump is {advice}");
            }
            ensure!(self.line.len() <= limit, "line {number}: {too_long}");
            let (text, is_malformed) = UTF_8.decode_with_bom_removal(&self.line);
            ensure!(!is_malformed, "line {number}: it is not UTF-8");
            let text = text.trim_end();
            if !text.is_empty() {
                return decode(text).map(Some).with_context(here);
            }
        }
    }
}

fn foreign_encoding(first_line: &[u8]) -> Option<&'static str> {
    match first_line {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Some("compressed: pipe it through zcat or zstdcat")
        }
        _ if first_line.contains(&0) => Some("binary, or in UTF-16 or UTF-32: save it as UTF-8"),
        _ if first_line.windows(3).any(|bytes| bytes == b"}\r{") => {
            Some("in lines that end with CR alone: save it with LF or CRLF")
        }
        _ => None,
    }
}
