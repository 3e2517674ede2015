//! Leases and their tokens.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use futures::TryStreamExt;
use kvbag_core::{
    FencingToken, LockOptions, Outcome,
    limits::MAX_NAME_LEN,
    store::{
        Address, Deadline, Expiry, GetOptions, Lease, LeaseOptions, Owner, PutOptions, ScanOptions,
        ScanTarget, Space, pages,
    },
};

use super::AWKWARD;
use crate::{
    context::Context,
    durations::{HOUR, MILLISECOND},
};

/// A lease that is not renewed.
pub(super) fn lease_of(ttl: Duration) -> LockOptions {
    LockOptions::default().with_ttl(ttl).with_auto_renew(false)
}

cases![
    a_lock_has_one_holder_until_it_is_released,
    lock_names_are_any_bytes_and_apart_from_keys,
    a_lease_that_is_not_renewed_runs_out,
    tokens_rise_across_releases,
    a_first_token_is_the_time_in_microseconds,
    a_token_ahead_of_the_clock_is_followed_exactly,
    a_lease_is_an_entry_in_the_common_format,
    an_acquire_whose_reply_was_lost_finds_its_own_lease,
    each_change_of_a_lease_gives_its_record_a_new_version,
    renewal_extends_the_lease_and_keeps_the_token,
    a_late_renewal_does_not_shorten_the_lease,
    a_lease_that_ran_out_or_was_released_cannot_be_renewed,
    a_late_release_or_renewal_spares_the_next_holder,
    a_released_locks_record_goes_after_the_grace_period,
    clear_spares_locks,
    a_waiter_gets_the_lock_on_release_or_times_out,
    the_stores_clock_tells_a_holder_that_it_has_lost,
];

async fn a_lock_has_one_holder_until_it_is_released(cx: &Context) -> Result<()> {
    let bag = cx.bag_with_locks()?;
    let lock = some!(bag.try_lock("job", lease_of(HOUR)).await?);
    expect!(bag.try_lock("job", lease_of(HOUR)).await?.is_none(), "a held lock was given again");
    same!(lock.release().await?, true);
    some!(bag.try_lock("job", lease_of(HOUR)).await?).release().await?;
    Ok(())
}

async fn lock_names_are_any_bytes_and_apart_from_keys(cx: &Context) -> Result<()> {
    let (bag, longest) = (cx.bag_with_locks()?, vec![0xff; MAX_NAME_LEN]);
    bag.set("a", "v", HOUR).await?;
    let mut locks = vec![some!(cx.namespace("other")?.try_lock("a", lease_of(HOUR)).await?)];
    for name in AWKWARD.iter().copied().chain([longest.as_slice()]) {
        locks.push(some!(bag.try_lock(name, lease_of(HOUR)).await?));
    }
    holds!(bag, "a", "v");
    same!(super::set_of(bag.keys()).await?.len(), 1);
    for lock in locks {
        same!(lock.release().await?, true);
    }
    Ok(())
}

async fn a_lease_that_is_not_renewed_runs_out(cx: &Context) -> Result<()> {
    let bag = cx.bag_with_locks()?;
    let first = some!(bag.try_lock("job", lease_of(cx.brief())).await?);
    first.check()?;
    cx.outlast().await;
    fails!(first.check(), LockLost);
    let second = some!(bag.try_lock("job", lease_of(HOUR)).await?);
    expect!(second.token() > first.token());
    second.release().await?;
    Ok(())
}

async fn tokens_rise_across_releases(cx: &Context) -> Result<()> {
    let (bag, mut last) = (cx.bag_with_locks()?, None);
    for _ in 0..10 {
        let lock = some!(bag.try_lock("job", lease_of(HOUR)).await?);
        expect!(Some(lock.token()) > last, "token {} followed {last:?}", lock.token());
        last = Some(lock.token());
        lock.release().await?;
    }
    Ok(())
}

async fn a_first_token_is_the_time_in_microseconds(cx: &Context) -> Result<()> {
    let (bag, began) = (cx.bag_with_locks()?, cx.now());
    let lock = some!(bag.try_lock("job", lease_of(HOUR)).await?);
    let as_time = UNIX_EPOCH + Duration::from_micros(lock.token().get());
    expect!(
        cx.deadlines(began, Duration::ZERO).contains(&as_time),
        "the token is {}",
        lock.token()
    );
    lock.release().await?;
    Ok(())
}

async fn a_token_ahead_of_the_clock_is_followed_exactly(cx: &Context) -> Result<()> {
    let lock = Leases::new(cx)?;
    let ahead = FencingToken::new((1 << 53) + 2);
    let released = Lease::new(Owner::generate(), ahead, Deadline::PAST);
    let options = PutOptions::new(Expiry::at(Deadline::at(cx.now() + HOUR)));
    applied!(cx.store()?.put(lock.address()?, &released.encode(), &options).await?.outcome());
    same!(applied!(lock.acquire(Owner::generate(), HOUR).await?).token().get(), ahead.get() + 1);
    Ok(())
}

async fn a_lease_is_an_entry_in_the_common_format(cx: &Context) -> Result<()> {
    let (lock, store, owner) = (Leases::new(cx)?, cx.store()?, Owner::generate());
    let lease = applied!(lock.acquire(owner, HOUR).await?);
    let entry = some!(store.get(lock.address()?, &GetOptions::default()).await?);
    same!((Lease::decode(entry.value())?, lease.owner()), (lease, owner));
    expect!(entry.expires_at() >= lease.deadline().to_time().map(|end| end + Lease::GRACE));
    let target = ScanTarget::Entries { namespace: &lock.namespace, space: Space::Locks };
    let pages: Vec<_> = pages(&*store, target, ScanOptions::default()).try_collect().await?;
    let listed = some!(pages.iter().find_map(|page| page.items().first()));
    same!((&listed.name()[..], listed.entry()?), (lock.address()?.name(), entry));
    Ok(())
}

async fn an_acquire_whose_reply_was_lost_finds_its_own_lease(cx: &Context) -> Result<()> {
    let (lock, owner) = (Leases::new(cx)?, Owner::generate());
    let lease = applied!(lock.acquire(owner, HOUR).await?);
    cx.pass(MILLISECOND * 5).await;
    same!(lock.acquire(owner, HOUR).await?, Outcome::Applied(lease));
    Ok(())
}

async fn each_change_of_a_lease_gives_its_record_a_new_version(cx: &Context) -> Result<()> {
    let (lock, store, owner) = (Leases::new(cx)?, cx.store()?, Owner::generate());
    for change in ["acquire", "renew", "release", "acquire"] {
        let outcome = match change {
            "acquire" => lock.acquire(owner, HOUR).await?.map(drop),
            "renew" => lock.renew(owner, HOUR * 2).await?.map(drop),
            _ => lock.release(owner).await?,
        };
        applied!(outcome);
        let record = some!(store.get(lock.address()?, &GetOptions::default()).await?);
        expect!(cx.is_new(record.version()), "`{change}` left the record's version as it was");
    }
    Ok(())
}

async fn renewal_extends_the_lease_and_keeps_the_token(cx: &Context) -> Result<()> {
    let (lock, owner) = (Leases::new(cx)?, Owner::generate());
    let lease = applied!(lock.acquire(owner, cx.brief()).await?);
    same!(applied!(lock.renew(owner, HOUR).await?).token(), lease.token());
    cx.outlast().await;
    conflicts!(lock.acquire(Owner::generate(), HOUR).await?);
    Ok(())
}

async fn a_late_renewal_does_not_shorten_the_lease(cx: &Context) -> Result<()> {
    let (lock, owner) = (Leases::new(cx)?, Owner::generate());
    let lease = applied!(lock.acquire(owner, HOUR * 2).await?);
    same!(lock.renew(owner, HOUR).await?, Outcome::Applied(lease));
    Ok(())
}

async fn a_lease_that_ran_out_or_was_released_cannot_be_renewed(cx: &Context) -> Result<()> {
    let (lock, owner) = (Leases::new(cx)?, Owner::generate());
    conflicts!(lock.renew(owner, HOUR).await?);
    applied!(lock.acquire(owner, cx.brief()).await?);
    cx.outlast().await;
    conflicts!(lock.renew(owner, HOUR).await?);
    conflicts!(lock.release(owner).await?);
    applied!(lock.acquire(owner, HOUR).await?);
    applied!(lock.release(owner).await?);
    conflicts!(lock.renew(owner, HOUR).await?);
    Ok(())
}

async fn a_late_release_or_renewal_spares_the_next_holder(cx: &Context) -> Result<()> {
    let (lock, late, next) = (Leases::new(cx)?, Owner::generate(), Owner::generate());
    applied!(lock.acquire(late, cx.brief()).await?);
    cx.outlast().await;
    let lease = applied!(lock.acquire(next, HOUR).await?);
    conflicts!(lock.release(late).await?);
    conflicts!(lock.renew(late, HOUR * 2).await?);
    same!(lock.acquire(next, HOUR).await?, Outcome::Applied(lease));
    Ok(())
}

async fn a_released_locks_record_goes_after_the_grace_period(cx: &Context) -> Result<()> {
    let (lock, store, owner) = (Leases::new(cx)?, cx.store()?, Owner::generate());
    let first = applied!(lock.acquire(owner, HOUR).await?);
    let began = cx.now();
    applied!(lock.release(owner).await?);
    let record = some!(store.get(lock.address()?, &GetOptions::default()).await?);
    cx.expect_ttl(&record, began, Lease::GRACE)?;
    if let Ok(clock) = cx.manual_clock() {
        clock.advance(Lease::GRACE);
        same!(store.get(lock.address()?, &GetOptions::default()).await?, None);
        expect!(applied!(lock.acquire(owner, HOUR).await?).token() > first.token());
    }
    Ok(())
}

async fn clear_spares_locks(cx: &Context) -> Result<()> {
    let bag = cx.bag_with_locks()?;
    let lock = some!(bag.try_lock("job", lease_of(HOUR)).await?);
    bag.clear().await?;
    expect!(bag.try_lock("job", lease_of(HOUR)).await?.is_none(), "clear freed a lock");
    same!(lock.release().await?, true);
    Ok(())
}

async fn a_waiter_gets_the_lock_on_release_or_times_out(cx: &Context) -> Result<()> {
    let bag = cx.bag_with_locks()?;
    let first = bag.lock("job", lease_of(HOUR)).await?;
    fails!(bag.lock("job", lease_of(HOUR).with_wait(MILLISECOND * 20)).await, LockTimeout);
    let release = async {
        tokio::time::sleep(MILLISECOND * 20).await;
        first.release().await
    };
    let (second, _) = tokio::try_join!(bag.lock("job", lease_of(HOUR)), release)?;
    second.release().await?;
    Ok(())
}

async fn the_stores_clock_tells_a_holder_that_it_has_lost(cx: &Context) -> Result<()> {
    let bag = cx.bag_with_locks()?;
    let ttl = if cx.has_clock() { HOUR } else { cx.brief() };
    let lock = some!(bag.try_lock("job", lease_of(ttl)).await?);
    let told = async { tokio::join!(lock.lost(), cx.pass(ttl)) };
    expect!(
        tokio::time::timeout(Duration::from_secs(10) + cx.brief_ttl() * 2, told).await.is_ok(),
        "`lost` did not return"
    );
    Ok(())
}

/// One lock, worked through the store's own methods.
struct Leases<'a> {
    cx: &'a Context,
    namespace: String,
}

impl<'a> Leases<'a> {
    fn new(cx: &'a Context) -> Result<Self> {
        cx.bag_with_locks().map(|_| Self { cx, namespace: cx.name_of("main") })
    }

    fn address(&self) -> Result<Address<'_>> {
        Ok(Address::new(&self.namespace, Space::Locks, b"job")?)
    }

    async fn acquire(&self, owner: Owner, ttl: Duration) -> Result<Outcome<Lease>> {
        Ok(self.cx.store()?.acquire(self.address()?, &LeaseOptions::new(owner, ttl)).await?)
    }

    async fn renew(&self, owner: Owner, ttl: Duration) -> Result<Outcome<Lease>> {
        Ok(self.cx.store()?.renew(self.address()?, &LeaseOptions::new(owner, ttl)).await?)
    }

    async fn release(&self, owner: Owner) -> Result<Outcome<()>> {
        Ok(self.cx.store()?.release(self.address()?, owner).await?)
    }
}
