use kvbag::{
    AddOrGet,
    ErrorKind::{Full, Indeterminate, Unavailable},
    testing::{Fault, Operation},
};
use tokio::time::timeout;

use crate::{HOUR, kind, root, with_faults};

#[tokio::test(start_paused = true)]
async fn each_fault_applies_the_write_or_not_as_its_name_says() {
    let (bag, faulty) = with_faults(&root().await);
    for (fault, error, total) in [
        (Fault::FailBefore(Full), Some(Full), 0),
        (Fault::ApplyThenFail, Some(Indeterminate), 1),
        (Fault::Hang, None, 1),
        (Fault::ApplyThenHang, None, 2),
    ] {
        faulty.fail_next(fault);
        assert_eq!(timeout(HOUR, bag.increment("k", 1, HOUR * 9)).await.ok().map(kind), error);
        assert_eq!(bag.increment("k", 0, HOUR * 9).await.unwrap(), total, "{fault:?}");
    }
}

#[tokio::test]
async fn a_lost_read_is_safe_to_retry_and_a_failed_batch_fails_each_key() {
    let (bag, faulty) = with_faults(&root().await);
    faulty.fail_all(Fault::ApplyThenFail);
    let kinds: Vec<_> = bag.get_many(["a", "b"]).await.into_iter().map(kind).collect();
    assert_eq!(kinds, [Unavailable; 2]);
}

#[tokio::test]
async fn a_scan_that_is_cut_short_is_an_error() {
    let (bag, faulty) = with_faults(&root().await);
    assert!(
        bag.set_many((0..1000).map(|key| (key.to_string(), "v")), HOUR)
            .await
            .iter()
            .all(Result::is_ok)
    );
    let mut pages = 0;
    faulty.fail_when(move |call| {
        pages += usize::from(call == Operation::Scan);
        (pages > 1).then_some(Fault::UNAVAILABLE)
    });
    assert_eq!(kind(bag.keys().into_vec().await), Unavailable);
}

#[tokio::test]
async fn a_unique_value_tells_whether_an_indeterminate_add_won() {
    let (bag, faulty) = with_faults(&root().await);
    faulty.fail_next(Fault::ApplyThenFail);
    assert_eq!(kind(bag.add("order", "attempt 1", HOUR).await), Indeterminate);

    let again = bag.add_or_get("order", "attempt 1", HOUR).await.unwrap();
    assert!(matches!(again, AddOrGet::Existing(entry) if entry.value() == "attempt 1"));
}
