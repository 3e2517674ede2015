//! Every strategy and shape against a nested loop.

use std::collections::BTreeMap;

use pier::{Aggregate::*, Comparison, Plan, Row, Scan, Shape, Value};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::{STRATEGIES, cluster::*};

#[derive(Clone, Debug)]
struct Case {
    nodes: usize,
    replicas: usize,
    lefts: Vec<(&'static str, i64, i64)>,
    rights: Vec<(i64, &'static str)>,
    comparison: usize,
    bound: i64,
}

type Test = fn(&i64, &i64) -> bool;

const COMPARISONS: [(Comparison, Test); 6] = [
    (Comparison::Equal, i64::eq),
    (Comparison::NotEqual, i64::ne),
    (Comparison::Less, i64::lt),
    (Comparison::AtMost, i64::le),
    (Comparison::Greater, i64::gt),
    (Comparison::AtLeast, i64::ge),
];

/// Two in five keys are one and the same, whole rows repeat, and one table in five is empty.
fn cases() -> impl Strategy<Value = Case> {
    let key = || prop_oneof![4 => Just(0), 5 => -6..6i64, 1 => any::<i64>()];
    let text = || select(vec!["", "a", "b", "é\0", "left.key"]);
    let lefts = prop_oneof![1 => Just(vec![]), 4 => vec((text(), key(), -3..4i64), 1..40)];
    let rights = prop_oneof![1 => Just(vec![]), 4 => vec((key(), text()), 1..20)];
    (1..12usize, 1..4usize, lefts, rights, 0..6usize, -2..3i64).prop_map(
        |(nodes, replicas, lefts, rights, comparison, bound)| Case {
            nodes,
            replicas,
            lefts,
            rights,
            comparison,
            bound,
        },
    )
}

/// Groups rows by their last column, and aggregates their first, and the least of their second.
fn local_groups(rows: &[Row]) -> Vec<Row> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| groups.entry(row.last().unwrap()).or_default().push(row));
    let summary = groups.into_iter().map(|(key, rows)| {
        let number = |row: &&Row| if let Value::Int(it) = row[0] { it } else { unreachable!() };
        let (count, sum) = (rows.len() as i64, rows.iter().map(number).sum::<i64>());
        let least = rows.iter().map(|row| row[1].clone()).min().unwrap();
        let greatest = rows.iter().map(number).max().unwrap();
        let average = Value::Real((sum as f64 / count as f64).into());
        vec![key.clone(), count.into(), sum.into(), least, greatest.into(), average]
    });
    summary.collect()
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn compare(case: Case) {
    let cluster = Cluster::new(case.nodes, case.replicas).await;
    let lefts = case.lefts.iter().map(|&(a, b, c)| vec![a.into(), b.into(), c.into()]);
    let rights = case.rights.iter().map(|&(a, b)| vec![a.into(), b.into()]);
    cluster.fill(&Vec::from_iter(lefts), &Vec::from_iter(rights)).await;

    let (comparison, test) = COMPARISONS[case.comparison];
    let (mut scanned, mut joined) = (Vec::<Row>::new(), Vec::<Row>::new());
    for &(tag, key, amount) in case.lefts.iter().filter(|it| test(&it.2, &case.bound)) {
        scanned.push(vec![amount.into(), tag.into()]);
        for &(_, label) in case.rights.iter().filter(|it| it.0 == key && it.1 != "b") {
            joined.push(vec![amount.into(), tag.into(), label.into()]);
        }
    }

    let lefts = Scan::new(&left()).filter("amount", comparison, case.bound);
    let lefts = lefts.project(["amount", "tag"]);
    let rights = Scan::new(&right()).filter("label", Comparison::NotEqual, "b").project(["label"]);
    let join = |strategy| Plan::join((lefts.clone(), "key"), (rights.clone(), "key"), strategy);
    let joins = STRATEGIES.map(|strategy| (join(strategy), &joined, "right.label"));
    for (plan, rows, by) in joins.into_iter().chain([(Plan::scan(lefts.clone()), &scanned, "tag")])
    {
        assert_eq!(cluster.rows(&plan).await, sorted(rows.clone()), "{plan:?}");
        for shape in [Shape::Flat, Shape::Hierarchical] {
            let aggregates = [Count, Sum("amount"), Min("tag"), Max("amount"), Average("amount")];
            let plan = plan.clone().group_by([by], aggregates, shape);
            assert_eq!(cluster.rows(&plan).await, local_groups(rows), "{plan:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn every_plan_gives_the_rows_of_a_local_join(case in cases()) {
        compare(case);
    }
}
