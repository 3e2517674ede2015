use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use kvbag::{
    Bag, ErrorKind,
    testing::{Fault, Faulty, Operation},
};
use kvbag_attestations::{
    Inserted::Stored,
    Pool::{Known, New},
};
use kvbag_testbed::Place;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::sync::Notify;

use crate::{
    config,
    histories::{Step, expect_no_orphans, history, is_in_memory},
    model::{self, Model, View},
    samples::*,
    started,
};

pub(crate) fn faulty_bag(place: &Place, name: &str) -> Result<(Faulty, Bag)> {
    let faulty = Faulty::new(place.store());
    Ok((faulty.clone(), Bag::new(faulty).namespace(&place.namespace(name))?))
}

pub(crate) fn is_on_the_lease(operation: Operation) -> bool {
    matches!(operation, Operation::Acquire | Operation::Renew | Operation::Release)
}

/// Lets `spared` calls through, gives the next one `fault` and fails all later ones. The lease is
/// left alone, so that no test has to outwait it.
fn break_after(faulty: &Faulty, mut spared: usize, fault: Fault) -> Arc<Notify> {
    let (struck, mut fault) = (Arc::new(Notify::new()), Some(fault));
    let signal = Arc::clone(&struck);
    faulty.fail_when(move |operation| {
        if is_on_the_lease(operation) {
            return None;
        }
        if spared > 0 {
            spared -= 1;
            return None;
        }
        signal.notify_one();
        Some(fault.take().unwrap_or(Fault::UNAVAILABLE))
    });
    struck
}

pub(crate) async fn a_crash_at_any_write_leaves_a_state_of_the_model(place: Place) -> Result<()> {
    crash_at_every(if is_in_memory(&place) { 1 } else { 13 }, &place).await
}

pub(crate) async fn every_crash_point_is_tried(place: Place) -> Result<()> {
    crash_at_every(1, &place).await
}

/// Runs one history again and again, each time `stride` writes further before the store dies.
async fn crash_at_every(stride: usize, place: &Place) -> Result<()> {
    let [a, b, c] = [at(1), at(2), data(2, 1, 0)];
    let new = |data, of| Step::Payload(New, sized(data, of, 100));
    let known = |data, of| Step::Payload(Known, sized(data, of, 200));
    let steps = [
        Step::Signature(sized(&a, &[0], 10)),
        Step::Signature(sized(&b, &[1], 10)),
        new(&a, &[0]),
        new(&a, &[0, 1]),
        Step::RemoveSignatures(payload(&a, &[0, 1])),
        Step::Promote,
        known(&b, &[0, 1]),
        new(&c, &[2]),
        known(&b, &[3]),
        Step::Promote,
        Step::Finalize(0),
        Step::Advance(8),
    ];
    for spared in (0..).step_by(stride) {
        let (faulty, bag) = faulty_bag(place, &spared.to_string())?;
        let store = model::config().open(bag).await?;
        // A write that is refused leaves what the one before does by losing its reply.
        let struck = break_after(&faulty, spared, Fault::ApplyThenFail);
        let (mut model, mut interrupted) = (Model::default(), None);
        for step in &steps {
            if step.run(&store).await.is_err() {
                interrupted = Some(step);
                break;
            }
            model.take(step);
        }
        drop(store);

        // All that was acknowledged, then none, the votes, or all of the interrupted call.
        let mut outcomes = vec![model.clone(); 3];
        if let Some(Step::Payload(pool, payload)) = interrupted {
            outcomes[1].take(&Step::Votes(*pool, payload.clone()));
        }
        interrupted.map(|step| outcomes[2].take(step));
        let bag = place.bag(&spared.to_string())?;
        let store = model::config().open(bag.clone()).await?;
        let view = View::of(&store).await?;
        let outcome = outcomes.iter().find(|outcome| outcome.view() == view);
        assert!(outcome.is_some(), "after {spared} writes, in {interrupted:?}: {view:#?}");
        expect_no_orphans(&bag, outcome.unwrap()).await?;
        store.close().await?;
        // A call succeeds though its deletes fail, so only the fault knows whether it struck.
        if struck.notified().now_or_never().is_none() {
            assert!(spared > 2 * steps.len(), "the history ended after {spared} writes");
            break;
        }
    }
    Ok(())
}

pub(crate) async fn a_failed_or_dropped_call_can_be_repeated(place: Place) -> Result<()> {
    let (faulty, bag) = faulty_bag(&place, "main")?;
    let (store, mut model) = (model::config().open(bag.clone()).await?, Model::default());
    let (mut rng, mut repeats) = (StdRng::seed_from_u64(7), 0);
    let faults = [Fault::UNAVAILABLE, Fault::ApplyThenFail, Fault::Hang, Fault::ApplyThenHang];
    for (at, step) in history(7, if is_in_memory(&place) { 400 } else { 60 }).iter().enumerate() {
        let fault = faults[rng.random_range(0..faults.len())];
        let struck = break_after(&faulty, rng.random_range(0..4), fault);
        let gives_up = async {
            struck.notified().await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        };
        let is_done = tokio::select! {
            answer = step.run(&store) => answer.is_ok(),
            () = gives_up => false,
        };
        faulty.heal();
        if !is_done {
            repeats += 1;
            step.run(&store).await?;
        }
        model.take(step);
        assert_eq!(View::of(&store).await?, model.view(), "step {at}, {fault:?}: {step:?}");
    }
    assert!(repeats >= 10, "only {repeats} calls were interrupted");
    store.close().await?;
    expect_no_orphans(&bag, &model).await?;
    let store = model::config().open(bag).await?;
    assert_eq!(View::of(&store).await?, model.view());
    Ok(store.close().await?)
}

pub(crate) async fn the_index_answers_through_an_outage(place: Place) -> Result<()> {
    let (faulty, bag) = faulty_bag(&place, "main")?;
    let store = started(config(), bag).await?;
    let (first, second) = (payload(&at(8), &[0, 1]), payload(&at(9), &[1]));
    assert_eq!(store.insert_payload(Known, &first).await?, Stored);
    let stats = store.stats();

    faulty.fail_all(Fault::UNAVAILABLE);
    let refused = store.insert_payload(Known, &second).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unavailable);
    assert_eq!(store.payloads(Known).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(store.finalize(9).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!((store.vote(Known, 1), store.stats()), (Some(at(8)), stats));
    assert_eq!(store.participants(Known), [(at(8), voters(&[0, 1]))]);

    faulty.heal();
    assert_eq!(store.insert_payload(Known, &second).await?, Stored);
    assert_eq!(store.payloads(Known).await?, [first, second]);
    Ok(store.close().await?)
}
