//! Two data centres of real Cassandra: nodes 1 to 3 in `dc1`, and node 4 in `dc2`.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kvbag::{
    Bag, ErrorKind, FencingToken, LockOptions, Ttl,
    datacenters::{Affinity, Datacenter, Route, Timing},
};
use kvbag_testbed::Servers;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

struct Sites {
    servers: Servers,
    urls: [String; 2],
    /// The application's handles in `dc1` and `dc2`, which live through everything.
    bags: [Bag; 2],
}

/// One test, as the cluster takes a minute to start and most of the machine.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: four Cassandra nodes"]
async fn two_data_centres_keep_their_promises() -> Result<()> {
    let sites = Sites::start().await?;
    sites.a_client_reads_its_own_writes().await.context("reading own writes")?;
    sites.a_delete_everywhere_is_gone_in_both().await.context("deleting everywhere")?;
    sites.the_primary_goes_on_without_the_secondary().await.context("with dc2 down")?;
    sites.a_planned_switch_loses_nothing().await.context("switching under load")?;
    sites.the_secondary_goes_on_without_the_primary().await.context("with dc2, the primary, down")
}

impl Sites {
    async fn start() -> Result<Self> {
        let servers = Servers::start("cassandra-datacenters").await?;
        // Hints would heal a restarted node before a test could see it stale.
        for node in ["1", "2", "3", "4"] {
            servers.run("tool", &[node, "disablehandoff"]).await?;
        }
        let exports = servers.run("start", &[]).await?;
        let urls = exports.lines().filter_map(|line| line.split('\'').nth(1).map(str::to_owned));
        let urls: [_; 2] = urls.collect::<Vec<_>>().try_into().ok().context("two URLs")?;
        Datacenter::open(&urls[0]).await?.designate(Timing::default()).await?;
        let open = async |url| Bag::new(Datacenter::open(url).await?).namespace("stash");
        let bags = [open(&urls[0]).await?, open(&urls[1]).await?];
        Ok(Self { servers, urls, bags })
    }

    async fn a_client_reads_its_own_writes(&self) -> Result<()> {
        let ([primary, nearest], affinity) = (&self.bags, Affinity::default());
        let refusal = nearest.set("page", "v", Ttl::Forever).await.err().context("dc2 wrote")?;
        ensure!(refusal.kind() == ErrorKind::ReadOnly && refusal.message().contains("\"dc1\""));
        let serving = |method, cookie: Option<&str>| match affinity.route(
            method,
            cookie,
            SystemTime::now(),
        ) {
            Route::Primary => primary,
            Route::Nearest => nearest,
        };
        for edit in (0..100).map(|edit| edit.to_string()) {
            serving("POST", None).set("page", &edit, Ttl::Forever).await?;
            let set_cookie = affinity.cookie_after("POST", SystemTime::now()).context("cookie")?;
            let read = serving("GET", set_cookie.split(';').next()).get_stale_ok("page").await?;
            ensure!(read.is_some_and(|page| page == edit));
        }
        eventually(async || Ok(serving("GET", None).get("page").await? == Some("99".into()))).await
    }

    async fn a_delete_everywhere_is_gone_in_both(&self) -> Result<()> {
        for key in (0..30).map(|number| format!("session-{number}")) {
            self.replicate(&key).await?;
            ensure!(self.bags[0].delete_everywhere(&key).await?);
            self.expect_gone(&key).await?;
        }
        Ok(())
    }

    async fn the_primary_goes_on_without_the_secondary(&self) -> Result<()> {
        let [primary, secondary] = &self.bags;
        self.replicate("logged-out").await?;
        self.servers.run("kill", &["4"]).await?;
        for number in 1..=200 {
            ensure!(primary.increment("missed-by-dc2", 1, Ttl::Forever).await? == number);
        }
        let error = primary.delete_everywhere("logged-out").await.err().context("it succeeded")?;
        ensure!(error.kind() == ErrorKind::Indeterminate, "{error}");

        self.servers.run("restart", &["4"]).await?;
        eventually(async || Ok(secondary.get_stale_ok("logged-out").await?.is_some())).await?;
        eventually(async || Ok(!primary.delete_everywhere("logged-out").await?)).await?;
        self.expect_gone("logged-out").await?;
        ensure!(secondary.get("missed-by-dc2").await?.is_none(), "dc2 caught up by itself");
        Ok(())
    }

    async fn a_planned_switch_loses_nothing(&self) -> Result<()> {
        let (old, new) =
            (Datacenter::open(&self.urls[0]).await?, Datacenter::open(&self.urls[1]).await?);
        let is_over = AtomicBool::new(false);
        let switch = async {
            sleep(SECOND * 3).await;
            let repair = || async { self.repair().await };
            let report = old.switch_over(&new, repair).await;
            sleep(SECOND * 5).await;
            is_over.store(true, Ordering::Relaxed);
            report
        };
        let load = try_join_all((0..4).map(|client| self.keep_writing(client, &is_over)));
        let (report, logs) = tokio::join!(switch, load);
        let (report, logs) = (report?, logs?);
        println!("writes paused for {:.1?}", report.write_pause());

        let (mut counts, mut unclear) = (BTreeSet::new(), 0);
        for log in logs {
            ensure!(log.sites == BTreeSet::from([0, 1]), "a client wrote in {:?}", log.sites);
            ensure!(log.counts.is_sorted() && log.tokens.is_sorted_by(|a, b| a < b));
            ensure!(log.counts.iter().all(|&count| counts.insert(count)), "a count came twice");
            for found in self.bags[1].get_many(&log.keys).await {
                ensure!(found?.is_some(), "an acknowledged write was lost");
            }
            unclear += log.unclear;
        }
        let (last, acknowledged) =
            (self.bags[1].increment("n", 0, Ttl::Forever).await?, counts.len());
        ensure!((acknowledged..=acknowledged + unclear).contains(&last.try_into()?));
        ensure!(self.bags[1].increment("missed-by-dc2", 0, Ttl::Forever).await? == 200);
        ensure!(!self.bags[0].capabilities().is_writable());
        Ok(())
    }

    async fn the_secondary_goes_on_without_the_primary(&self) -> Result<()> {
        let [secondary, primary] = &self.bags;
        primary.set("motd", "from dc2", Ttl::Forever).await?;
        eventually(async || Ok(secondary.get("motd").await?.is_some())).await?;
        self.servers.run("kill", &["4"]).await?;
        for _ in 0..10 {
            ensure!(secondary.get("motd").await? == Some("from dc2".into()));
            ensure!(secondary.get_stale_ok("motd").await? == Some("from dc2".into()));
            sleep(SECOND / 2).await;
        }
        Datacenter::open(&self.urls[0]).await?.take_over().await?;
        eventually(async || Ok(secondary.delete("motd").await?)).await
    }

    /// Tries both data centres all the time, so that it finds any moment when both take writes.
    async fn keep_writing(&self, client: usize, is_over: &AtomicBool) -> Result<Log> {
        let mut log = Log::default();
        for (turn, site) in [0, 1].into_iter().cycle().enumerate() {
            if is_over.load(Ordering::Relaxed) {
                break;
            }
            let (bag, key) = (&self.bags[site], format!("{client}-{turn}"));
            match bag.increment("n", 1, Ttl::Forever).await {
                Ok(count) => log.counts.push(count),
                Err(error) => log.unclear += usize::from(error.kind() == ErrorKind::Indeterminate),
            }
            if bag.set(&key, "v", Ttl::Forever).await.is_ok() {
                log.keys.push(key);
                log.sites.insert(site);
            }
            let options = LockOptions::default().with_ttl(SECOND * 2);
            if let Ok(Some(lock)) = bag.try_lock(client.to_string(), options).await {
                log.tokens.push(lock.token());
                drop(lock.release().await);
            }
            sleep(SECOND / 50).await;
        }
        Ok(log)
    }

    async fn repair(&self) -> Result<()> {
        self.servers.run("tool", &["1", "repair", "--full", "kvbag"]).await.map(drop)
    }

    async fn replicate(&self, key: &str) -> Result<()> {
        self.bags[0].set(key, "v", Ttl::Forever).await?;
        eventually(async || Ok(self.bags[1].get_stale_ok(key).await?.is_some())).await
    }

    async fn expect_gone(&self, key: &str) -> Result<()> {
        for bag in self.bags.iter().rev() {
            ensure!(bag.get_stale_ok(key).await?.is_none() && bag.get(key).await?.is_none());
        }
        Ok(())
    }
}

/// What one client was told.
#[derive(Default)]
struct Log {
    counts: Vec<i64>,
    unclear: usize,
    keys: Vec<String>,
    tokens: Vec<FencingToken>,
    sites: BTreeSet<usize>,
}

async fn eventually(holds: impl AsyncFn() -> kvbag::Result<bool>) -> Result<()> {
    let end = Instant::now() + SECOND * 60;
    loop {
        match holds().await {
            Ok(true) => return Ok(()),
            last => ensure!(Instant::now() < end, "after a minute it was still {last:?}"),
        }
        sleep(SECOND / 50).await;
    }
}
