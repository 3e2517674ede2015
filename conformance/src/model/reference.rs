//! The model. It shares no code with any backend, the rules in `kvbag-core` included.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use kvbag_core::{
    Bag, Condition, Entry, FencingToken, Ttl, Version,
    store::{Address, LeaseOptions, Owner, Space},
};

use super::step::{AREAS, Area, If, Key, Life, NAMES, Step};
use crate::context::{Context, HOUR};

const BRIEF: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
struct Item {
    value: String,
    /// `None` after an increment, which does not tell.
    version: Option<Version>,
    life: Life,
    deadline: Option<RangeInclusive<SystemTime>>,
}

pub(super) struct Reference<'a> {
    cx: &'a Context,
    items: BTreeMap<Key, Item>,
    /// Every version seen at each key, oldest first.
    versions: BTreeMap<Key, Vec<Version>>,
    lock_name: String,
    owners: [Owner; 2],
    holder: Option<(usize, Life)>,
    last_token: Option<FencingToken>,
}

/// Runs `$body` with `$bag` as the handle on an area, which is one of two types.
macro_rules! within {
    ($self:ident, $area:expr, |$bag:ident| $body:expr) => {
        match ($area, $self.namespace_of($area)?) {
            (Area::Keys | Area::OtherNamespace, $bag) => $body,
            (area, bag) => {
                let $bag = bag.group(if area == Area::GroupA { "a" } else { "ab" })?;
                $body
            }
        }
    };
}

impl<'a> Reference<'a> {
    /// Deletes what an earlier run left.
    pub(super) async fn start(cx: &'a Context, run: u32) -> Result<Self> {
        let reference = Self {
            cx,
            items: BTreeMap::new(),
            versions: BTreeMap::new(),
            lock_name: format!("lock-{run}"),
            owners: [Owner::generate(), Owner::generate()],
            holder: None,
            last_token: None,
        };
        for area in AREAS.into_iter().filter(|&area| reference.has(area)) {
            for name in NAMES {
                within!(reference, area, |bag| bag.delete(name).await?);
            }
        }
        Ok(reference)
    }

    pub(super) async fn take(&mut self, step: &Step) -> Result<()> {
        let has_locks = self.cx.root().capabilities().has_locks();
        match *step {
            Step::Read(key) if self.has(key.0) => self.read(key).await?,
            Step::Put(key, value, life, only) if self.has(key.0) => {
                self.put(key, value, life, only).await?
            }
            Step::Delete(key, only) if self.has(key.0) => self.delete(key, only).await?,
            Step::Touch(key, life) if self.has(key.0) => self.touch(key, life).await?,
            Step::Increment(key, by, life) if self.has(key.0) => {
                self.increment(key, by, life).await?
            }
            Step::Take(key @ (area, name)) if self.has(area) => {
                let expected = self.items.remove(&key).map(|item| item.value.into());
                same!(within!(self, area, |bag| bag.take(name).await?), expected);
            }
            Step::List(area) if self.has(area) => self.list(area).await?,
            Step::Clear(area) if self.has(area) => {
                within!(self, area, |bag| bag.clear().await?);
                let with_its_groups = |other| area == Area::Keys && other != Area::OtherNamespace;
                self.items.retain(|&(other, _), _| other != area && !with_its_groups(other));
            }
            Step::Acquire(..) | Step::Renew(_) | Step::Release(_) if has_locks => {
                self.lease(*step).await?
            }
            _ => {}
        }
        // In real time nothing can be known of a brief entry until it has certainly gone.
        let is_brief = self.items.values().any(|item| item.life == Life::Brief)
            || matches!(self.holder, Some((_, Life::Brief)));
        if is_brief && (matches!(step, Step::Wait) || self.cx.manual_clock().is_err()) {
            self.cx.pass(BRIEF).await;
            self.items.retain(|_, item| item.life != Life::Brief);
            self.holder.take_if(|(_, life)| *life == Life::Brief);
        }
        Ok(())
    }

    pub(super) async fn compare_everything(&mut self) -> Result<()> {
        for area in AREAS {
            for name in NAMES {
                self.take(&Step::Read((area, name))).await?;
            }
            self.take(&Step::List(area)).await?;
        }
        Ok(())
    }

    async fn read(&mut self, key @ (area, name): Key) -> Result<()> {
        let found = within!(self, area, |bag| bag.entry(name).await?);
        self.compare(key, found.as_ref())
    }

    async fn list(&mut self, area: Area) -> Result<()> {
        let listed = within!(self, area, |bag| bag.scan().into_vec().await?);
        let names: BTreeSet<_> = listed.iter().map(|(name, _)| name.to_vec()).collect();
        let live = self.items.keys().filter(|key| key.0 == area);
        same!(names, live.map(|key| key.1.as_bytes().to_vec()).collect::<BTreeSet<_>>());
        for name in NAMES {
            let entry = listed.iter().find(|(listed, _)| listed == name).map(|(_, entry)| entry);
            self.compare((area, name), entry)?;
        }
        Ok(())
    }

    fn compare(&mut self, key: Key, found: Option<&Entry>) -> Result<()> {
        let expected = self.items.get(&key).cloned();
        same!(
            found.map(|entry| entry.value().clone()),
            expected.clone().map(|item| item.value.into())
        );
        let (Some(entry), Some(item)) = (found, expected) else { return Ok(()) };
        let on_time = match (&item.deadline, entry.expires_at()) {
            (Some(range), Some(deadline)) => range.contains(&deadline),
            (range, deadline) => range.is_none() && deadline.is_none(),
        };
        expect!(
            on_time,
            "{key:?} was written as {:?} and expires {:?}",
            item.life,
            entry.deadline()
        );
        match item.version {
            Some(version) => same!(entry.version(), version),
            None => {
                self.issued(key, entry.version())?;
                self.items.insert(key, Item { version: Some(entry.version()), ..item });
            }
        }
        Ok(())
    }

    async fn put(
        &mut self,
        key @ (area, name): Key,
        value: &str,
        life: Life,
        only: If,
    ) -> Result<()> {
        let (condition, holds) = self.condition(key, only);
        let (began, ttl) = (self.cx.now(), self.ttl(life));
        let result = within!(self, area, |bag| bag.put(name, value, ttl, condition).await);
        let nothing_to_keep = life == Life::Keep && holds && !self.items.contains_key(&key);
        if nothing_to_keep || (life == Life::Past && only == If::Absent) {
            fails!(result, InvalidInput);
        } else if holds {
            self.written(key, value.to_owned(), Some(applied!(result?)), life, began)?;
        } else {
            conflicts!(result?);
        }
        Ok(())
    }

    async fn delete(&mut self, key @ (area, name): Key, only: If) -> Result<()> {
        let (condition, holds) = self.condition(key, only);
        if only == If::Always {
            same!(
                within!(self, area, |bag| bag.delete(name).await?),
                self.items.contains_key(&key)
            );
        } else {
            same!(
                within!(self, area, |bag| bag.delete_if(name, condition).await?).is_applied(),
                holds
            );
        }
        if holds {
            self.items.remove(&key);
        }
        Ok(())
    }

    async fn touch(&mut self, key @ (area, name): Key, life: Life) -> Result<()> {
        let (began, ttl) = (self.cx.now(), self.ttl(life));
        let touched = within!(self, area, |bag| bag.touch(name, ttl).await?);
        same!(touched.is_some(), self.items.contains_key(&key));
        match self.items.get(&key) {
            Some(item) => self.written(key, item.value.clone(), touched, life, began),
            None => Ok(()),
        }
    }

    async fn increment(&mut self, key @ (area, name): Key, by: i64, life: Life) -> Result<()> {
        let (began, ttl) = (self.cx.now(), self.ttl(life));
        let result = within!(self, area, |bag| bag.increment(name, by, ttl).await);
        let number = |text: &String| text.parse::<i64>().ok().filter(|n| n.to_string() == *text);
        match self.items.get(&key).map(|item| number(&item.value).map(|old| old.checked_add(by))) {
            Some(None) => fails!(result, NotAnInteger),
            Some(Some(None)) => fails!(result, Overflow),
            Some(Some(Some(sum))) => {
                same!(result?, sum);
                self.written(key, sum.to_string(), None, Life::Keep, began)?;
            }
            None if life == Life::Keep => fails!(result, InvalidInput),
            None => {
                same!(result?, by);
                self.written(key, by.to_string(), None, life, began)?;
            }
        }
        Ok(())
    }

    async fn lease(&mut self, step: Step) -> Result<()> {
        let (store, namespace) = (self.cx.store()?, self.cx.name_of("main"));
        let lock = Address::new(&namespace, Space::Locks, self.lock_name.as_bytes())?;
        let holds = |owner| self.holder.is_some_and(|(holder, _)| holder == owner);
        match step {
            Step::Acquire(owner, life) => {
                let ttl = if life == Life::Brief { BRIEF } else { HOUR };
                let outcome =
                    store.acquire(lock, &LeaseOptions::new(self.owners[owner], ttl)).await?;
                let token = outcome.applied().map(|lease| lease.token());
                if self.holder.is_some() {
                    same!(token, self.last_token.filter(|_| holds(owner)));
                } else {
                    expect!(
                        token > self.last_token,
                        "token {token:?} followed {:?}",
                        self.last_token
                    );
                    (self.holder, self.last_token) = (Some((owner, life)), token);
                }
            }
            Step::Renew(owner) => {
                let outcome =
                    store.renew(lock, &LeaseOptions::new(self.owners[owner], HOUR)).await?;
                let token = outcome.applied().map(|lease| lease.token());
                same!(token, self.last_token.filter(|_| holds(owner)));
                self.holder = token.map(|_| (owner, Life::Hour)).or(self.holder);
            }
            Step::Release(owner) => {
                same!(store.release(lock, self.owners[owner]).await?.is_applied(), holds(owner));
                self.holder.take_if(|(holder, _)| *holder == owner);
            }
            _ => {}
        }
        Ok(())
    }

    fn written(
        &mut self,
        key: Key,
        value: String,
        version: Option<Version>,
        life: Life,
        began: SystemTime,
    ) -> Result<()> {
        if let Some(version) = version {
            self.issued(key, version)?;
        }
        let (life, deadline) = match (life, self.items.remove(&key)) {
            (Life::Keep, Some(old)) => (old.life, old.deadline),
            (Life::Hour, _) => (life, Some(self.cx.deadlines(began, HOUR))),
            (Life::Brief, _) => (life, Some(self.cx.deadlines(began, BRIEF))),
            (Life::Forever, _) => (life, None),
            (Life::Past | Life::Keep, _) => return Ok(()),
        };
        self.items.insert(key, Item { value, version, life, deadline });
        Ok(())
    }

    fn issued(&mut self, key: Key, version: Version) -> Result<()> {
        let is_new = self.versions.values().flatten().all(|&seen| seen != version);
        expect!(is_new, "{version:?} was issued twice");
        self.versions.entry(key).or_default().push(version);
        Ok(())
    }

    /// The condition to send, and whether it must hold.
    fn condition(&self, key: Key, only: If) -> (Condition, bool) {
        let live = self.items.get(&key);
        let seen =
            |back| self.versions.get(&key).and_then(|seen| seen.iter().rev().nth(back).copied());
        let version = match only {
            If::Always => return (Condition::Always, true),
            If::Absent => return (Condition::IfAbsent, live.is_none()),
            If::Present => return (Condition::IfPresent, live.is_some()),
            If::LastVersion => seen(0),
            If::OlderVersion => seen(1),
        };
        let version = version.unwrap_or_else(Version::generate);
        (Condition::IfVersion(version), live.is_some_and(|item| item.version == Some(version)))
    }

    fn ttl(&self, life: Life) -> Ttl {
        match life {
            Life::Hour => Ttl::After(HOUR),
            Life::Brief => Ttl::After(BRIEF),
            Life::Forever => Ttl::Forever,
            Life::Keep => Ttl::Keep,
            Life::Past => Ttl::Until(self.cx.now() - HOUR),
        }
    }

    fn has(&self, area: Area) -> bool {
        matches!(area, Area::Keys | Area::OtherNamespace)
            || self.cx.root().capabilities().has_groups()
    }

    fn namespace_of(&self, area: Area) -> Result<Bag> {
        self.cx.namespace(if area == Area::OtherNamespace { "main2" } else { "main" })
    }
}
