//! Workers that use a store through several processes, and know what it must hold.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use kvbag::{
    Bytes, ErrorKind, FencingToken, KeyValueStore, Lock, LockOptions, Ttl,
    store::{
        Address, Deadline, DeleteOptions, Expiry, GetOptions, Lease, Owner, PutOptions, Space,
    },
};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use crate::world::{HOUR, app_in};

type Store = Arc<dyn KeyValueStore>;
type Held = Option<(Bytes, Deadline)>;

/// What each of a worker's keys may hold: two things after a write of unknown outcome.
type Ledger = Vec<(Key, Vec<Held>)>;

const SHARED: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) keys: usize,
    pub(crate) workers: usize,
    /// Between one worker's calls.
    pub(crate) pause: Duration,
    /// After this long a call has been applied, or never will be.
    pub(crate) call_limit: Duration,
    pub(crate) has_locks_and_groups: bool,
}

struct Key {
    namespace: &'static str,
    group: Option<String>,
    name: String,
}

impl Key {
    fn numbered(n: usize, plan: &Plan) -> Self {
        let group = (plan.has_locks_and_groups && n % 10 == 9).then(|| format!("g{}", n % 7));
        Self { namespace: ["app", "other", ""][n % 3], group, name: n.to_string() }
    }

    fn address(&self) -> kvbag::Result<Address<'_>> {
        let space = self.group.as_ref().map_or(Space::Keys, |group| Space::Group(group.as_bytes()));
        Address::new(self.namespace, space, self.name.as_bytes())
    }
}

#[derive(Default)]
struct Tally {
    results: HashSet<i64>,
    unclear: i64,
}

struct Tenancy {
    is_held: bool,
    token: FencingToken,
}

pub(crate) struct Shared {
    plan: Plan,
    pub(crate) processes: Mutex<Vec<Store>>,
    is_stopped: AtomicBool,
    counters: [Mutex<Tally>; SHARED],
    locks: [Mutex<Tenancy>; SHARED],
    pub(crate) calls: AtomicU64,
    pub(crate) failures: Mutex<Vec<String>>,
    pub(crate) longest_read: Mutex<Duration>,
    pub(crate) longest_write: Mutex<Duration>,
}

pub(crate) struct Load {
    pub(crate) shared: Arc<Shared>,
    workers: Vec<JoinHandle<Result<Ledger>>>,
    /// Taken before the migration, and held past its end.
    long_lock: Option<Lock>,
}

impl Load {
    /// Fills `source`, and sets the workers going on `processes`.
    pub(crate) async fn start(plan: Plan, source: &Store, processes: Vec<Store>) -> Result<Self> {
        let mut ledgers: Vec<_> = (0..plan.workers).map(|_| Ledger::new()).collect();
        let numbers: Vec<_> = (0..plan.keys).collect();
        for (index, chunk) in numbers.chunks(plan.keys.div_ceil(4).min(256)).enumerate() {
            let deadline = some_deadline(&**source, index as u32);
            let keys: Vec<_> = chunk.iter().map(|&n| Key::numbered(n, &plan)).collect();
            let items = keys.iter().map(|key| Ok((key.address()?, key.name.as_bytes())));
            let items = items.collect::<Result<Vec<_>>>()?;
            for written in source.put_many(&items, &PutOptions::new(Expiry::at(deadline))).await {
                let _ = written?;
            }
            for (n, key) in chunk.iter().zip(keys) {
                let held = Some((key.name.clone().into(), deadline));
                ledgers[n % plan.workers].push((key, vec![held]));
            }
        }
        // Ahead of the clock, so that tokens rise only if their record is carried over.
        let token = u64::try_from((source.now() + HOUR).duration_since(UNIX_EPOCH)?.as_micros())?;
        let mut long_lock = None;
        if plan.has_locks_and_groups {
            let lease = Lease::new(Owner::generate(), token.into(), Deadline::PAST).encode();
            for name in (0..SHARED).map(|n| format!("l{n}")) {
                let at = Address::new("app", Space::Locks, name.as_bytes())?;
                let _ =
                    source.put(at, &lease, &PutOptions::new(Expiry::at(Deadline::NEVER))).await?;
            }
            let options = LockOptions::default().with_ttl(HOUR).with_auto_renew(false);
            long_lock = app_in(&processes[0])?.try_lock("long", options).await?;
        }
        let shared = Arc::new(Shared {
            plan,
            processes: Mutex::new(processes),
            is_stopped: false.into(),
            counters: Default::default(),
            locks: [(); SHARED]
                .map(|()| Mutex::new(Tenancy { is_held: false, token: token.into() })),
            calls: 0.into(),
            failures: Mutex::default(),
            longest_read: Mutex::default(),
            longest_write: Mutex::default(),
        });
        let spawn =
            |(ledger, n)| tokio::spawn(Arc::clone(&shared).work(ledger, plan.seed << 8 | n));
        let workers = ledgers.into_iter().zip(0..).map(spawn).collect();
        Ok(Self { shared, workers, long_lock })
    }

    /// A worker ends early only if it has found something wrong.
    pub(crate) fn is_running(&self) -> bool {
        !self.workers.iter().any(JoinHandle::is_finished)
    }

    /// Stops the workers, and checks `store` against all that they were told.
    pub(crate) async fn stop_and_verify(self, store: &Store) -> Result<Arc<Shared>> {
        self.shared.is_stopped.store(true, Relaxed);
        let mut ledger = Ledger::new();
        for worker in self.workers {
            ledger.extend(worker.await??);
        }
        for chunk in ledger.chunks(256) {
            let addresses = chunk.iter().map(|(key, _)| key.address());
            let addresses = addresses.collect::<kvbag::Result<Vec<_>>>()?;
            let found = store.get_many(&addresses, &GetOptions::default()).await;
            for ((key, possible), found) in chunk.iter().zip(found) {
                expect_possible(key, possible, found?)?;
            }
        }
        let app = app_in(store)?;
        for (n, tally) in self.shared.counters.iter().enumerate() {
            let total = app.increment(format!("counter{n}"), 0, Ttl::Forever).await?;
            let tally = tally.lock();
            let (least, unclear) = (i64::try_from(tally.results.len())?, tally.unclear);
            ensure!(least > 0, "no increment was acknowledged");
            ensure!(
                (least..=least + unclear).contains(&total),
                "{total} is not {least} + {unclear}"
            );
        }
        if self.shared.plan.has_locks_and_groups {
            let _held = self.long_lock.context("the long lock was never taken")?;
            ensure!(
                app.try_lock("long", LockOptions::default()).await?.is_none(),
                "a lock was lost"
            );
        }
        Ok(self.shared)
    }
}

impl Shared {
    async fn work(self: Arc<Self>, mut ledger: Ledger, seed: u64) -> Result<Ledger> {
        let mut random = StdRng::seed_from_u64(seed);
        while !self.is_stopped.load(Relaxed) {
            let store = {
                let processes = self.processes.lock();
                Arc::clone(&processes[random.random_range(0..processes.len())])
            };
            // Half of the calls go to a few keys, so that one process reads what another wrote.
            let among = if random.random() { ledger.len() } else { ledger.len().min(3) };
            let (own, shared) = (random.random_range(0..among), random.random_range(0..SHARED));
            let dice: u32 = random.random();
            match random.random_range(0..10) {
                0..3 => self.read(&store, &mut ledger[own]).await?,
                3..7 => self.write(&store, &mut ledger[own], dice).await?,
                7 => self.count(&store, shared).await?,
                8 if self.plan.has_locks_and_groups => self.lock(&store, shared).await?,
                _ => self.churn(&store, dice).await?,
            }
            sleep(self.plan.pause).await;
        }
        Ok(ledger)
    }

    /// The error says whether the call may have been applied. If so, it has been by now.
    async fn call<T>(
        &self,
        longest: &Mutex<Duration>,
        call: impl Future<Output = kvbag::Result<T>>,
    ) -> Result<T, bool> {
        let began = Instant::now();
        let answer = timeout(self.plan.call_limit, call).await;
        self.calls.fetch_add(1, Relaxed);
        raise(longest, began.elapsed());
        let error = match answer {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error,
            Err(_) => ErrorKind::Indeterminate.because("the call did not return"),
        };
        self.failures.lock().push(error.to_string());
        if error.kind() == ErrorKind::Indeterminate {
            sleep(self.plan.call_limit).await;
        }
        Err(error.kind() == ErrorKind::Indeterminate)
    }

    async fn read(&self, store: &Store, (key, possible): &mut (Key, Vec<Held>)) -> Result<()> {
        let (address, options) = (key.address()?, GetOptions::default());
        if let Ok(found) = self.call(&self.longest_read, store.get(address, &options)).await {
            *possible = vec![expect_possible(key, possible, found)?];
        }
        Ok(())
    }

    async fn write(
        &self,
        store: &Store,
        (key, possible): &mut (Key, Vec<Held>),
        dice: u32,
    ) -> Result<()> {
        let (at, deadline) = (key.address()?, some_deadline(&**store, dice >> 3));
        let (value, expiry) = (Bytes::from(dice.to_string()), Expiry::at(deadline));
        let write = async {
            match dice % 8 {
                0 => store.touch(at, expiry).await.map(drop),
                1 => store.take(at).await.map(drop),
                2 | 3 => store.delete(at, &DeleteOptions::default()).await.map(drop),
                _ => store.put(at, &value, &PutOptions::new(expiry)).await.map(drop),
            }
        };
        let effect = |old: &Held| match dice % 8 {
            0 => old.clone().map(|(value, _)| (value, deadline)),
            1..=3 => None,
            _ => Some((value.clone(), deadline)),
        };
        let changed = possible.iter().map(effect).collect();
        match self.call(&self.longest_write, write).await {
            Ok(()) => *possible = changed,
            Err(true) => possible.extend(changed),
            Err(false) => {}
        }
        Ok(())
    }

    async fn count(&self, store: &Store, n: usize) -> Result<()> {
        let app = app_in(store)?;
        let increment = app.increment(format!("counter{n}"), 1, Ttl::Forever);
        match self.call(&self.longest_write, increment).await {
            Ok(total) => ensure!(self.counters[n].lock().results.insert(total), "{total} twice"),
            Err(may_have) => self.counters[n].lock().unclear += i64::from(may_have),
        }
        Ok(())
    }

    async fn lock(&self, store: &Store, n: usize) -> Result<()> {
        let options =
            LockOptions::default().with_ttl(self.plan.call_limit * 2).with_auto_renew(false);
        let app = app_in(store)?;
        let taken = self.call(&self.longest_write, app.try_lock(n.to_string(), options)).await;
        let Ok(Some(lock)) = taken else { return Ok(()) };
        let before = Tenancy { is_held: true, token: lock.token() };
        let before = std::mem::replace(&mut *self.locks[n].lock(), before);
        ensure!(!before.is_held, "the lock has two holders");
        ensure!(lock.token() > before.token, "token {} after {}", lock.token(), before.token);
        sleep(Duration::from_millis(30)).await;
        self.locks[n].lock().is_held = false;
        ensure!(
            self.call(&self.longest_write, lock.release()).await != Ok(false),
            "a lease vanished"
        );
        Ok(())
    }

    /// Everyone creates and deletes one key, which is the hardest to copy.
    async fn churn(&self, store: &Store, dice: u32) -> Result<()> {
        let app = app_in(store)?;
        let write = async {
            match dice % 2 {
                0 => app.set("hot", dice.to_string(), HOUR).await.map(drop),
                _ => app.delete("hot").await.map(drop),
            }
        };
        let _ = self.call(&self.longest_write, write).await;
        Ok(())
    }
}

fn raise(longest: &Mutex<Duration>, taken: Duration) {
    let mut longest = longest.lock();
    *longest = taken.max(*longest);
}

fn some_deadline(store: &dyn KeyValueStore, dice: u32) -> Deadline {
    match dice % 4 {
        0 => Deadline::NEVER,
        _ => Deadline::at(store.now() + HOUR + Duration::from_secs((dice % 1000).into())),
    }
}

fn expect_possible(key: &Key, possible: &[Held], found: Option<kvbag::Entry>) -> Result<Held> {
    let found = found.map(|entry| (entry.value().clone(), entry.deadline()));
    ensure!(possible.contains(&found), "{} is {found:?}, not one of {possible:?}", key.address()?);
    Ok(found)
}
