use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use kvbag::{Bag, Error, ErrorKind, LockOptions, Version};
use tokio::time::{Instant, sleep, timeout};

const TTL: Duration = Duration::from_secs(600);

/// Waits until one pass of every kind of operation succeeds on `bag`, and returns how long that
/// took. Call it once the server is back. Until then, only an outage is an acceptable error.
pub async fn works_again_within(bag: &Bag, limit: Duration) -> anyhow::Result<Duration> {
    let began = Instant::now();
    let mut last = anyhow!("the first attempt hung");
    while let Ok(outcome) = timeout(limit.saturating_sub(began.elapsed()), exercise(bag)).await {
        match outcome {
            Ok(()) => return Ok(began.elapsed()),
            Err(error) if is_outage(&error) => last = error,
            Err(error) => return Err(error),
        }
        sleep(Duration::from_millis(50)).await;
        if began.elapsed() >= limit {
            break;
        }
    }
    bail!("the handle did not work again within {limit:?}: {last}")
}

fn is_outage(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(Error::kind);
    matches!(kind, Some(ErrorKind::Unavailable | ErrorKind::Indeterminate))
}

async fn exercise(bag: &Bag) -> anyhow::Result<()> {
    // Fresh names, as a write of an earlier attempt may yet apply.
    let name = Version::generate().to_string();
    let version = bag.set(&name, "1", TTL).await?;
    ensure!(bag.cas(&name, version, "2", TTL).await?.is_applied(), "a fresh version conflicted");
    ensure!(bag.increment(&name, 1, TTL).await? == 3, "an increment miscounted");
    ensure!(bag.take(&name).await?.is_some_and(|value| value == "3"), "a write was lost");

    // Enough keys to reach every node of a cluster.
    let keys: Vec<_> = (0..32).map(|n| format!("{name}-{n}")).collect();
    for written in bag.set_many(keys.iter().map(|key| (key, key)), TTL).await {
        written?;
    }
    for touched in bag.touch_many(&keys, TTL).await {
        ensure!(touched?.is_some(), "a batch lost a write");
    }
    for (key, read) in keys.iter().zip(bag.get_many(&keys).await) {
        ensure!(read?.is_some_and(|value| value == *key), "a batch read a wrong value");
    }

    let group = bag.group(&name)?;
    group.set("member", "", TTL).await?;
    ensure!(group.keys().into_vec().await? == ["member"], "a group lost its member");
    ensure!(bag.lock(&name, LockOptions::default()).await?.release().await?, "a lock was lost");
    Ok(())
}
