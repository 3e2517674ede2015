use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use kvbag::Ttl;
use kvbag_discovery::{
    Admission, BanReason, BanTarget, DispenserConfig, NodeRecord, PeerCacheConfig,
};
use kvbag_testbed::Place;

use crate::{
    bag,
    nodes::{LOCAL, config, id, known, node, node_at_seq, number},
    open, restart, stored,
};

pub(crate) async fn peers_and_bans_survive_a_restart(place: Place) -> Result<()> {
    let cache = open(&place, config()).await?;
    let ip6: IpAddr = "2001:db8::1".parse()?;
    let largest = NodeRecord::new(id(4), u64::MAX, [0xff; NodeRecord::MAX_LEN])?.with_ip(ip6);
    cache.insert_many([node_at_seq(1, 5), node(2), node(3), largest]).await?;
    cache.record_contact(id(1)).await?;
    cache.record_failure(id(2)).await?;
    cache.remove(id(3)).await?;
    cache.ban(id(7), BanReason::TooManyPeers).await?;
    cache.ban(ip6, BanReason::Misbehaviour).await?;
    cache.ban(IpAddr::from([20, 0, 8, 1]), BanReason::Misbehaviour).await?;
    cache.ban(id(9), BanReason::Misbehaviour).await?;
    cache.unban(id(9)).await?;
    let before = (cache.peers(), cache.bans());

    let cache = restart(&place, cache, config()).await?;
    assert_eq!((cache.peers(), cache.bans()), before);
    assert_eq!((known(&cache), cache.bans().len()), (vec![1, 2, 4], 3));
    assert_eq!(
        cache.insert_many([node_at_seq(1, 4), node(7), node(8), node(9)]).await?,
        [Admission::Outdated, Admission::Banned, Admission::Banned, Admission::Added]
    );
    Ok(cache.close().await?)
}

pub(crate) async fn each_change_is_stored_when_its_call_returns(place: Place) -> Result<()> {
    let cache = open(&place, config()).await?;
    cache.insert(node(1)).await?;
    assert_eq!(stored(&place, "peers/test").await?, 1);
    cache.ban(id(1), BanReason::Misbehaviour).await?;
    assert_eq!(stored(&place, "bans/test").await?, 1);
    cache.remove(id(1)).await?;
    assert_eq!((stored(&place, "peers/test").await?, cache.stats().unwritten()), (0, 0));
    Ok(cache.close().await?)
}

pub(crate) async fn a_dispensers_news_is_stored(place: Place) -> Result<()> {
    let cache = open(&place, config()).await?;
    cache.insert_many((1..=3).map(node)).await?;
    let dispenser = DispenserConfig::new().start_without_lookups(&cache)?;
    while let Some(candidate) = dispenser.try_next()? {
        match number(candidate.record().id()) {
            1 => candidate.failed(),
            2 => candidate.refused(BanReason::TooManyPeers),
            _ => drop(candidate.connected()),
        }
    }
    let cache = restart(&place, cache, config()).await?;
    assert_eq!(cache.peer(id(1)).unwrap().failures(), 1);
    assert_eq!(cache.ban_on(id(2)).unwrap().reason(), BanReason::TooManyPeers);
    let dispenser = DispenserConfig::new().start_without_lookups(&cache)?;
    assert_eq!(dispenser.next().await?.record(), &node(3));
    Ok(cache.close().await?)
}

pub(crate) async fn caps_hold_in_the_store_and_after_they_shrink(place: Place) -> Result<()> {
    let cache = open(&place, config().with_max_peers(20).with_max_bans(4)).await?;
    cache.insert(node(1)).await?;
    cache.record_contact(id(1)).await?;
    for first in [100, 200, 300] {
        cache.insert_many((first..first + 30).map(node)).await?;
        cache.ban(id(first + 50), BanReason::TooManyPeers).await?;
        cache.ban(id(first + 51), BanReason::Misbehaviour).await?;
    }
    assert_eq!((stored(&place, "peers/test").await?, stored(&place, "bans/test").await?), (20, 4));

    let cache = restart(&place, cache, config().with_max_peers(5).with_max_bans(3)).await?;
    assert_eq!((stored(&place, "peers/test").await?, stored(&place, "bans/test").await?), (5, 3));
    assert_eq!((cache.stats().peers(), known(&cache)[0]), (5, 1));
    assert!(cache.bans().iter().all(|ban| ban.reason() == BanReason::Misbehaviour));
    Ok(cache.close().await?)
}

pub(crate) async fn networks_and_namespaces_are_apart(place: Place) -> Result<()> {
    let cache = open(&place, config()).await?;
    cache.insert(node(1)).await?;
    cache.ban(id(2), BanReason::Misbehaviour).await?;
    let neighbour = config().allowing_eviction().open(place.bag("neighbour")?).await?;
    assert_eq!((neighbour.peers(), neighbour.bans()), (vec![], vec![]));
    neighbour.close().await?;

    let other = restart(&place, cache, PeerCacheConfig::new("test/2", id(LOCAL))).await?;
    assert_eq!((other.peers(), other.bans()), (vec![], vec![]));
    other.insert(node(2)).await?;
    let cache = restart(&place, other, config()).await?;
    assert_eq!((known(&cache), cache.bans().len()), (vec![1], 1));
    Ok(cache.close().await?)
}

pub(crate) async fn what_expires_leaves_the_store(place: Place) -> Result<()> {
    let brief = Duration::from_millis(300);
    let cache = open(&place, config().with_retention(brief)).await?;
    cache.insert(node(1)).await?;
    cache.ban_for(id(2), BanReason::Misbehaviour, brief).await?;
    let lasting = cache.ban(id(3), BanReason::Misbehaviour).await?;
    cache.close().await?;
    while stored(&place, "peers/test").await? + stored(&place, "bans/test").await? > 1 {
        tokio::time::sleep(brief / 3).await;
    }
    let cache = open(&place, config()).await?;
    assert_eq!((cache.peers(), cache.bans()), (vec![], vec![lasting]));
    Ok(cache.close().await?)
}

/// The fixture's times lie in 2100, so that it does not expire, and are cut to the present on
/// load. `virtual_time` reads them exactly.
pub(crate) async fn format_1_is_read_whole(place: Place) -> Result<()> {
    for line in include_str!("../fixtures/format-1.txt").lines() {
        let [group, member, value] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let group = bag(&place)?.group(group)?;
        group.set(hex::decode(member)?, hex::decode(value)?, Ttl::Forever).await?;
    }
    let cache = open(&place, config()).await?;
    assert_eq!(cache.stats().corrupt(), 0);
    let records: Vec<_> = cache.peers().iter().map(|peer| peer.record().clone()).collect();
    let ip6: IpAddr = "2001:db8::2".parse()?;
    assert_eq!(records, [node(1), node_at_seq(2, 300).with_ip(ip6)]);
    let targets: Vec<_> = cache.bans().iter().map(|ban| ban.target()).collect();
    for target in [BanTarget::Node(id(3)), IpAddr::from([192, 0, 2, 4]).into(), ip6.into()] {
        assert!(targets.contains(&target), "{target}");
    }
    let now = bag(&place)?.now();
    assert!(cache.peers().iter().all(|peer| peer.last_seen() <= now));
    Ok(cache.close().await?)
}
