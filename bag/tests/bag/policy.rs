use std::time::Duration;

use kvbag::{Bag, ErrorKind::InvalidInput, Policy, Ttl};

use crate::{HOUR, SECOND, kind, root};

async fn life<S>(bag: &Bag<S>, ttl: Ttl) -> Option<Duration> {
    bag.delete("k").await.unwrap();
    bag.set("k", "v", ttl).await.unwrap();
    let end = bag.entry("k").await.unwrap().unwrap().expires_at();
    end.map(|end| end.duration_since(bag.now()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_default_ttl_is_the_default_else_the_maximum_else_forever() {
    let plain = root().await;
    let capped = plain.with_policy(Policy::new().with_max_ttl(HOUR)).unwrap();
    let brief = capped.with_policy(Policy::new().with_default_ttl(SECOND)).unwrap();

    assert_eq!(life(&plain, Ttl::Default).await, None);
    assert_eq!(life(&capped, Ttl::Default).await, Some(HOUR));
    assert_eq!(life(&brief, Ttl::Default).await, Some(SECOND));
    assert_eq!(life(&brief, Ttl::Keep).await, Some(SECOND));
}

#[tokio::test(start_paused = true)]
async fn no_write_passes_the_maximum() {
    let root = root().await.with_policy(Policy::new().with_max_ttl(HOUR)).unwrap();
    let group = root.namespace("a").unwrap().group("g").unwrap();
    assert_eq!(life(&group, HOUR.into()).await, Some(HOUR));

    for ttl in [Ttl::Forever, (HOUR + SECOND).into(), (root.now() + HOUR * 2).into()] {
        assert_eq!(kind(group.set("k", "v", ttl).await), InvalidInput);
        assert_eq!(kind(group.touch("k", ttl).await), InvalidInput);
        assert_eq!(kind(group.increment("n", 1, ttl).await), InvalidInput);
        assert_eq!(kind(group.set_many([("k", "v")], ttl).await.remove(0)), InvalidInput);
        assert_eq!(kind(group.touch_many(["k"], ttl).await.remove(0)), InvalidInput);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_only_be_tightened() {
    let policy = Policy::new().with_default_ttl(HOUR).with_max_ttl(HOUR);
    let bag = root().await.with_policy(policy).unwrap();

    assert_eq!(kind(bag.with_policy(Policy::new().with_max_ttl(HOUR * 2))), InvalidInput);
    assert_eq!(kind(bag.with_policy(Policy::new().with_default_ttl(HOUR * 2))), InvalidInput);
    assert_eq!(bag.with_policy(Policy::new()).unwrap().policy(), policy);
    let tighter = bag.with_policy(Policy::new().with_max_ttl(SECOND)).unwrap();
    assert_eq!(life(&tighter, Ttl::Default).await, Some(SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_maximum_ttl_refuses_a_fenced_cell_which_would_keep_its_value_for_ever() {
    let bag = root().await.with_policy(Policy::new().with_max_ttl(HOUR)).unwrap();
    assert_eq!(kind(bag.fenced_cell("c").unwrap().set(1.into(), "v").await), InvalidInput);
}
