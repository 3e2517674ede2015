//! Scans, as a merge of ordered maps. A cursor is the lowest address not yet looked at, so a page
//! costs one seek for each map and one for each item.

use std::{ops::Bound, sync::Arc, time::SystemTime};

use bytes::Bytes;
use kvbag_core::{
    Entry, Result,
    store::{Address, Cursor, Listed, Page, ScanOptions, ScanTarget},
};
use parking_lot::Mutex;

use crate::{
    index::{Ordered, Shard},
    lock_space::LockSpace,
};

/// A page ends short after this many steps, so that a run of expired entries blocks no thread.
const MAX_STEPS: usize = 2 * ScanOptions::MAX_LIMIT;

type Head = (Arc<[u8]>, Entry);

/// An ordered map, which is locked for one seek at a time.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Shard(&'a Mutex<Shard>),
    Locks(&'a Mutex<LockSpace>),
}

impl Source<'_> {
    fn seek(self, from: &[u8], prefix: &[u8]) -> Option<Head> {
        let first = |entries: &Ordered| {
            let mut rest = entries.range::<[u8], _>((Bound::Included(from), Bound::Unbounded));
            let (key, entry) = rest.next().filter(|(key, _)| key.starts_with(prefix))?;
            Some((Arc::clone(key), entry.clone()))
        };
        match self {
            Self::Shard(shard) => first(shard.lock().entries()),
            Self::Locks(locks) => first(locks.lock().entries()),
        }
    }
}

pub(crate) fn page(
    sources: Vec<Source<'_>>,
    target: ScanTarget<'_>,
    options: &ScanOptions,
    now: SystemTime,
) -> Result<Page> {
    let lists_entries = matches!(target, ScanTarget::Entries { .. });
    let mut prefix = target.encoded_prefix();
    if lists_entries {
        prefix.extend_from_slice(options.prefix());
    }
    let mut from = options.cursor().map_or(prefix.as_slice(), Cursor::as_bytes).to_vec();
    if !from.starts_with(&prefix) {
        return Err(Cursor::malformed());
    }

    let mut heads: Vec<_> = (sources.into_iter())
        .filter_map(|source| Some((source, source.seek(&from, &prefix)?)))
        .collect();
    let mut page = Page::default();
    for _ in 0..MAX_STEPS {
        let lowest = heads.iter().map(|(_, head)| head).min_by(|a, b| a.0.cmp(&b.0));
        let Some((key, entry)) = lowest.filter(|_| !page.is_full(options)) else { break };
        let address = Address::decode(key)?;
        let name = target.name_for(address).filter(|name| name.starts_with(options.prefix()));
        let live = entry.is_live(now);
        if let Some(name) = name.filter(|_| live).map(Bytes::copy_from_slice) {
            page.push(if lists_entries && !options.is_names_only() {
                Listed::new(name, Ok(entry.clone()))
            } else {
                Listed::name_only(name)
            });
        }
        from = if lists_entries || (name.is_some() && !live) {
            [key, &[0][..]].concat()
        } else {
            past_group_or_namespace(target, address)
        };
        heads.retain_mut(|(source, head)| {
            *head.0 >= *from || source.seek(&from, &prefix).map(|next| *head = next).is_some()
        });
    }
    Ok(page.with_next((!heads.is_empty()).then(|| Cursor::new(from))))
}

/// The lowest bytes above every address that `target` lists under the same name as `address`.
fn past_group_or_namespace(target: ScanTarget<'_>, address: Address<'_>) -> Vec<u8> {
    let (namespace, space) = (address.namespace(), address.space());
    let mut prefix = ScanTarget::Entries { namespace, space }.encoded_prefix();
    if target == ScanTarget::Namespaces {
        prefix.truncate(1 + namespace.len());
    }
    // The first byte is a namespace's length, which is never 0xFF, so one is left to raise.
    while prefix.pop_if(|last| *last == u8::MAX).is_some() {}
    if let Some(last) = prefix.last_mut() {
        *last += 1;
    }
    prefix
}
