//! When a dispenser looks up.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use futures::future::try_join_all;
use kvbag::ErrorKind;
use kvbag_discovery::{DispenserConfig, Lookup, LookupError, LookupRequest, NodeId, NodeRecord};
use tokio::time::{Instant, sleep, timeout};

use crate::{nodes::*, *};

/// Answers its nth lookup with the nodes that a script names, or fails it if that names none.
pub(crate) struct Source {
    latency: Duration,
    script: Box<dyn Fn(u32) -> Range<u32> + Send + Sync>,
    started: Mutex<Vec<(Instant, NodeId)>>,
}

impl Source {
    fn new(
        latency: Duration,
        script: impl Fn(u32) -> Range<u32> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { latency, script: Box::new(script), started: Mutex::default() })
    }

    pub(crate) fn endless() -> Arc<Self> {
        Self::new(SECOND, |nth| 1 + nth * 16..17 + nth * 16)
    }

    pub(crate) fn repeating(numbers: Range<u32>) -> Arc<Self> {
        Self::new(Duration::ZERO, move |_| numbers.clone())
    }

    /// The seconds from the start of each lookup to that of the next.
    fn gaps(&self) -> Vec<u64> {
        self.started.lock().unwrap().windows(2).map(|it| (it[1].0 - it[0].0).as_secs()).collect()
    }
}

impl Lookup for Source {
    async fn lookup(&self, request: LookupRequest) -> Result<Vec<NodeRecord>, LookupError> {
        let numbers = {
            let mut started = self.started.lock().unwrap();
            started.push((Instant::now(), request.target()));
            (self.script)(started.len() as u32 - 1)
        };
        sleep(self.latency).await;
        if numbers.is_empty() { Err("no route".into()) } else { Ok(numbers.map(node).collect()) }
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_starts_no_lookup_but_the_refresh() -> Result<()> {
    let source = Source::endless();
    let dispenser = DispenserConfig::new().start(&open(config()).await, source.clone())?;
    sleep(40 * MINUTE).await;
    assert_eq!((source.gaps(), dispenser.buffered()), (vec![1, 1, 901, 901], 45));
    let targets: BTreeSet<_> = source.started.lock().unwrap().iter().map(|it| it.1).collect();
    assert_eq!(targets.len(), 5);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn ten_requests_at_once_share_one_lookup() -> Result<()> {
    let (source, start) = (Source::endless(), Instant::now());
    let dispenser = DispenserConfig::new().start(&open(config()).await, source.clone())?;
    let candidates = try_join_all((0..10).map(|_| dispenser.next())).await?;
    let offered: BTreeSet<_> = candidates.iter().map(|it| number(it.record().id())).collect();
    assert!(offered.len() == 10 && offered.iter().all(|&number| number <= 16));
    assert_eq!(start.elapsed(), SECOND);
    sleep(MINUTE).await;
    assert_eq!(source.gaps(), [1, 1, 1], "the rest, one by one, only fill the buffer");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lookup_starts_once_its_results_would_fit() -> Result<()> {
    let dispenser = DispenserConfig::new().start(&open(config()).await, Source::endless())?;
    for taken in 0..=16 {
        sleep(10 * SECOND).await;
        assert_eq!(dispenser.lookups(), if taken < 16 { 3 } else { 4 }, "after {taken}");
        drop(dispenser.next().await?.connected());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lookups_that_find_nothing_new_back_off_and_further_when_nobody_waits() -> Result<()> {
    let source = Source::repeating(1..4);
    let _dispenser = DispenserConfig::new().start(&open(config()).await, source.clone())?;
    sleep(HOUR).await;
    assert_eq!(source.gaps(), [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn failing_lookups_back_off_and_a_find_ends_that() -> Result<()> {
    let source = Source::new(Duration::ZERO, |nth| if nth == 8 { 1..2 } else { 0..0 });
    let dispenser = DispenserConfig::new().start(&open(config()).await, source.clone())?;
    assert_eq!(dispenser.next().await?.record(), &node(1));
    sleep(2 * SECOND).await;
    assert_eq!(source.gaps(), [1, 2, 4, 8, 16, 32, 60, 60, 0, 1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lookup_that_hangs_is_given_up() -> Result<()> {
    let source = Source::new(DAY, |_| 1..2);
    let dispenser = DispenserConfig::new().start(&open(config()).await, source.clone())?;
    assert!(timeout(100 * SECOND, dispenser.next()).await.is_err());
    assert_eq!(source.gaps(), [31, 32, 34]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lookups_back_off_while_no_candidate_connects() -> Result<()> {
    let (source, start) = (Source::endless(), Instant::now());
    let impatient = DispenserConfig::new().with_max_fruitless_candidates(32);
    let cache = open(config().with_dial_backoff(DAY, DAY)).await;
    let dispenser = impatient.start(&cache, source.clone())?;
    while start.elapsed() < 5 * MINUTE {
        dispenser.next().await?.failed();
    }
    assert_eq!(source.gaps(), [1, 1, 2, 3, 5, 9, 17, 33, 61, 61, 61, 61]);

    let _connection = dispenser.next().await?.connected();
    sleep(5 * SECOND).await;
    assert_eq!(dispenser.buffered(), 45);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_source_cannot_give_more_than_it_was_asked_for() -> Result<()> {
    let cache = open(config()).await;
    let _dispenser = DispenserConfig::new().start(&cache, Source::repeating(1..1000))?;
    sleep(MINUTE).await;
    assert_eq!(cache.stats().peers(), 16);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lookups_stop_with_the_dispenser_or_the_cache() -> Result<()> {
    let (cache, sources) = (open(config()).await, [Source::endless(), Source::endless()]);
    drop(DispenserConfig::new().start(&cache, sources[0].clone())?);
    let _kept = DispenserConfig::new().start(&cache, sources[1].clone())?;
    sleep(MINUTE).await;
    assert_eq!(sources.each_ref().map(Arc::strong_count), [1, 2]);
    cache.close().await?;
    sleep(SECOND).await;
    assert_eq!(Arc::strong_count(&sources[1]), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_bad_configuration_is_refused() {
    let (cache, good) = (open(config()).await, DispenserConfig::new);
    for bad in [
        good().with_buffer(0),
        good().with_refresh(Duration::MAX),
        good().with_lookup_timeout(Duration::ZERO),
        good().with_lookup_backoff(MINUTE, SECOND),
    ] {
        assert_eq!(bad.start_without_lookups(&cache).unwrap_err().kind(), ErrorKind::InvalidConfig);
    }
}
