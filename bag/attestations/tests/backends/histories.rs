//! Seeded histories, run on the store and on the model side by side.

use std::ops::Range;

use anyhow::Result;
use kvbag::Bag;
use kvbag_attestations::{AttestationStore, Inserted, Payload, Pool, Pruned};
use kvbag_testbed::{Backend, Place};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    model::{self, Model, View},
    samples::{data, stored, voters},
};

const VALIDATORS: u64 = 4;

/// One call. A [`Payload`] carries the arguments of those that take less.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    Payload(Pool, Payload),
    Signature(Payload),
    Votes(Pool, Payload),
    RemoveSignatures(Payload),
    Promote,
    Advance(u64),
    Finalize(u64),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    Inserted(Inserted),
    Count(usize),
    Pruned(usize, usize),
}

impl Step {
    fn random(rng: &mut StdRng, current: u64) -> Self {
        // Mostly one slot, so that proofs meet others of their root.
        let offset = if rng.random_bool(0.7) { 7 } else { rng.random_range(0..11) };
        let (slot, fork) = ((current + offset).saturating_sub(7), rng.random_range(0..2));
        let data = data(slot, fork, (slot + 1).saturating_sub(3 * u64::from(fork)));
        let bits = rng.random_range(1..1 << VALIDATORS);
        let some: Vec<_> = (0..VALIDATORS).filter(|bit| bits & (1_u64 << bit) != 0).collect();
        let pool = if rng.random_bool(0.6) { Pool::New } else { Pool::Known };
        let max_len = if rng.random_bool(0.15) { 700 } else { 100 };
        let proof = vec![rng.random::<u8>(); rng.random_range(0..max_len)];
        let signature =
            Payload::new(data.clone(), voters(&some[..1]), proof[..proof.len() / 8].to_vec());
        let payload = Payload::new(data, voters(&some), proof);
        match rng.random_range(0..20) {
            0..8 => Self::Payload(pool, payload),
            8..12 => Self::Signature(signature),
            12..14 => Self::Votes(pool, payload),
            14 => Self::RemoveSignatures(payload),
            15..17 => Self::Promote,
            17..19 => Self::Advance((current + rng.random_range(0..5)).saturating_sub(1)),
            _ => Self::Finalize(current.saturating_sub(rng.random_range(1..8))),
        }
    }

    pub(crate) async fn run(&self, store: &AttestationStore) -> kvbag::Result<Answer> {
        let pruned = |pruned: Pruned| Answer::Pruned(pruned.payloads(), pruned.signatures());
        Ok(match self {
            Self::Payload(pool, it) => Answer::Inserted(store.insert_payload(*pool, it).await?),
            Self::Signature(it) => {
                let signer = it.participants().as_slice()[0];
                Answer::Inserted(store.insert_signature(it.data(), signer, it.proof()).await?)
            }
            Self::Votes(pool, it) => {
                Answer::Inserted(store.insert_votes(*pool, it.data(), it.participants()).await?)
            }
            Self::RemoveSignatures(it) => {
                Answer::Count(store.remove_signatures(it.data().root(), it.participants()).await?)
            }
            Self::Promote => Answer::Count(store.promote().await?),
            Self::Advance(slot) => pruned(store.advance_to(*slot).await?),
            Self::Finalize(slot) => pruned(store.finalize(*slot).await?),
        })
    }
}

pub(crate) fn history(seed: u64, len: usize) -> Vec<Step> {
    let (mut rng, mut model) = (StdRng::seed_from_u64(seed), Model::default());
    let mut next = || {
        let step = Step::random(&mut rng, model.current);
        model.take(&step);
        step
    };
    (0..len).map(|_| next()).collect()
}

/// Whether the backend is quick enough for many times the work.
pub(crate) fn is_in_memory(place: &Place) -> bool {
    matches!(place.backend(), Backend::Memory | Backend::Moka)
}

/// The bag holds what the model does, and nothing is left over.
pub(crate) async fn expect_no_orphans(bag: &Bag, model: &Model) -> Result<()> {
    let count = async |group| stored(bag, group).await.map(|records| records.len());
    assert_eq!((count("payloads").await?, count("signatures").await?), model.counts());
    let votes = count("votes").await?;
    assert!(votes <= 2 * VALIDATORS as usize, "{votes} records of votes");
    assert!(count("promotions").await? <= votes + model.counts().0);
    assert!(count("floors").await? <= 1);
    Ok(())
}

pub(crate) async fn random_histories_match_the_model(place: Place) -> Result<()> {
    let (seeds, len) = if is_in_memory(&place) { (0..8, 250) } else { (0..1, 100) };
    compare(&place, seeds, len).await
}

pub(crate) async fn long_histories_match_the_model(place: Place) -> Result<()> {
    compare(&place, if is_in_memory(&place) { 100..160 } else { 100..102 }, 500).await
}

async fn compare(place: &Place, seeds: Range<u64>, len: usize) -> Result<()> {
    for seed in seeds {
        let bag = place.bag(&seed.to_string())?;
        let (mut store, mut model) = (model::config().open(bag.clone()).await?, Model::default());
        for (at, step) in history(seed, len).iter().enumerate() {
            assert_eq!(
                step.run(&store).await?,
                model.take(step),
                "seed {seed}, step {at}: {step:?}"
            );
            if at % 11 == 10 {
                expect_no_orphans(&bag, &model).await?;
                store.close().await?;
                store = model::config().open(bag.clone()).await?;
            }
            assert_eq!(View::of(&store).await?, model.view(), "seed {seed}, step {at}: {step:?}");
        }
        store.close().await?;
    }
    Ok(())
}
