//! Leader election with a lock, and a fenced cell that keeps a stalled leader from doing harm.
//!
//! ```text
//! cargo run --example leader [URL]
//! ```

use std::{env, time::Duration};

use anyhow::ensure;
use kvbag::LockOptions;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = env::args().nth(1).unwrap_or_else(|| "memory://".into());
    let bag = kvbag::open(&url).await?.namespace("kvbag-leader")?;
    let schedule = bag.fenced_cell("schedule")?;
    let options = LockOptions::default().with_ttl(Duration::from_millis(500));

    // Without renewal the first node is like a process that has been paused.
    let first = bag.lock("leader", options.with_auto_renew(false)).await?;
    println!("node 1 leads with token {}", first.token());
    ensure!(schedule.set(first.token(), "plan of node 1").await?.is_applied());

    println!("node 1 stalls, and node 2 waits for its lease to run out");
    let second = bag.lock("leader", options).await?;
    let inherited = schedule.fence(second.token()).await?.applied().flatten();
    println!("node 2 leads with token {} and finds {inherited:?}", second.token());
    ensure!(schedule.set(second.token(), "plan of node 2").await?.is_applied());

    let late = schedule.set(first.token(), "late plan of node 1").await?;
    println!("node 1 wakes and writes: {late:?}");
    ensure!(late.is_conflict(), "the cell took a write from a deposed leader");
    println!("the schedule is {:?}", schedule.get().await?);

    second.release().await?;
    Ok(bag.close().await?)
}
