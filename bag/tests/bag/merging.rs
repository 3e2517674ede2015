use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::{FutureExt, future::join_all};
use kvbag::{Change, ErrorKind, Ttl, testing::Fault, testing::Operation};
use tokio::time::{sleep, timeout};

use crate::{HOUR, SECOND, kind, root, with_faults};

#[tokio::test(start_paused = true)]
async fn merge_gives_the_answer_of_the_attempt_that_committed() {
    let (bag, mut attempts) = (root().await, 0);
    let merge = bag.merge("k", |_| {
        attempts += 1;
        if attempts < 3 {
            bag.set("k", "rival", HOUR).now_or_never().unwrap().unwrap();
        }
        (Change::write("mine", HOUR), attempts)
    });
    assert_eq!(merge.await.unwrap(), 3);
    assert_eq!(bag.get("k").await.unwrap().unwrap(), "mine");
}

#[tokio::test(start_paused = true)]
async fn a_merge_that_always_loses_reports_contention() {
    let bag = root().await;
    let merge = bag.merge("k", |_| {
        bag.set("k", "rival", HOUR).now_or_never().unwrap().unwrap();
        (Change::write("mine", HOUR), ())
    });
    assert_eq!(kind(merge.await), ErrorKind::Contention);
}

#[tokio::test]
async fn a_merge_whose_reply_was_lost_is_not_applied_again() {
    let (bag, faulty) = with_faults(&root().await);
    faulty.fail_when(|call| (call == Operation::Put).then_some(Fault::ApplyThenFail));
    let append = bag.merge("k", |entry| {
        (Change::write([entry.map_or(&[][..], |entry| entry.value()), b"x"].concat(), HOUR), ())
    });
    assert_eq!(kind(append.await), ErrorKind::Indeterminate);
    assert_eq!(bag.get("k").await.unwrap().unwrap(), "x");
}

#[tokio::test]
async fn the_callers_own_error_ends_a_merge_and_changes_nothing() {
    let bag = root().await;
    let version = bag.set("k", "v", HOUR).await.unwrap();
    let merge = bag.try_merge("k", |_| Err::<(Change, ()), _>(anyhow::anyhow!("overdrawn")));
    assert_eq!(merge.await.unwrap_err().to_string(), "overdrawn");
    assert_eq!(bag.entry("k").await.unwrap().unwrap().version(), version);
}

#[tokio::test(start_paused = true)]
async fn one_loader_runs_for_each_key() {
    let (bag, loads) = (root().await, AtomicUsize::new(0));
    let load = |key: &'static str| {
        bag.get_or_insert_with(key, HOUR, || async {
            sleep(SECOND).await;
            loads.fetch_add(1, SeqCst).to_string()
        })
    };
    let values = join_all(["a", "b", "a", "b", "a"].map(load)).await;
    let values: Vec<_> = values.into_iter().map(Result::unwrap).collect();
    assert_eq!(values, ["0", "1", "0", "1", "0"]);
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_fails_or_is_cancelled_lets_the_next_one_run() {
    let bag = root().await;
    let hung = timeout(SECOND, bag.get_or_insert_with("k", HOUR, std::future::pending::<String>));
    let failing = bag.try_get_or_insert_with("k", HOUR, || async {
        Err::<String, _>(anyhow::anyhow!("no database"))
    });
    let sound = bag.get_or_insert_with("k", Ttl::Forever, || async { "loaded" });
    let (hung, failing, sound) = tokio::join!(hung, failing, sound);
    assert!(hung.is_err() && failing.is_err());
    assert_eq!(sound.unwrap(), "loaded");
}

#[tokio::test]
async fn a_ttl_that_no_loaded_value_could_get_is_refused_before_the_load() {
    let (bag, loads) = (root().await, AtomicUsize::new(0));
    let load = || async { loads.fetch_add(1, SeqCst).to_string() };
    assert_eq!(kind(bag.get_or_insert_with("k", Ttl::Keep, load).await), ErrorKind::InvalidInput);
    assert_eq!(loads.into_inner(), 0);
}
