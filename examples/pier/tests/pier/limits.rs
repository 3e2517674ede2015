//! Large answers, and plans and rows that are refused.

use kvbag::ErrorKind;
use pier::{Aggregate::*, *};

use crate::{HOUR, MINUTE, STRATEGIES, cluster::*};

#[tokio::test(start_paused = true)]
async fn one_hot_key_gives_more_rows_than_a_message_holds() {
    let cluster = Cluster::new(4, 3).await;
    let lefts = (0..70).map(|n| vec![format!("{n:300}").into(), 0.into(), n.into()]);
    let rights = (0..70).map(|n| vec![0.into(), n.to_string().into()]);
    let all = cluster.fill(&Vec::from_iter(lefts), &Vec::from_iter(rights)).await;
    for strategy in STRATEGIES {
        assert!(cluster.rows(&whole_join(strategy)).await == all, "{strategy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn more_groups_than_a_message_holds_all_arrive() {
    let cluster = Cluster::new(12, 1).await;
    let rights = (0..600).map(|n| vec![n.into(), format!("{:8000}", n % 300).into()]);
    cluster.fill(&[], &Vec::from_iter(rights)).await;
    let expected = sorted((0..300).map(|n| vec![format!("{n:8000}").into(), 2.into()]));
    for shape in [Shape::Flat, Shape::Hierarchical] {
        let plan = Plan::scan(Scan::new(&right())).group_by(["label"], [Count], shape);
        assert!(cluster.rows(&plan).await == expected, "{shape:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sum_overflows_only_if_its_total_does() {
    let cluster = Cluster::new(4, 3).await;
    let rows = [i64::MAX, i64::MAX, -i64::MAX].map(|n| vec![n.into(), "".into()]);
    let plan = Plan::scan(Scan::new(&right())).group_by([], [Sum("key")], Shape::Hierarchical);
    cluster.fill(&[], &rows).await;
    assert_eq!(cluster.rows(&plan).await, [[i64::MAX.into()]]);
    cluster.fill(&[], &rows).await;
    assert_eq!(cluster.nodes[0].run(&plan, MINUTE).await.unwrap_err().kind(), ErrorKind::Overflow);
}

#[tokio::test(start_paused = true)]
async fn a_bad_plan_is_refused_with_its_cause_before_anything_is_sent() {
    let cluster = Cluster::new(2, 3).await;
    let (lefts, rights) = (|| Scan::new(&left()), || Scan::new(&right()));
    let grouped = |by, it| whole_join(Strategy::FetchMatches).group_by([by], [it], Shape::Flat);
    let sent = cluster.nodes[0].provider().traffic();
    for (plan, cause) in [
        (Plan::scan(lefts().project(["nope"])), "no column \"nope\""),
        (Plan::scan(lefts().project(["tag", "tag"])), "projected twice"),
        (Plan::scan(lefts().filter("tag", Comparison::Less, 1)), "only with Text"),
        (Plan::scan(Scan::new(&Table::new("bare", []))), "1 to 64 columns"),
        (
            Plan::join((lefts(), "tag"), (rights(), "key"), Strategy::SymmetricHash),
            "different kinds",
        ),
        (Plan::join((rights(), "key"), (lefts(), "key"), Strategy::FetchMatches), "table's key"),
        (whole_join(Strategy::Bloom { bytes: 0 }), "Bloom filter"),
        (whole_join(Strategy::Bloom { bytes: u32::MAX }), "Bloom filter"),
        (grouped("key", Count), "two projected columns"),
        (grouped("left.key", Sum("label")), "no sum"),
    ] {
        let error = cluster.nodes[0].run(&plan, MINUTE).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.message().contains(cause),
            "{error}"
        );
    }
    cluster.nodes[0].run(&Plan::scan(lefts()), HOUR).await.unwrap_err();
    assert_eq!(cluster.nodes[0].provider().traffic(), sent);
}

#[tokio::test(start_paused = true)]
async fn one_bad_row_keeps_all_from_being_published() {
    let cluster = Cluster::new(2, 3).await;
    let long = vec![1.into(), "x".repeat(16 << 10).into()];
    for bad in [vec![], vec![1.into()], vec!["a".into(), "b".into()], long] {
        let refused =
            cluster.nodes[0].publish(&right(), &[vec![1.into(), "".into()], bad], HOUR).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(cluster.rows(&Plan::scan(Scan::new(&right()))).await, [[]; 0]);
}

#[test]
fn a_peers_text_cannot_steer_a_terminal() {
    assert_eq!(Value::from("\x1b[2J\n").to_string(), "\\u{1b}[2J\\n");
}
