use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use kvbag::ErrorKind;
use kvbag_discovery::BanReason::{Misbehaviour, TooManyPeers};
use tokio::time::advance;

use crate::{nodes::*, *};

#[tokio::test(start_paused = true)]
async fn a_ban_ends_on_time_across_a_restart() -> Result<()> {
    for (reason, length) in [(TooManyPeers, 6 * MINUTE), (Misbehaviour, 10 * HOUR)] {
        let bag = bag().await;
        let cache = open_on(&bag, config()).await;
        cache.ban(id(1), reason).await?;
        cache.close().await?;
        advance(length - SECOND).await;
        let cache = open_on(&bag, config()).await;
        assert!(cache.is_banned(&node(1)));
        advance(SECOND).await;
        assert!(!cache.is_banned(&node(1)));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn two_bans_give_the_later_end_and_the_graver_reason() -> Result<()> {
    let (long, grave) = ((TooManyPeers, DAY), (Misbehaviour, HOUR));
    for bans in [[long, grave], [grave, long]] {
        let cache = open(config()).await;
        for (reason, length) in bans {
            cache.ban_for(id(1), reason, length).await?;
        }
        let ban = cache.ban_on(id(1)).unwrap();
        assert_eq!((ban.reason(), ban.expires_at()), (Misbehaviour, start_of_time() + DAY));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_address_is_banned_however_it_is_written() -> Result<()> {
    let cache = open(config()).await;
    let (plain, mapped) = (IpAddr::from([20, 0, 1, 1]), "::ffff:20.0.1.1".parse::<IpAddr>()?);
    cache.ban(mapped, Misbehaviour).await?;
    assert!(cache.is_banned(&node(1)) && cache.is_banned(&node(2).with_ip(mapped)));
    assert!(cache.unban(plain).await?);
    assert_eq!(cache.ban_on(mapped), None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_busy_peer_still_seeds_and_a_misbehaving_one_does_not() -> Result<()> {
    let cache = open(config().with_bootstrap([node(3)])).await;
    cache.insert_many([node(1), node(2)]).await?;
    cache.ban(id(1), TooManyPeers).await?;
    cache.ban(id(2), Misbehaviour).await?;
    cache.ban(id(3), Misbehaviour).await?;
    assert_eq!(cache.seeds(16), [node(1)]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_ban_that_cannot_be_kept_is_refused() -> Result<()> {
    let cache = open(config().with_max_bans(1)).await;
    let kept = cache.ban(id(1), Misbehaviour).await?;
    assert_eq!(cache.ban(id(2), TooManyPeers).await.unwrap_err().kind(), ErrorKind::Full);
    for length in [Duration::ZERO, Duration::MAX] {
        let error = cache.ban_for(id(2), Misbehaviour, length).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(cache.bans(), [kept]);
    Ok(())
}
