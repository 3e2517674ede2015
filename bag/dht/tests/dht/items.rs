//! Put, get and renew.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use kvbag::{Bytes, ErrorKind, testing::Fault};
use kvbag_dht::{routing::*, service::MAX_PAYLOAD_LEN, *};

use crate::{HOUR, MINUTE, cluster::*};

#[tokio::test(start_paused = true)]
async fn a_put_returns_once_the_closest_nodes_have_the_item() {
    for (nodes, replicas) in [(1, 3), (2, 3), (40, 1), (40, 3), (40, 8)] {
        let cluster = Cluster::with(nodes, ProviderConfig::new().with_replicas(replicas)).await;
        let copies = replicas.min(nodes);
        assert_eq!(cluster.node(0).put(&name(0), "0", HOUR).await.unwrap(), copies);
        cluster.fill(40).await;
        cluster.expect_only_on_owners(40, copies).await;
        cluster.expect_served(nodes - 1, 40).await;
        assert_eq!(cluster.node(0).get(name(0).resource()).await.unwrap().len(), 2);
        assert_eq!(cluster.node(0).get(name(99).resource()).await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn owners_hear_of_an_item_once_and_list_it() {
    let cluster = Cluster::new(6).await;
    let owner = cluster.node(cluster.by_distance(&name(0))[2]);
    let mut arrivals = owner.new_data("n").unwrap();
    cluster.node(0).put(&name(0), "value", MINUTE).await.unwrap();
    cluster.node(1).put(&name(0), "value", HOUR).await.unwrap();
    let_repairs_run().await;
    assert_eq!(arrivals.next().await.unwrap().unwrap().value(), "value");
    assert_eq!(arrivals.next().now_or_never(), None);
    cluster.advance(MINUTE);
    assert_eq!(owner.lscan("n").into_vec().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_item_goes_everywhere_unless_it_is_renewed() {
    let cluster = Cluster::new(6).await;
    for n in [0, 1] {
        cluster.node(0).put(&name(n), "", MINUTE).await.unwrap();
    }
    let owners = cluster.holders(&name(0)).await;
    cluster.members[owners[0]].storage.remove(&name(0)).await.unwrap();
    assert!(cluster.node(1).renew(&name(0), HOUR).await.unwrap());
    cluster.advance(MINUTE);
    assert_eq!(cluster.holders(&name(0)).await, owners);
    assert_eq!(cluster.holders(&name(1)).await, [0; 0]);
    assert!(!cluster.node(1).renew(&name(1), HOUR).await.unwrap());

    cluster.set_link(owners[1], Link::Down);
    let unsure = cluster.node(owners[0]).renew(&name(1), HOUR).await.unwrap_err();
    assert_eq!(unsure.kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn the_later_put_wins_though_its_publishers_clock_is_behind() {
    let cluster = Cluster::new(6).await;
    for (lead, n) in [(MINUTE, 0), (HOUR * 24, 2)] {
        let [.., fast, slow] = cluster.by_distance(&name(n))[..] else { unreachable!() };
        cluster.members[fast].clock.advance(lead);
        cluster.node(fast).put(&name(n), "earlier", HOUR).await.unwrap();
        cluster.advance(Duration::from_millis(1));
        cluster.node(slow).put(&name(n), "later", HOUR).await.unwrap();
        let_repairs_run().await;
        assert_eq!(cluster.node(0).get(name(n).resource()).await.unwrap()[0].value(), "later");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_gives_a_result_for_each_item_and_its_last_value_wins() {
    let cluster = Cluster::new(4).await;
    let items = [(0, "first".into()), (2, vec![0; 65 << 10].into()), (0, "last".into())];
    let results = cluster.node(0).put_many(items.map(|(n, it)| (name(n), it)), HOUR).await;
    let results: Vec<_> = results.into_iter().map(|it| it.map_err(|error| error.kind())).collect();
    assert_eq!(results, [Ok(3), Err(ErrorKind::InvalidInput), Ok(3)]);
    assert_eq!(cluster.node(1).get(name(0).resource()).await.unwrap()[0].value(), "last");
}

#[tokio::test(start_paused = true)]
async fn resources_larger_than_a_message_arrive_whole() {
    let cluster = Cluster::new(2).await;
    let resources: Vec<_> = (0..5).map(|n| Resource::new("wide", [n]).unwrap()).collect();
    let (large, ids) = (Bytes::from(vec![7; 64 << 10]), (0..30).chain([u64::MAX]));
    let names = resources.iter().flat_map(|it| ids.clone().map(|id| it.instance(id)));
    let stored = cluster.node(0).put_many(names.map(|it| (it, large.clone())), HOUR).await;
    assert!(stored.iter().all(Result::is_ok));
    for n in [0, 1] {
        for items in cluster.node(n).get_many(&resources).await {
            assert!(items.unwrap().iter().map(|it| it.name().instance().get()).eq(ids.clone()));
        }
    }
    cluster.fill(1500).await;
    cluster.expect_served(1, 1500).await;
}

#[tokio::test(start_paused = true)]
async fn a_stand_in_keeps_an_item_until_the_failed_owner_is_back() {
    for link in [Link::Down, Link::Silent, Link::Up] {
        let cluster = Cluster::new(8).await;
        let_repairs_run().await;
        let order = cluster.by_distance(&name(0));
        cluster.set_link(order[0], link);
        cluster.members[order[0]].faulty.fail_all(Fault::UNAVAILABLE);
        assert_eq!(cluster.node(order[7]).put(&name(0), "0", HOUR).await.unwrap(), 3);
        assert_eq!(cluster.holders(&name(0)).await, order[1..4]);
        assert_eq!(cluster.node(order[7]).get(name(0).resource()).await.unwrap().len(), 1);

        cluster.set_link(order[0], Link::Up);
        cluster.members[order[0]].faulty.heal();
        let_repairs_run().await;
        cluster.expect_only_on_owners(1, 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn too_few_owners_are_an_error_and_never_a_miss_or_an_acknowledgement() {
    let cluster = Cluster::new(8).await;
    let order = cluster.by_distance(&name(0));
    let outsider = cluster.node(order[7]);
    order[..4].iter().for_each(|n| cluster.set_link(*n, Link::Down));
    assert_eq!(outsider.get(name(0).resource()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(
        outsider.put(&name(0), "", HOUR).await.unwrap_err().kind(),
        ErrorKind::Indeterminate
    );
    cluster.set_link(order[7], Link::Down);
    assert_eq!(outsider.put(&name(0), "", HOUR).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn an_owner_holds_peers_to_its_own_quotas() {
    let mut cluster = Cluster::with(1, ProviderConfig::new().with_replicas(1)).await;
    let strict = StorageConfig::new().with_max_item_len(4).with_max_lifetime(MINUTE);
    cluster.add(strict.with_max_bytes(300)).await.unwrap();
    let mut theirs = (0..).map(name).filter(|name| cluster.by_distance(name)[0] == 1);
    let (first, second) = (theirs.next().unwrap(), theirs.next().unwrap());
    cluster.node(0).put(&first, "1234", MINUTE).await.unwrap();
    for (name, value, lifetime, kind) in [
        (&first, "12345", MINUTE, ErrorKind::InvalidInput),
        (&first, "", HOUR, ErrorKind::InvalidInput),
        (&second, "", MINUTE, ErrorKind::Full),
    ] {
        assert_eq!(cluster.node(0).put(name, value, lifetime).await.unwrap_err().kind(), kind);
    }
    assert_eq!(
        cluster.node(0).get_instances(&[first]).await[0].clone().unwrap().unwrap().value(),
        "1234"
    );
}

#[tokio::test(start_paused = true)]
async fn malformed_and_oversized_messages_are_dropped_and_the_node_goes_on() {
    let cluster = Cluster::new(2).await;
    let (sender, target) = (&cluster.members[0].routing, cluster.node(1));
    for garbage in [&b""[..], b"\x02\x00", b"\x01\x63", b"\x01\x00\x00", b"\x01\x03\xff\xff\x7f"] {
        sender.send(target.id(), garbage.into()).await.unwrap_err();
    }
    assert_eq!(target.traffic().dropped(), 5);
    let oversized = sender.send(target.id(), vec![1; MAX_MESSAGE_LEN + 1].into()).await;
    assert_eq!(oversized.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(cluster.node(0).put(&name(0), "", HOUR).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn settings_that_cannot_work_are_refused() {
    let (network, config) = (Network::new(), ProviderConfig::new());
    for (config, max_item_len) in [
        (config.clone().with_replicas(0), 1),
        (config.clone().with_replicas(9), 1),
        (config.clone().with_timeout(HOUR), 1),
        (config.clone().with_repair_interval(Duration::MAX), 1),
        (config, MAX_PAYLOAD_LEN + 1),
    ] {
        let (storage, ..) = storage(StorageConfig::new().with_max_item_len(max_item_len)).await;
        let refused = config.join(storage, network.routing("node").unwrap()).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidConfig);
    }
}
