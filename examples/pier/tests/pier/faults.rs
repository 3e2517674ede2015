//! Queries while nodes fail, come and go.

use futures::future::{join, join_all};
use kvbag::{
    ErrorKind,
    dht::{ItemName, routing::Link},
    testing::{Fault, Operation},
};
use pier::*;

use crate::{HOUR, MINUTE, STRATEGIES, cluster::*};

fn is_part_of(answer: &Answer, all: &[Row]) -> bool {
    answer.rows().is_sorted_by(|a, b| a < b) && answer.rows().iter().all(|row| all.contains(row))
}

#[tokio::test(start_paused = true)]
async fn a_node_that_does_not_answer_is_named_in_time_and_no_row_is_wrong_or_repeated() {
    let cluster = Cluster::new(8, 3).await;
    let all = cluster.fill_distinct().await;
    for (n, link) in [(3, Link::Down), (5, Link::Silent), (7, Link::Silent)] {
        let failed = cluster.nodes[n].provider().id();
        cluster.network.set_link(failed, link);
        for strategy in STRATEGIES {
            let start = tokio::time::Instant::now();
            let answer = cluster.run(&whole_join(strategy)).await;
            assert!(start.elapsed() <= MINUTE, "on the paused clock");
            assert!(!answer.is_complete() && answer.absent().iter().any(|it| it.node() == failed));
            assert!(!answer.rows().is_empty() && is_part_of(&answer, &all), "{strategy:?}");
        }
        cluster.network.set_link(failed, Link::Up);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_store_fails_is_named_with_the_cause() {
    let cluster = Cluster::new(4, 3).await;
    let all = cluster.fill_distinct().await;
    cluster.stores[2].1.fail_when(|it| (it == Operation::Scan).then_some(Fault::UNAVAILABLE));
    for strategy in STRATEGIES {
        let answer = cluster.run(&whole_join(strategy)).await;
        let [absence] = answer.absent() else { panic!("{:?}", answer.absent()) };
        assert_eq!(absence.node(), cluster.nodes[2].provider().id());
        assert_eq!(absence.cause().kind(), ErrorKind::Unavailable);
        assert!(is_part_of(&answer, &all));
    }
}

#[tokio::test(start_paused = true)]
async fn rows_that_went_to_a_stand_in_are_not_missed_in_silence() {
    let cluster = Cluster::new(4, 1).await;
    let all = cluster.fill_distinct().await;
    cluster.stores[2].1.fail_when(|it| (it == Operation::Put).then_some(Fault::UNAVAILABLE));
    let answer = cluster.run(&whole_join(Strategy::SymmetricHash)).await;
    assert!(answer.absent().is_empty() && answer.stranded() > 0 && !answer.is_complete());
    assert!(is_part_of(&answer, &all));
}

#[tokio::test(start_paused = true)]
async fn replicas_answer_for_two_nodes_that_are_gone() {
    let cluster = Cluster::new(16, 3).await;
    let all = cluster.fill_distinct().await;
    for node in &cluster.nodes[14..] {
        node.provider().close().await.unwrap();
    }
    for strategy in STRATEGIES {
        assert_eq!(cluster.rows(&whole_join(strategy)).await, all);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_during_a_join_is_right_or_says_that_it_is_incomplete() {
    for replicas in [1, 3] {
        let mut cluster = Cluster::new(3, replicas).await;
        let (all, asker) = (cluster.fill_distinct().await, cluster.nodes[0].clone());
        for (delay, strategy) in (0..6).flat_map(|delay| STRATEGIES.map(|it| (delay * 3, it))) {
            let newcomer = async {
                for _ in 0..delay {
                    tokio::task::yield_now().await;
                }
                cluster.add().await;
            };
            let answer = join(asker.run(&whole_join(strategy), MINUTE), newcomer).await.0.unwrap();
            assert!(is_part_of(&answer, &all) && (answer.rows() == all || !answer.is_complete()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn queries_from_every_node_at_once_keep_apart() {
    let cluster = Cluster::new(8, 3).await;
    let (all, plans) = (cluster.fill_distinct().await, STRATEGIES.map(whole_join));
    let queries = cluster.nodes.iter().zip(plans.iter().cycle()).map(|(at, it)| at.run(it, MINUTE));
    for answer in join_all(queries).await.into_iter().map(Result::unwrap) {
        assert_eq!((answer.rows(), answer.nodes(), answer.is_complete()), (&all[..], 8, true));
    }
}

#[tokio::test(start_paused = true)]
async fn temporary_namespaces_expire_by_themselves_and_so_do_rows() {
    let cluster = Cluster::new(5, 3).await;
    let items = || cluster.stores.iter().map(|(it, _)| it.stats().items()).sum::<usize>();
    let (all, plan) = (cluster.fill_distinct().await, whole_join(Strategy::SymmetricHash));
    assert_eq!((items(), cluster.rows(&plan).await, items()), (360, all, 720));
    cluster.clock.advance(MINUTE + MINUTE / 60);
    assert_eq!(items(), 360);
    cluster.clock.advance(HOUR);
    assert_eq!(cluster.rows(&plan).await, [[]; 0]);
}

#[tokio::test(start_paused = true)]
async fn items_that_are_no_rows_are_counted_and_passed_over() {
    let cluster = Cluster::new(5, 3).await;
    let (all, node) = (cluster.fill_distinct().await, &cluster.nodes[1]);
    let impostor = Table::new("left", [("tag", Kind::Text)]);
    node.publish(&impostor, &[vec!["short".into()]], HOUR).await.unwrap();
    node.provider().put(&ItemName::new("t/left", "", 0).unwrap(), "junk", HOUR).await.unwrap();
    for strategy in STRATEGIES {
        let answer = cluster.run(&whole_join(strategy)).await;
        assert_eq!((answer.rows(), answer.unreadable()), (&all[..], 2));
    }
}
