//! A whole backend from the five required methods: a `BTreeMap` behind a mutex. Counters, `take`,
//! batches, `clear` and locks come with the trait. Running it runs the conformance suite on it.
//!
//! ```text
//! cargo run --example custom_backend
//! ```

use std::{collections::BTreeMap, fmt, ops::Bound, process::ExitCode, time::SystemTime};

use kvbag::{
    Bytes, Entry, KeyValueStore, Result,
    store::{
        Address, Capabilities, Cursor, DeleteOptions, DeleteResult, Durability, Eviction,
        GetOptions, Listed, Page, PutOptions, PutResult, ScanOptions, ScanTarget, async_trait,
        rules::{self, Effect, Ruling},
    },
};
use kvbag_conformance::{Fixture, Suite};
use tokio::sync::Mutex;

#[derive(Default)]
struct TreeStore {
    tree: Mutex<Tree>,
}

#[derive(Default)]
struct Tree {
    /// By canonical encoding, which keeps each namespace and group together and in order.
    entries: BTreeMap<Vec<u8>, Entry>,
    writes_since_sweep: usize,
}

impl TreeStore {
    /// Reads, rules and writes in one step. The rules hold the contract's semantics.
    async fn apply<T>(
        &self,
        address: Address<'_>,
        rule: impl FnOnce(Option<&Entry>, SystemTime) -> Ruling<T>,
    ) -> Result<T> {
        let mut tree = self.tree.lock().await;
        let (key, now) = (address.encode(), self.now());
        let live = tree.entries.get(&key).filter(|entry| entry.is_live(now));
        let (effect, answer) = rule(live, now)?;
        match effect {
            Effect::Leave => {}
            Effect::Remove => drop(tree.entries.remove(&key)),
            Effect::Write(entry) => {
                tree.entries.insert(key, entry);
                tree.sweep_now_and_then(now);
            }
        }
        Ok(answer)
    }
}

impl Tree {
    /// Expired entries are absent already. This frees their memory, at a constant cost a write.
    fn sweep_now_and_then(&mut self, now: SystemTime) {
        self.writes_since_sweep += 1;
        if self.writes_since_sweep > self.entries.len() / 2 {
            self.entries.retain(|_, entry| entry.is_live(now));
            self.writes_since_sweep = 0;
        }
    }
}

#[async_trait]
impl KeyValueStore for TreeStore {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_eviction(Eviction::Never)
            .with_durability(Durability::Volatile)
            .with_locks(true)
            .with_groups(true)
    }

    async fn get(&self, address: Address<'_>, _: &GetOptions) -> Result<Option<Entry>> {
        self.apply(address, |live, _| Ok((Effect::Leave, live.cloned()))).await
    }

    async fn put(
        &self,
        address: Address<'_>,
        value: &[u8],
        options: &PutOptions,
    ) -> Result<PutResult> {
        let value = Bytes::copy_from_slice(value);
        self.apply(address, |live, now| rules::put(live, now, value, options)).await
    }

    async fn delete(&self, address: Address<'_>, options: &DeleteOptions) -> Result<DeleteResult> {
        self.apply(address, |live, _| rules::delete(live, options)).await
    }

    async fn scan(&self, target: ScanTarget<'_>, options: &ScanOptions) -> Result<Page> {
        let tree = self.tree.lock().await;
        let (prefix, now) = (target.encoded_prefix(), self.now());
        // A cursor is the key to go on from, less the prefix, so a forged one cannot leave the
        // target.
        let start = [&prefix[..], options.cursor().map_or(&[][..], Cursor::as_bytes)].concat();
        let mut page = Page::default();
        for (key, entry) in tree.entries.range((Bound::Included(start), Bound::Unbounded)) {
            let Some(position) = key.strip_prefix(&*prefix) else { break };
            let Some(name) = target.name_for(Address::decode(key)?) else { continue };
            // Every member of a group names that group, and every entry its namespace.
            let is_repeat = page.items().last().is_some_and(|last| last.name() == name);
            if is_repeat || !entry.is_live(now) || !name.starts_with(options.prefix()) {
                continue;
            }
            if page.is_full(options) {
                return Ok(page.with_next(Cursor::new(position.to_vec())));
            }
            let name = Bytes::copy_from_slice(name);
            page.push(match target {
                ScanTarget::Entries { .. } => Listed::new(name, Ok(entry.clone())),
                _ => Listed::name_only(name),
            });
        }
        Ok(page)
    }
}

/// A derived `Debug` would print every key.
impl fmt::Debug for TreeStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TreeStore").finish_non_exhaustive()
    }
}

fn main() -> ExitCode {
    Suite::new().backend("tree", || async { Ok(Fixture::new(TreeStore::default())) }).run()
}
