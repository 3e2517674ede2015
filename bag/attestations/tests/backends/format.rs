use anyhow::Result;
use kvbag::{Bag, ErrorKind, Ttl};
use kvbag_attestations::{
    Inserted::Stored,
    Payload,
    Pool::{Known, New},
};
use kvbag_testbed::Place;

use crate::{config, samples::*};

/// Each record's group, member and value.
fn fixture() -> impl Iterator<Item = (&'static str, Vec<u8>, Vec<u8>)> {
    include_str!("../fixtures/format-1.txt").lines().map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        (fields[0], hex::decode(fields[1]).unwrap(), hex::decode(fields[2]).unwrap())
    })
}

fn fixture_payloads() -> [Payload; 3] {
    [
        Payload::new(data(200, 1, 196), voters(&[0, 3, 300]), "promoted"),
        Payload::new(data(199, 3, 195), voters(&[5]), "known"),
        Payload::new(data(201, 2, 196), voters(&[3]), "new"),
    ]
}

async fn with_fixture(place: &Place) -> Result<Bag> {
    let bag = place.bag("main")?;
    for (group, member, value) in fixture() {
        bag.group(group)?.set(member, value, Ttl::Forever).await?;
    }
    Ok(bag)
}

pub(crate) async fn the_fixture_reads_whole(place: Place) -> Result<()> {
    let store = config().open(with_fixture(&place).await?).await?;
    let [promoted, known, new] = fixture_payloads();
    let votes = [(0, &promoted), (3, &promoted), (5, &known), (300, &promoted)];
    assert_eq!(
        store.votes(Known),
        votes.map(|(voter, it)| (voter.into(), it.data().clone())).into()
    );
    assert_eq!(store.votes(New), [(3.into(), new.data().clone())].into());
    assert_eq!(store.signatures(new.data().root()).await?, [(7.into(), "signed".into())]);
    assert_eq!(store.payloads(Known).await?, [promoted, known]);
    assert_eq!(store.payloads(New).await?, [new]);
    assert_eq!((store.current_slot(), store.finalized_slot()), (201.into(), Some(190.into())));
    Ok(store.close().await?)
}

pub(crate) async fn the_fixture_is_what_is_written(place: Place) -> Result<()> {
    let bag = place.bag("main")?;
    let store = config().open(bag.clone()).await?;
    let [promoted, known, new] = fixture_payloads();
    store.advance_to(201).await?;
    store.finalize(190).await?;
    assert_eq!(store.insert_payload(New, &promoted).await?, Stored);
    store.promote().await?;
    assert_eq!(store.insert_payload(Known, &known).await?, Stored);
    assert_eq!(store.insert_payload(New, &new).await?, Stored);
    assert_eq!(store.insert_signature(new.data(), 7, "signed").await?, Stored);

    let mut written = Vec::new();
    for group in bag.groups().into_vec().await? {
        for (member, entry) in bag.group(&group)?.scan().into_vec().await? {
            written.push((member, group.clone(), entry.into_value()));
        }
    }
    written.sort();
    let written: Vec<_> = written.into_iter().map(|(_, group, value)| (group, value)).collect();
    let expected: Vec<_> =
        fixture().map(|(group, _, value)| (group.into(), value.into())).collect();
    assert_eq!(written, expected);
    Ok(store.close().await?)
}

pub(crate) async fn a_corrupt_record_is_named_and_dropped_only_on_request(
    place: Place,
) -> Result<()> {
    let bag = with_fixture(&place).await?;
    bag.group("votes")?.set(99_u64.to_be_bytes(), b"\x02a later format", Ttl::Forever).await?;
    let error = config().open(bag.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    assert!(error.message().contains("votes/0000000000000063"), "{error}");
    assert!(error.message().contains("format 2"), "{error}");
    assert_eq!(stored(&bag, "votes").await?.len(), 4);

    let store = config().dropping_corrupt_records().open(bag.clone()).await?;
    assert_eq!((store.stats().lost(), store.stats().votes(Known)), (1, 4));
    assert_eq!(stored(&bag, "votes").await?.len(), 3);

    bag.group("payloads")?.set(3_u64.to_be_bytes(), "damaged while open", Ttl::Forever).await?;
    assert_eq!(store.payloads(Known).await?, fixture_payloads()[1..2]);
    assert_eq!(store.stats().lost(), 2);
    Ok(store.close().await?)
}
