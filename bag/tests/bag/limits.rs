use std::time::Duration;

use kvbag::{
    Bag, Change,
    ErrorKind::{InvalidConfig, InvalidInput},
    LockOptions, Ttl,
    limits::{DEFAULT_MAX_VALUE_LEN, MAX_NAME_LEN, MAX_NAMESPACE_LEN, MAX_TTL},
    testing::Fault,
};

use crate::{HOUR, SECOND, kind, root, with_faults};

/// Every call to the store fails, so `InvalidInput` shows that none was made.
async fn cut_off() -> Bag {
    let (bag, faulty) = with_faults(&root().await);
    faulty.fail_all(Fault::UNAVAILABLE);
    bag
}

#[tokio::test]
async fn an_empty_or_long_name_is_refused_at_once() {
    let bag = cut_off().await;
    for name in [String::new(), "n".repeat(MAX_NAME_LEN + 1)] {
        assert_eq!(kind(bag.get(&name).await), InvalidInput);
        assert_eq!(kind(bag.set(&name, "v", HOUR).await), InvalidInput);
        assert_eq!(kind(bag.group(&name)), InvalidInput);
        assert_eq!(kind(bag.group("g").unwrap().delete(&name).await), InvalidInput);
        assert_eq!(kind(bag.lock(&name, LockOptions::default()).await), InvalidInput);
        assert_eq!(kind(bag.fenced_cell(&name)), InvalidInput);
    }
    assert_eq!(kind(bag.namespace("")), InvalidInput);
    assert_eq!(kind(bag.namespace(&"é".repeat(MAX_NAMESPACE_LEN / 2 + 1))), InvalidInput);
}

#[tokio::test]
async fn a_ttl_outside_the_limits_is_refused_at_once() {
    let bag = cut_off().await;
    for ttl in [Duration::ZERO, MAX_TTL + SECOND, Duration::MAX] {
        assert_eq!(kind(bag.set("k", "v", ttl).await), InvalidInput);
        assert_eq!(kind(bag.touch("k", ttl).await), InvalidInput);
        assert_eq!(kind(bag.increment("k", 1, ttl).await), InvalidInput);
        assert_eq!(kind(bag.lock("k", LockOptions::default().with_ttl(ttl)).await), InvalidInput);
    }
    assert_eq!(kind(bag.set("k", "v", bag.now() + MAX_TTL + HOUR).await), InvalidInput);
    assert_eq!(kind(bag.add("k", "v", bag.now() - SECOND).await), InvalidInput);
}

#[tokio::test]
async fn every_way_to_write_keeps_to_the_cap_on_values() {
    let bag = Bag::builder(root().await.store().unwrap()).with_max_value_len(3).build().unwrap();
    bag.set("k", "123", HOUR).await.unwrap();

    assert_eq!(kind(bag.set("k", "1234", HOUR).await), InvalidInput);
    assert_eq!(kind(bag.set_many([("k", "1234")], HOUR).await.remove(0)), InvalidInput);
    let grow = bag.merge("k", |_| (Change::write("1234", Ttl::Keep), ())).await;
    assert_eq!(kind(grow), InvalidInput);
    assert_eq!(kind(bag.get_or_insert_with("new", HOUR, || async { "1234" }).await), InvalidInput);
    assert_eq!(kind(bag.fenced_cell("c").unwrap().set(1.into(), "1234").await), InvalidInput);
    assert_eq!(bag.get("k").await.unwrap().unwrap(), "123");
}

#[tokio::test]
async fn the_cap_on_values_can_be_raised_as_far_as_the_backends() {
    let (root, large) = (root().await, vec![0; DEFAULT_MAX_VALUE_LEN + 1]);
    assert_eq!(kind(root.set("k", &large, HOUR).await), InvalidInput);

    let capped_at = |len| Bag::builder(root.store().unwrap()).with_max_value_len(len).build();
    capped_at(large.len()).unwrap().set("k", &large, HOUR).await.unwrap();
    assert_eq!(kind(capped_at(usize::MAX)), InvalidConfig);
}

#[tokio::test]
async fn a_namespace_cannot_be_left() {
    let bag = root().await.namespace("tenant").unwrap();
    assert_eq!(kind(bag.namespace("other")), InvalidInput);
    assert_eq!(kind(bag.store()), InvalidInput);
    assert_eq!(kind(bag.namespaces().into_vec().await), InvalidInput);
}
