//! The program, which checks each answer against a local join and fails if one differs.

use std::process::Command;

/// The numbers of each line that has at least three.
fn table(arguments: &[&str]) -> Vec<Vec<u64>> {
    let output = Command::new(env!("CARGO_BIN_EXE_pier")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let numbers = |line: &str| {
        line.split("  ").flat_map(|it| it.trim().trim_end_matches(" ms").parse()).collect()
    };
    let lines =
        String::from_utf8(output.stdout).unwrap().lines().map(numbers).collect::<Vec<Vec<_>>>();
    lines.into_iter().filter(|numbers| numbers.len() >= 3).collect()
}

#[test]
fn sixteen_libp2p_nodes_agree_with_a_local_join_by_every_strategy() {
    let table = table(&["--hosts", "200"]);
    let [hash, fetch, semi, bloom, flat, tree, degraded, groups @ ..] = &table[..] else {
        panic!("{table:?}")
    };
    assert!(hash[0] > 0 && [fetch, semi, bloom, degraded].iter().all(|it| it[0] == hash[0]));
    assert_eq!([flat[0], tree[0]], [groups.len() as u64; 2]);
    assert_eq!(groups.iter().map(|group| group[0]).sum::<u64>(), hash[0]);
    assert!(semi[1] < hash[1] && bloom[1] < hash[1], "each exists to send fewer bytes");
}

/// From a tenth of the nodes to all, with the data growing alike.
fn the_busiest_node_barely_notices(sizes: &str) {
    let table = table(&["simulate", "--nodes", sizes]);
    let [small, large] = &table[..] else { panic!("{table:?}") };
    let (central, tree) = (2, 4);
    assert!(large[central] > small[central] * 8 && large[tree] < small[tree] * 4, "{table:?}");
    assert!(large[tree] < large[central], "{table:?}");
}

#[test]
fn load_is_spread_in_a_simulation_of_300_nodes() {
    the_busiest_node_barely_notices("30,300");
}

#[test]
#[ignore = "slow: simulates 10,000 nodes"]
fn load_is_spread_in_a_simulation_of_10_000_nodes() {
    the_busiest_node_barely_notices("1000,10000");
}
