//! What is particular to this backend: eviction, its caps and its index.

#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::time::{Duration, Instant};

use anyhow::Result;
use kvbag_core::{
    Bag, Bytes, ErrorKind, LockOptions, ManualClock, Ttl,
    store::{ScanOptions, Usage},
};
use kvbag_moka::MokaConfig;

const MINUTE: Duration = Duration::from_secs(60);

async fn open_at(url: &str, clock: &ManualClock) -> kvbag_core::Result<Bag> {
    Ok(Bag::new(MokaConfig::from_url(&url.parse()?)?.with_clock(clock.clone()).open().await?))
}

async fn open(url: &str) -> kvbag_core::Result<Bag> {
    open_at(url, &ManualClock::new()).await
}

fn usage(bag: &Bag) -> Usage {
    bag.store().unwrap().usage()
}

async fn set_each<S>(bag: &Bag<S>, keys: impl IntoIterator<Item = u32>, ttl: Ttl) -> Result<()> {
    for key in keys {
        bag.set(key.to_string(), "value", ttl).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_entry_used_least_recently_goes_first() -> Result<()> {
    let bag = open("moka://?entries=3").await?;
    set_each(&bag, 1..=3, Ttl::Forever).await?;
    bag.get("1").await?;
    set_each(&bag, [4], Ttl::Forever).await?;
    assert_eq!(bag.keys().into_vec().await?, ["1", "3", "4"]);
    assert_eq!(usage(&bag).evictions(), Some(1));
    Ok(())
}

#[tokio::test]
async fn a_scan_does_not_count_as_use() -> Result<()> {
    let bag = open("moka://?entries=3").await?;
    set_each(&bag, 1..=3, Ttl::Forever).await?;
    assert_eq!(bag.scan_prefix("1").into_vec().await?.len(), 1);
    set_each(&bag, [4], Ttl::Forever).await?;
    assert_eq!(bag.keys().into_vec().await?, ["2", "3", "4"]);
    Ok(())
}

#[tokio::test]
async fn only_tinylfu_keeps_popular_entries_through_a_flood_of_one_off_keys() -> Result<()> {
    for (policy, expected) in [("lru", 0..=0), ("tinylfu", 45..=50)] {
        let bag = open(&format!("moka://?entries=100&policy={policy}")).await?;
        let popular = || (0..50).map(|key: u32| key.to_string());
        set_each(&bag, 0..100, Ttl::Forever).await?;
        for _ in 0..10 {
            assert!(bag.get_many(popular()).await.iter().all(Result::is_ok));
        }
        set_each(&bag, 1000..1200, Ttl::Forever).await?;
        let kept = bag.get_many(popular()).await.into_iter().flatten().flatten().count();
        assert!(expected.contains(&kept), "{policy} kept {kept}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn listings_agree_with_reads_after_writes_race_with_evictions() -> Result<()> {
    for policy in ["lru", "tinylfu"] {
        let bag = open(&format!("moka://?bytes=32KiB&policy={policy}")).await?;
        let group = bag.group("group")?;
        let writers = (0..4).map(|writer| {
            let group = group.clone();
            tokio::spawn(async move {
                for step in 0..3000 {
                    let member = ((step * (2 * writer + 7)) % 100).to_string();
                    match step % 7 {
                        0 => drop(group.delete(member).await.unwrap()),
                        _ => drop(group.set(member, "value", Ttl::Forever).await.unwrap()),
                    }
                }
            })
        });
        futures::future::try_join_all(writers.collect::<Vec<_>>()).await?;
        assert!(usage(&bag).evictions() > Some(0));

        let mut readable = Vec::new();
        for member in (0..100).map(|member| Bytes::from(member.to_string())) {
            readable.extend(group.entry(&member).await?.map(|entry| (member, entry)));
        }
        readable.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(group.scan().into_vec().await?, readable);
    }
    Ok(())
}

#[tokio::test]
async fn large_values_do_not_pile_up_past_the_cap() -> Result<()> {
    let bag = open("moka://?bytes=4MiB").await?;
    for key in 0..40 {
        bag.set([key], vec![key; 1 << 20], Ttl::Forever).await?;
        assert!(bag.keys().into_vec().await?.len() <= 3);
    }
    Ok(())
}

#[tokio::test]
async fn an_entry_bigger_than_the_cap_is_refused_and_changes_nothing() -> Result<()> {
    let bag = open("moka://?bytes=4KiB").await?;
    bag.set("key", "old", Ttl::Forever).await?;
    for len in [bag.capabilities().max_value_len(), 5000] {
        let error = bag.set("key", vec![0; len], Ttl::Forever).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    }
    assert_eq!(bag.get("key").await?.unwrap(), "old");
    Ok(())
}

#[tokio::test]
async fn a_stored_slice_does_not_pin_its_buffer() -> Result<()> {
    let (bag, buffer) = (open("moka://").await?, Bytes::from(vec![1; 1 << 20]));
    bag.set(buffer.slice(..4), buffer.slice(..8), Ttl::Forever).await?;
    assert!(buffer.is_unique());
    Ok(())
}

#[tokio::test]
async fn expired_entries_are_reclaimed_with_nobody_reading() -> Result<()> {
    let clock = ManualClock::new();
    let bag = open_at("moka://", &clock).await?;
    set_each(&bag, 0..20_000, MINUTE.into()).await?;
    set_each(&bag.group("group")?, 0..2000, (2 * MINUTE).into()).await?;
    set_each(&bag, 0..10, Ttl::Forever).await?;
    for left in [2010, 10] {
        clock.advance(MINUTE);
        let began = Instant::now();
        while usage(&bag).entries() != Some(left) {
            assert!(began.elapsed() < 2 * MINUTE, "{:?}", usage(&bag));
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    assert_eq!(usage(&bag).evictions(), Some(0));
    Ok(())
}

#[tokio::test]
async fn a_page_that_meets_only_expired_entries_still_moves_the_scan_on() -> Result<()> {
    let clock = ManualClock::new();
    let bag = open_at("moka://", &clock).await?;
    set_each(&bag, 0..10_000, MINUTE.into()).await?;
    bag.set("last", "value", Ttl::Forever).await?;
    clock.advance(MINUTE);
    assert_eq!(bag.keys().into_vec().await?, ["last"]);
    Ok(())
}

#[tokio::test]
async fn pages_of_one_give_every_key_once() -> Result<()> {
    let bag = open("moka://").await?;
    set_each(&bag, 0..5000, Ttl::Forever).await?;
    let (mut options, mut names) = (Some(ScanOptions::default().with_limit(1)), Vec::new());
    while let Some(asked) = options {
        let page = bag.scan_page(&asked).await?;
        names.extend(page.items().iter().map(|item| item.name().clone()));
        options = page.next().map(|next| asked.with_cursor(next.clone()));
    }
    assert!(names.len() == 5000 && names.is_sorted_by(|a, b| a < b));
    Ok(())
}

#[tokio::test]
async fn a_full_lock_space_refuses_new_names_and_keeps_its_holders() -> Result<()> {
    let clock = ManualClock::new();
    let bag = open_at("moka://?entries=10&lock_bytes=4KiB", &clock).await?;
    let options = LockOptions::default().with_ttl(MINUTE).with_auto_renew(false);
    let mut held = Vec::new();
    let error = loop {
        match bag.try_lock(held.len().to_string(), options).await {
            Ok(lock) => held.push(lock.unwrap()),
            Err(error) => break error,
        }
    };
    assert!(error.kind() == ErrorKind::Full && error.message().contains("lock_bytes"), "{error}");
    set_each(&bag, 0..100, Ttl::Forever).await?;
    assert!(held.len() > 1);
    for lock in held {
        lock.renew().await?;
        assert!(lock.release().await?);
    }
    clock.advance(2 * MINUTE);
    assert!(bag.try_lock("new", options).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_bad_url_names_its_fault() {
    for (url, cause) in [
        ("moka://?bytes=0", "`bytes` is 0"),
        ("moka://?lock_bytes=1", "`lock_bytes` is 1"),
        ("moka://?entries=0", "at least 1"),
        ("moka://?policy=fifo", "lru or tinylfu"),
        ("moka://?size=1", "bytes, entries, policy, lock_bytes"),
        ("moka://host", "no host"),
        ("ring://", "expected moka://"),
    ] {
        let error = open(url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfig, "{url}");
        assert!(error.message().contains(cause), "{url}: {error}");
    }
}
