use kvbag_testbed::damaged;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    Aggregate, Comparison, Kind, Scan, Shape, Strategy, Table, groups::Partial, program::*,
};

fn samples() -> Vec<Bytes> {
    let table = Table::new("t", [("k", Kind::Text), ("n", Kind::Int)]);
    let scan = Scan::new(&table).filter("n", Comparison::AtLeast, 1);
    let right = (scan.clone().project([]), "k");
    let plan = Plan::join((scan, "k"), right, Strategy::Bloom { bytes: 2 });
    let plan = plan.group_by(["k"], [Aggregate::Count, Aggregate::Average("n")], Shape::Flat);
    let (query, row) = (QueryId(7), vec!["a".into(), (-2).into()]);
    let groups = vec![(row.clone(), vec![Partial::Sum(3), Partial::Average { sum: 4, count: 5 }])];
    let (step, filters) = (Step::Rehash(plan, Bloom::new(2)), Some([1, 1].map(Bloom::new)));
    let samples = [
        encode(&row),
        encode(&Order { query, timeout: Duration::from_secs(60), step }),
        encode(&Tally { rehashed: 1, probed: 2, unreadable: 3, filters, groups: groups.clone() }),
        encode(&Delivery { query, rows: vec![row], groups }),
        encode(&Tuple { is_right: true, key: 1.into(), body: Body::Reference(RowId([9; 8], 1)) }),
    ];
    samples.map(Result::unwrap).into()
}

/// The bytes again, for each type that they decode as.
fn readings(bytes: &[u8]) -> [Option<Bytes>; 5] {
    fn again<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Bytes> {
        decode::<T>(bytes).ok().map(|it| encode(&it).unwrap())
    }
    [again::<Row>, again::<Order>, again::<Tally>, again::<Delivery>, again::<Tuple>]
        .map(|read| read(bytes))
}

#[test]
fn format_1_is_written_and_read_as_in_the_fixture() {
    let lines = include_str!("../../tests/fixtures/format-1.txt").lines().skip(1);
    assert_eq!(Vec::from_iter(samples().iter().map(hex::encode)), Vec::from_iter(lines));
    for (at, bytes) in samples().iter().enumerate() {
        assert_eq!(readings(bytes)[at].as_ref(), Some(bytes));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn a_damaged_message_decodes_to_no_more_than_its_bytes(
        bytes in damaged(samples().into_iter().map(Vec::from).collect()),
    ) {
        prop_assert!(readings(&bytes).iter().flatten().all(|again| again.len() <= bytes.len()));
        let _ = Tally::sum(&[samples().swap_remove(2), bytes.clone().into()]);
        if let Ok(Order { step: Step::Rehash(plan, _), .. }) = decode(&bytes) {
            let _ = Program::new(&plan);
        }
    }
}
