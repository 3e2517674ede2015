//! Sends alike calls that are next to each other in the queue as one command, and gives each the
//! answer that it would have had alone. Nothing ever waits to be merged.

use std::{iter, sync::Arc};

use kvbag_core::store::{Deadline, Expiry, IncrementOptions, Lifetime, Stamp};
use redis::Value;

use super::{
    Failure,
    decoder::Reply,
    resp::{push_length, push_word},
};
use crate::record;

/// What a `GET` is encoded as, up to its key.
const GET: &[u8] = b"*2\r\n$3\r\nGET\r\n";

/// The reads of one `MGET` all wait for its whole reply, so it is kept small.
const MAX_MERGED_GETS: usize = 64;
const MAX_MERGED_REPLY_LEN: usize = 2 << 10;

/// Misses are counted as a moving share of this.
const ALL_MISS: u32 = 1 << 16;
/// `MGET` answers nil for a key of a foreign type too, so each of its misses is asked again. That
/// pays only while misses are rare.
const MOST_MISSES: u32 = ALL_MISS / 16;

/// Which calls a call can be merged with: those for which this is equal.
#[derive(Clone, PartialEq)]
pub(crate) enum Merge {
    Never,
    Get,
    /// A call of `increment.lua` on this key.
    Increment(Arc<(Vec<u8>, IncrementOptions)>),
}

impl Merge {
    pub(crate) fn increment(key: Vec<u8>, options: IncrementOptions) -> Self {
        match options.expiry() {
            // A counter that is created dead starts afresh with each call, so those do not add up.
            Expiry::Set(lifetime) | Expiry::Keep { if_absent: Some(lifetime) }
                if may_be_over(lifetime) =>
            {
                Self::Never
            }
            _ => Self::Increment(Arc::new((key, options))),
        }
    }

    /// Appends the one command that stands for `commands`, as many as [`Merger::limit`] allows.
    pub(super) fn encode<'a>(
        &self,
        mut commands: impl ExactSizeIterator<Item = &'a [u8]>,
        bytes: &mut Vec<u8>,
    ) {
        let count = commands.len();
        let Self::Increment(counter) = self else {
            push_length(bytes, b'*', 1 + count);
            push_word(bytes, b"MGET");
            return commands.for_each(|get| bytes.extend_from_slice(&get[GET.len()..]));
        };
        // It is the first call, with the last two arguments made to count for all.
        let (first, options) = (commands.next().unwrap_or_default(), counter.1);
        let arguments = |delta: i64, initial: i64| {
            let mut bytes = Vec::new();
            for number in [delta, initial] {
                push_word(&mut bytes, itoa::Buffer::new().format(number).as_bytes());
            }
            bytes
        };
        let (delta, initial, later) = (options.delta(), options.initial(), count as i64 - 1);
        bytes.extend_from_slice(&first[..first.len() - arguments(delta, initial).len()]);
        bytes.extend(arguments(delta * (later + 1), initial + delta * later));
    }
}

fn may_be_over(lifetime: Lifetime) -> bool {
    match lifetime {
        Lifetime::For(ttl) => ttl.is_zero(),
        Lifetime::Until(deadline) => deadline != Deadline::NEVER,
    }
}

/// What one connection has learnt about merging.
pub(super) struct Merger {
    /// False in a cluster, whose keys are in different slots, and once the server has refused it.
    has_mget: bool,
    misses: u32,
}

impl Merger {
    pub(super) fn new(has_mget: bool) -> Self {
        Self { has_mget, misses: 0 }
    }

    /// How many of `waiting` alike calls may go as one. `reply_len` is the usual length of a reply.
    pub(super) fn limit(&self, merge: &Merge, waiting: usize, reply_len: usize) -> usize {
        let may_merge_gets =
            self.has_mget && self.misses <= MOST_MISSES && reply_len <= MAX_MERGED_REPLY_LEN;
        match merge {
            Merge::Get if may_merge_gets => waiting.min(MAX_MERGED_GETS),
            Merge::Increment(counter) if adds_up(counter.1, waiting) => waiting,
            _ => 1,
        }
    }

    /// Takes note of the reply to a read that could have been merged.
    pub(super) fn count_read(&mut self, value: &Value) {
        let miss = if matches!(value, Value::Nil) { ALL_MISS } else { 0 };
        self.misses = (63 * self.misses + miss) / 64;
    }

    /// Gives each of `count` merged calls its reply, or the failure that it has instead.
    pub(super) fn split(
        &mut self,
        merge: &Merge,
        count: usize,
        reply: Reply,
    ) -> Vec<Result<Reply, Failure>> {
        let send_alone = || Err(Failure::Displaced("did not take merged calls".into()));
        match (merge, reply) {
            (Merge::Increment(counter), Ok(reply)) => match records(counter.1, count, reply) {
                Some(records) => records.map(|it| Ok(Ok(Value::BulkString(it)))).collect(),
                None => vec![Err(Failure::Unanswered("sent an unexpected reply".into())); count],
            },
            // Nothing was written, and the first few of the calls may still fit.
            (Merge::Increment(_), Err(refusal)) if refusal.code() == "KVBAG_OVERFLOW" => {
                vec![send_alone(); count]
            }
            (Merge::Increment(_), Err(refusal)) => vec![Ok(Err(refusal)); count],
            (_, Ok(Value::Array(values))) if values.len() == count => {
                values.iter().for_each(|value| self.count_read(value));
                let answer = |value| if value == Value::Nil { send_alone() } else { Ok(Ok(value)) };
                values.into_iter().map(answer).collect()
            }
            (_, reply) => {
                self.has_mget &= reply.is_err_and(|refusal| !refusal.is_lasting());
                vec![send_alone(); count]
            }
        }
    }
}

/// Whether the arguments of `count` merged increments fit 64 bits.
fn adds_up(options: IncrementOptions, count: usize) -> bool {
    let total = i64::try_from(count).ok().and_then(|count| options.delta().checked_mul(count));
    total.and_then(|total| options.initial().checked_add(total)).is_some()
}

/// The records that `count` increments wrote in turn, given the last. Each earlier one was replaced
/// at once, so nobody can have read it, and it gets a version that no record has.
fn records(
    options: IncrementOptions,
    count: usize,
    last: Value,
) -> Option<impl Iterator<Item = Vec<u8>>> {
    let Value::BulkString(last) = last else { return None };
    let deadline = record::stamp(&last).ok()?.deadline();
    let value: i64 = str::from_utf8(&last[record::HEADER_LEN..]).ok()?.parse().ok()?;
    let (delta, later) = (options.delta(), count as i64 - 1);
    let first = value.checked_sub(delta * later)?;
    let earlier = (0..later).map(move |steps| {
        let header = record::FORMAT.header(Stamp::fresh(deadline));
        [&header[..], itoa::Buffer::new().format(first + delta * steps).as_bytes()].concat()
    });
    Some(earlier.chain(iter::once(last)))
}
