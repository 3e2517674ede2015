//! The record store against kad's `MemoryStore`, across restarts and outages.

use std::time::Instant;

use kvbag::{Bag, testing::*};
use kvbag_libp2p::PersistentStoreConfig;
use libp2p::{
    Multiaddr,
    kad::{store::*, *},
    multiaddr::Protocol,
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    HOUR,
    records::{key, peer},
};

const KEYS: u8 = 6;
const LIMITS: MemoryStoreConfig = MemoryStoreConfig {
    max_records: 3,
    max_value_bytes: 4,
    max_providers_per_key: 3,
    max_provided_keys: 3,
};

#[derive(Clone, Debug)]
enum Step {
    Put { key: u8, value: Vec<u8>, publisher: Option<u8>, hours: Option<u32> },
    Remove { key: u8 },
    Provide { key: u8, provider: u8, ports: Vec<u16>, hours: Option<u32> },
    Withdraw { key: u8, provider: u8 },
    Flush(Option<Fault>),
    Restart,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use prop::{collection::vec, option::of, sample::select};
    let step = prop_oneof![
        4 => (0..KEYS, vec(any::<u8>(), 0..5), of(0..5u8), of(0..4u32))
            .prop_map(|(key, value, publisher, hours)| Step::Put { key, value, publisher, hours }),
        2 => (0..KEYS).prop_map(|key| Step::Remove { key }),
        6 => (0..KEYS, 0..5u8, vec(any::<u16>(), 0..3), of(0..4u32))
            .prop_map(|(key, provider, ports, hours)| Step::Provide { key, provider, ports, hours }),
        4 => (0..KEYS, 0..5u8).prop_map(|(key, provider)| Step::Withdraw { key, provider }),
        2 => of(select(vec![Fault::UNAVAILABLE, Fault::ApplyThenFail])).prop_map(Step::Flush),
        1 => Just(Step::Restart),
    ];
    vec(step, 1..80)
}

/// A life of zero hours has ended already.
fn apply(store: &mut impl RecordStore, step: Step, start: Instant) -> Result<()> {
    let end = |hours: Option<u32>| hours.map(|hours| start + HOUR * hours);
    match step {
        Step::Put { key: n, value, publisher, hours } => {
            let (publisher, expires) = (publisher.map(peer), end(hours));
            store.put(Record { key: key(n), value, publisher, expires })?;
        }
        Step::Provide { key: n, provider, ports, hours } => {
            let addresses = ports.into_iter().map(|it| Protocol::Tcp(it).into());
            let (addresses, expires): (Vec<Multiaddr>, _) = (addresses.collect(), end(hours));
            let provider = peer(provider);
            store.add_provider(ProviderRecord { key: key(n), provider, expires, addresses })?;
        }
        Step::Remove { key: n } => store.remove(&key(n)),
        Step::Withdraw { key: n, provider } => store.remove_provider(&key(n), &peer(provider)),
        Step::Flush(_) | Step::Restart => {}
    }
    Ok(())
}

/// What kad does to its own store when it comes across an expired record.
fn purge(model: &mut MemoryStore, now: Instant) {
    model.retain(|_, record| !record.is_expired(now));
    let providers: Vec<_> = (0..KEYS).flat_map(|n| model.providers(&key(n))).collect();
    for expired in providers.iter().filter(|it| it.is_expired(now)) {
        model.remove_provider(&expired.key, &expired.provider);
    }
}

/// Every answer, with every field: providers compare equal by key and peer alone.
fn answers(store: &impl RecordStore, start: Instant) -> Vec<Vec<String>> {
    let minutes = |end: Option<Instant>| end.map(|end| ((end - start).as_secs() + 30) / 60);
    let record =
        |it: &Record| format!("{:?}", (&it.key, &it.value, it.publisher, minutes(it.expires)));
    let provider = |it: &ProviderRecord| {
        format!("{:?}", (&it.key, it.provider, &it.addresses, minutes(it.expires)))
    };
    let mut answers: Vec<Vec<_>> = vec![
        store.records().map(|it| record(&it)).collect(),
        store.provided().map(|it| provider(&it)).collect(),
    ];
    answers.iter_mut().for_each(|unordered| unordered.sort());
    for key in (0..KEYS).map(key) {
        answers.push(store.get(&key).iter().map(|it| record(it)).collect());
        answers.push(store.providers(&key).iter().map(provider).collect());
    }
    answers
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn compare(steps: Vec<Step>) {
    let faulty = Faulty::new(kvbag::open_store("memory://").await.unwrap());
    let open = || PersistentStoreConfig::from(LIMITS).open(Bag::new(faulty.clone()), peer(0));
    let (mut store, start) = (open().await.unwrap(), Instant::now());
    let mut model = MemoryStore::with_config(peer(0), LIMITS);
    for step in steps.into_iter().chain([Step::Restart]) {
        match step {
            Step::Flush(fault) => {
                faulty.fail_when(move |_| fault);
                assert!(store.handle().flush().await.is_ok() || fault.is_some());
            }
            Step::Restart => {
                faulty.heal();
                store.handle().close().await.unwrap();
                store = open().await.unwrap();
            }
            step => {
                let expected = apply(&mut model, step.clone(), start);
                assert_eq!(
                    format!("{:?}", apply(&mut store, step, start)),
                    format!("{expected:?}")
                );
                purge(&mut model, start);
            }
        }
        assert_eq!(answers(&store, start), answers(&model, start));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn it_answers_as_kads_memory_store_does(steps in steps()) {
        compare(steps);
    }
}
