//! The flawed store's scans and `clear`.

use kvbag_core::{
    Bytes, Clock, Result,
    store::{Address, Cursor, Listed, Page, ScanOptions, ScanTarget, Space},
};

use crate::{
    flaw::Flaw::*,
    tree::{Tree, corrupt},
};

impl Tree {
    pub(crate) fn list(&self, target: ScanTarget<'_>, options: &ScanOptions) -> Result<Page> {
        if let ScanTarget::Entries { space, .. } = target {
            self.check(space)?;
        }
        let (records, now) = (self.records.lock(), self.clock.now());
        let mut found = Vec::new();
        for (key, record) in &*records {
            let name = Address::decode(key).ok().and_then(|address| target.name_for(address));
            let is_live = record.as_ref().is_none_or(|entry| entry.is_live(now));
            if let Some(name) = name.filter(|name| self.matches(name, options.prefix()))
                && (is_live || self.has(ScanListsExpiredEntries))
            {
                found.push((name, record));
            }
        }
        found.sort_by_key(|(name, _)| *name);
        found.dedup_by_key(|(name, _)| *name);

        // A cursor's first byte keeps it apart from no cursor when the name is empty.
        let position = options.cursor().and_then(|cursor| cursor.as_bytes().get(1..));
        let start = match position {
            Some(offset) if self.has(CursorIsAnOffset) => offset.len(),
            Some(next) => found.partition_point(|(name, _)| *name < next),
            None => 0,
        };
        let mut page = Page::default();
        for (offset, (name, record)) in found.into_iter().enumerate().skip(start) {
            if page.is_full(options) {
                let position = if self.has(CursorIsAnOffset) { &vec![0; offset] } else { name };
                return Ok(page.with_next(Cursor::new([b">", position].concat())));
            }
            page.push(Listed::new(
                Bytes::copy_from_slice(name),
                record.clone().ok_or_else(corrupt),
            ));
        }
        Ok(page)
    }

    fn matches(&self, name: &[u8], prefix: &[u8]) -> bool {
        match prefix.split_last() {
            Some((last, rest)) if self.has(PrefixEndWrapsAt0xFF) => {
                prefix <= name && *name < *[rest, &[last.wrapping_add(1)]].concat()
            }
            _ => name.starts_with(prefix),
        }
    }

    pub(crate) fn empty(&self, namespace: &str) {
        let mut budget = if self.has(ClearStopsAfterAPage) { 256 } else { usize::MAX };
        self.records.lock().retain(|key, _| {
            let Ok(address) = Address::decode(key) else { return true };
            let is_named = match (self.flaw, namespace.strip_suffix('*')) {
                (Some(ClearMatchesByPrefix), _) => address.namespace().starts_with(namespace),
                (Some(ClearReadsAStarAsAPattern), Some(stem)) => {
                    address.namespace().starts_with(stem)
                }
                _ => address.namespace() == namespace,
            };
            let is_spared = address.space() == Space::Locks && !self.has(ClearRemovesLocks);
            let goes = is_named && !is_spared && budget > 0;
            budget -= usize::from(goes);
            !goes
        });
    }
}
