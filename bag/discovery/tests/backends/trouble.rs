use std::time::Duration;

use anyhow::Result;
use kvbag::{
    Bag, ErrorKind, Guarantee, LockOptions, Ttl,
    testing::{Fault, Faulty, Operation},
};
use kvbag_discovery::BanReason;
use kvbag_testbed::Place;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    bag,
    nodes::{config, id, known, node, node_at_seq},
    open, restart,
};

fn faulty(place: &Place) -> Result<(Faulty, Bag)> {
    let faulty = Faulty::new(place.store());
    Ok((faulty.clone(), Bag::new(faulty).namespace(&place.namespace("discovery"))?))
}

pub(crate) async fn a_corrupt_record_is_reported_and_the_rest_load(place: Place) -> Result<()> {
    let cache = open(&place, config()).await?;
    cache.insert_many((1..=5).map(node)).await?;
    cache.close().await?;
    let peers = bag(&place)?.group("peers/test")?;
    let first = peers.get(id(1).as_bytes()).await?.unwrap();
    peers.set(id(2).as_bytes(), &first, Ttl::Keep).await?;
    peers.set(id(3).as_bytes(), "\x02a later format", Ttl::Keep).await?;
    peers.set(id(4).as_bytes(), "", Ttl::Keep).await?;
    bag(&place)?.group("bans/test")?.set("stray", "secret", Ttl::Forever).await?;

    let cache = open(&place, config()).await?;
    assert_eq!((known(&cache), cache.stats().corrupt()), (vec![1, 5], 4));
    let flaws = ["neither a node id", "checksum", "format is unknown", "cut short"];
    for (error, flaw) in cache.corrupt_records().iter().zip(flaws) {
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(error.message().contains(flaw) && !error.message().contains("secret"), "{error}");
    }
    assert_eq!(peers.get(id(3).as_bytes()).await?.unwrap(), "\x02a later format");

    cache.insert(node(2)).await?;
    let cache = restart(&place, cache, config()).await?;
    assert_eq!((known(&cache), cache.stats().corrupt()), (vec![1, 2, 5], 3));
    Ok(cache.close().await?)
}

pub(crate) async fn there_is_one_writer(place: Place) -> Result<()> {
    let impatient = config().with_claim_options(LockOptions::default().with_wait(Duration::ZERO));
    let first = open(&place, impatient.clone()).await?;
    let refused = impatient.clone().allowing_eviction().open(bag(&place)?).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::LockTimeout);
    first.close().await?;
    assert_eq!(first.insert(node(1)).await.unwrap_err().kind(), ErrorKind::Closed);
    Ok(open(&place, impatient).await?.close().await?)
}

pub(crate) async fn a_restart_outwaits_a_crashed_writer(place: Place) -> Result<()> {
    let (link, cut_off) = faulty(&place)?;
    let lease = LockOptions::for_claim().with_ttl(Duration::from_secs(3));
    let crashed = config().with_claim_options(lease).allowing_eviction().open(cut_off).await?;
    crashed.insert(node(1)).await?;
    link.fail_all(Fault::UNAVAILABLE);

    let successor = open(&place, config()).await?;
    assert_eq!(known(&successor), [1]);
    link.heal();
    assert_eq!(crashed.insert(node(2)).await.unwrap_err().kind(), ErrorKind::LockLost);
    let cache = restart(&place, successor, config()).await?;
    assert_eq!(known(&cache), [1]);
    Ok(cache.close().await?)
}

pub(crate) async fn an_evicting_store_needs_consent(place: Place) -> Result<()> {
    let opened = config().open(bag(&place)?).await;
    if bag(&place)?.require([Guarantee::NonEvicting]).is_ok() {
        return Ok(opened?.close().await?);
    }
    let error = opened.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    assert!(error.message().contains("allowing_eviction"), "{error}");
    Ok(())
}

pub(crate) async fn the_store_catches_up_after_flaky_writes(place: Place) -> Result<()> {
    let (link, flaky) = faulty(&place)?;
    let config = config().with_max_peers(6).with_max_bans(20);
    let cache = config.clone().allowing_eviction().open(flaky).await?;
    let (mut faults, mut rng) = (StdRng::seed_from_u64(1), StdRng::seed_from_u64(2));
    link.fail_when(move |operation| match (operation, faults.random_range(0..5)) {
        (Operation::Put | Operation::Delete, 0) => Some(Fault::UNAVAILABLE),
        (Operation::Put | Operation::Delete, 1) => Some(Fault::ApplyThenFail),
        _ => None,
    });
    let mut failures = 0;
    for seq in 0..80 {
        let number = rng.random_range(1..12);
        let outcome = match rng.random_range(0..8) {
            0 => cache.remove(id(number)).await.map(drop),
            1 => cache.ban(id(number), BanReason::TooManyPeers).await.map(drop),
            2 => cache.unban(id(number)).await.map(drop),
            3 => cache.record_contact(id(number)).await.map(drop),
            4 => cache.record_failure(id(number)).await.map(drop),
            _ => cache.insert(node_at_seq(number, seq)).await.map(drop),
        };
        if let Err(error) = outcome {
            assert_eq!(error.kind(), ErrorKind::Indeterminate, "{error}");
            failures += 1;
        }
    }
    assert!(failures > 0);
    link.heal();
    let before = (cache.peers(), cache.bans());
    let cache = restart(&place, cache, config).await?;
    assert_eq!((cache.peers(), cache.bans()), before);
    Ok(cache.close().await?)
}
