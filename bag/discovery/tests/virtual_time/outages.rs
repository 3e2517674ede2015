use anyhow::Result;
use futures::future::join_all;
use kvbag::{
    ErrorKind, Ttl,
    memory::MemoryConfig,
    testing::{Fault, Operation},
};
use kvbag_discovery::{BanReason, DispenserConfig};
use tokio::time::{Instant, sleep, timeout};

use crate::{lookups::Source, nodes::*, *};

const FAULTS: [Fault; 4] =
    [Fault::UNAVAILABLE, Fault::ApplyThenFail, Fault::Hang, Fault::ApplyThenHang];

#[tokio::test(start_paused = true)]
async fn an_outage_longer_than_the_lease_stops_no_dial_and_loses_no_ban() -> Result<()> {
    for fault in FAULTS {
        let (link, bag) = faulty_bag(MemoryConfig::new()).await;
        let cache = config().with_max_peers(50).open(bag.clone()).await?;
        cache.insert(node(1)).await?;
        link.fail_all(fault);
        let error = cache.ban(id(1), BanReason::Misbehaviour).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Indeterminate, "{fault:?}");

        let dispenser = DispenserConfig::new().start(&cache, Source::endless())?;
        for _ in 0..200 {
            let candidate = timeout(5 * SECOND, dispenser.next()).await??;
            assert_ne!(candidate.record().id(), id(1));
            candidate.failed();
        }
        sleep(2 * MINUTE).await;
        assert!(
            (1..=100).contains(&cache.stats().unwritten()),
            "{fault:?}: {}",
            cache.stats().unwritten()
        );

        link.heal();
        sleep(2 * MINUTE).await;
        assert_eq!(cache.stats().unwritten(), 0, "{fault:?}");
        let before = (cache.peers(), cache.bans());
        cache.close().await?;
        let cache = open_on(&bag, config()).await;
        assert_eq!((cache.peers(), cache.bans()), before, "{fault:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn callers_in_line_do_not_add_up_their_timeouts() {
    let ((link, bag), start) = (faulty_bag(MemoryConfig::new()).await, Instant::now());
    let cache = open_on(&bag, config()).await;
    link.fail_all(Fault::Hang);
    let outcomes = join_all((1..=20).map(|number| cache.insert(node(number)))).await;
    assert!(outcomes.iter().all(Result::is_err));
    assert!(start.elapsed() <= MINUTE, "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_change_whose_caller_gave_up_is_still_written() -> Result<()> {
    let (link, bag) = faulty_bag(MemoryConfig::new()).await;
    let cache = open_on(&bag, config()).await;
    sleep(SECOND).await;
    link.fail_next(Fault::Hang);
    assert!(timeout(SECOND, cache.ban(id(1), BanReason::Misbehaviour)).await.is_err());
    sleep(SECOND).await;
    assert!(bag.group("bans/test")?.get(id(1).as_bytes()).await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_be_read_does_not_open_as_empty() -> Result<()> {
    let (link, bag) = faulty_bag(MemoryConfig::new()).await;
    open_on(&bag, config().with_bootstrap([node(1)])).await.close().await?;
    link.fail_when(|operation| (operation == Operation::Scan).then_some(Fault::UNAVAILABLE));
    assert_eq!(config().open(bag.clone()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    link.heal();
    assert_eq!(known(&config().open(bag).await?), [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_full_store_is_named_and_catches_up_once_it_has_room() -> Result<()> {
    let (_, bag) = faulty_bag(MemoryConfig::new().with_max_entries(8)).await;
    let cache = open_on(&bag, config()).await;
    let ballast = (0..8u8).map(|key| ([key], ""));
    assert!(bag.set_many(ballast, Ttl::After(MINUTE)).await.iter().any(Result::is_err));
    let error = cache.ban(id(1), BanReason::Misbehaviour).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Indeterminate);
    assert!(error.message().contains("store is full") && cache.is_banned(&node(1)), "{error}");
    assert_eq!(cache.flush().await.unwrap_err().kind(), ErrorKind::Full);
    sleep(2 * MINUTE).await;
    assert_eq!(cache.stats().unwritten(), 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_refused_ban_is_not_said_to_hold_during_an_outage() {
    let (link, bag) = faulty_bag(MemoryConfig::new()).await;
    let cache = open_on(&bag, config().with_max_bans(1)).await;
    link.fail_all(Fault::UNAVAILABLE);
    let held = cache.ban(id(1), BanReason::Misbehaviour).await.unwrap_err();
    let refused = cache.ban(id(2), BanReason::TooManyPeers).await.unwrap_err();
    assert_eq!((held.kind(), refused.kind()), (ErrorKind::Indeterminate, ErrorKind::Full));
    assert_eq!((cache.stats().bans(), cache.ban_on(id(2))), (1, None));
}

#[tokio::test(start_paused = true)]
async fn closing_again_is_harmless_after_a_close_that_could_not_write() -> Result<()> {
    let (link, bag) = faulty_bag(MemoryConfig::new()).await;
    let cache = open_on(&bag, config()).await;
    link.fail_when(|operation| (operation == Operation::Put).then_some(Fault::UNAVAILABLE));
    assert!(cache.insert(node(1)).await.is_err());
    assert_eq!(cache.close().await.unwrap_err().kind(), ErrorKind::Unavailable);
    cache.close().await?;
    assert_eq!(cache.stats().unwritten(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_node_comes_back_from_an_outage_at_its_own_repeatable_time() {
    let recovery_of = async |local| {
        let (link, bag) = faulty_bag(MemoryConfig::new()).await;
        let cache = open_on(&bag, PeerCacheConfig::new("test", id(local))).await;
        link.fail_all(Fault::UNAVAILABLE);
        cache.insert(node(9)).await.unwrap_err();
        sleep(MINUTE).await;
        link.heal();
        let healed = Instant::now();
        while cache.stats().unwritten() > 0 {
            sleep(SECOND / 1000).await;
        }
        healed.elapsed()
    };
    assert_eq!(recovery_of(1).await, recovery_of(1).await);
    assert_ne!(recovery_of(1).await, recovery_of(2).await);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_changed_during_its_write_ends_with_its_last_value() -> Result<()> {
    let (link, bag) = faulty_bag(MemoryConfig::new()).await;
    let cache = open_on(&bag, config()).await;
    sleep(SECOND).await;
    link.fail_next(Fault::Hang);
    let first = timeout(SECOND, cache.insert(node_at_seq(1, 1)));
    let later = join_all([node_at_seq(1, 2), node(2)].map(|record| cache.insert(record)));
    let (first, later) = tokio::join!(biased; first, later);
    assert!(first.is_err() && later.iter().all(Result::is_ok));
    assert_eq!(cache.stats().unwritten(), 0);
    cache.close().await?;
    let reopened = open_on(&bag, config()).await;
    assert_eq!(reopened.peer(id(1)).unwrap().record(), &node_at_seq(1, 2));
    assert_eq!(known(&reopened), [1, 2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_close_that_fails_keeps_the_claim_until_the_writes_of_others_have_ended() -> Result<()> {
    let (link, bag) = faulty_bag(MemoryConfig::new()).await;
    let cache = open_on(&bag, config()).await;
    sleep(SECOND).await;
    let began = Instant::now();
    link.fail_next(Fault::Hang);
    let slow = timeout(10 * SECOND, cache.ban(id(1), BanReason::Misbehaviour));
    let close = async {
        link.fail_when(|operation| (operation == Operation::Put).then_some(Fault::UNAVAILABLE));
        assert!(cache.insert(node(2)).await.is_err() && cache.close().await.is_err());
        began.elapsed()
    };
    assert_eq!(tokio::join!(biased; slow, close).1, 10 * SECOND);
    Ok(())
}
