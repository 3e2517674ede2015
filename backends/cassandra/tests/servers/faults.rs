//! Faults on the way to a lone node, and of the node itself.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kvbag_core::{
    Error,
    ErrorKind::{Indeterminate, Unavailable},
    Guarantee, LockOptions, Version,
};
use kvbag_testbed::{
    Fault, Proxy,
    faults::{self, works_again_within},
};
use tokio::time::{sleep, timeout};

use crate::rig::{HOUR, PROMPT, RECOVERY, Rig, all, eventually, fails, numbered, open};

pub(crate) async fn stale_lock_holders_are_refused(rig: Rig) -> Result<()> {
    rig.open().await?;
    faults::stale_lock_holders_are_refused(&rig.url).await
}

pub(crate) async fn increments_apply_at_most_once(rig: Rig) -> Result<()> {
    let patience = Duration::from_secs(1);
    let inner = Proxy::start(rig.address()?).await?;
    let outer = [Proxy::start(inner.address()).await?];
    let bag = rig.open_through(outer[0].address(), patience).await?;
    // The scenario's faults follow an acknowledgement, so they mostly strike the next read.
    let strike_writes_too = async {
        for fault in [Fault::Drop, Fault::Cut].into_iter().cycle() {
            sleep(Duration::from_millis(700)).await;
            inner.arm(fault);
        }
    };
    let until_a_write_has_lost_its_reply = async {
        loop {
            let fresh = bag.namespace(&Version::generate().to_string())?;
            match faults::increments_apply_at_most_once(&fresh, &outer, patience).await {
                // The scenario's own set-up was struck. Its findings are not errors of this type.
                Err(error)
                    if error
                        .downcast_ref()
                        .map(Error::kind)
                        .is_some_and(|kind| matches!(kind, Unavailable | Indeterminate)) =>
                {
                    sleep(patience).await;
                }
                Ok(tally) if tally.stored == tally.acknowledged => {}
                outcome => return outcome,
            }
        }
    };
    tokio::select! {
        () = strike_writes_too => bail!("the faults ran out"),
        tally = until_a_write_has_lost_its_reply => tally.map(drop),
    }
}

pub(crate) async fn a_write_whose_reply_is_lost_is_indeterminate_and_applies_once(
    rig: Rig,
) -> Result<()> {
    let proxy = Proxy::start(rig.address()?).await?;
    let (bag, witness) = (rig.open_through(proxy.address(), PROMPT).await?, rig.open().await?);
    for fault in [Fault::Drop, Fault::Cut] {
        // The fault may strike a keep-alive instead.
        let key = eventually(async || {
            let key = Version::generate().to_string();
            bag.get(&key).await?;
            proxy.arm(fault);
            fails(bag.set(&key, "1", HOUR).await, Indeterminate, "Cassandra")?;
            ensure!(witness.get(&key).await?.is_some(), "the request was lost too");
            Ok(key)
        })
        .await?;
        ensure!(witness.increment(&key, 1, HOUR).await? == 2);
        works_again_within(&bag, PROMPT).await?;
        ensure!(bag.get(&key).await?.is_some_and(|value| value == "2"), "the write was repeated");
    }
    Ok(())
}

pub(crate) async fn a_write_held_up_past_the_deadline_does_not_revive_the_entry(
    rig: Rig,
) -> Result<()> {
    let proxy = Proxy::start(rig.address()?).await?;
    let (bag, ttl) = (rig.open_through(proxy.address(), PROMPT).await?, Duration::from_secs(2));
    let version = bag.set("session", "old", ttl).await?;
    proxy.go_silent();
    let (outcome, ()) = tokio::join!(bag.cas("session", version, "new", HOUR), async {
        sleep(ttl + Duration::from_millis(50)).await;
        proxy.resume();
    });
    ensure!(outcome?.is_conflict() && bag.get("session").await?.is_none());
    Ok(())
}

pub(crate) async fn a_dead_node_is_named_at_once_and_the_handle_outlives_its_restart(
    rig: Rig,
) -> Result<()> {
    let config = rig.config()?.with_timeout(HOUR);
    let (bag, keys) = (open(config.clone()).await?, numbered(200));
    bag.require([Guarantee::Durable, Guarantee::NonEvicting, Guarantee::Shared])?;
    let lock = bag.try_lock("job", LockOptions::default()).await?.context("the lock is held")?;
    let token = lock.token();
    lock.release().await?;
    let versions = all(bag.set_many(keys.iter().zip(&keys), HOUR).await)?;

    rig.run("kill", 1).await?;
    let cause = "Connection refused";
    let while_down = timeout(PROMPT, async {
        // The first calls may still find the old connection.
        eventually(async || fails(bag.get("key").await, Unavailable, cause)).await?;
        fails(bag.set("key", "", HOUR).await, Unavailable, cause)?;
        fails(all(bag.delete_many(&keys).await), Unavailable, cause)?;
        fails(bag.keys().into_vec().await, Unavailable, cause)?;
        fails(bag.lock("job", LockOptions::default().with_wait(HOUR)).await, Unavailable, cause)?;
        fails(config.clone().open().await, Unavailable, cause)?;
        fails(config.open().await, Unavailable, &rig.address()?.to_string())
    })
    .await;
    rig.run("restart", 1).await?;
    while_down??;

    works_again_within(&bag, RECOVERY).await?;
    for (key, version) in keys.iter().zip(versions) {
        let entry = bag.entry(key).await?.context("an acknowledged write was lost")?;
        ensure!(entry.version() == version && entry.value() == key);
    }
    ensure!(bag.lock("job", LockOptions::default()).await?.token() > token);
    Ok(())
}
