//! Proof that the suite bites: one store, broken in one realistic way at a time.

mod adapter;
mod extended;
mod flaw;
mod listing;
mod minimal;
mod store;
mod tree;

use std::{collections::BTreeSet, future::ready, process::ExitCode, sync::Arc};

use adapter::{Bug, Time};
use flaw::{CAUGHT_BY, Flaw};
use kvbag_conformance::{BoxError, Case, Fixture, Verdict};
use kvbag_core::{
    ManualClock,
    store::{Capabilities, Eviction},
};
use libtest_mimic::{Arguments, Failed, Trial};
use parking_lot::Mutex;
use tree::{Records, Tree};

fn everything() -> Capabilities {
    Capabilities::default().with_eviction(Eviction::Never).with_groups(true).with_locks(true)
}

fn fixture(flaw: Option<Flaw>, offers: Capabilities) -> Fixture {
    let (clock, records) = (ManualClock::new(), Arc::new(Mutex::new(Records::new())));
    let handle = {
        let (clock, records) = (clock.clone(), Arc::clone(&records));
        move || {
            let (clock, records) = (clock.clone(), Arc::clone(&records));
            Tree { flaw, offers, clock, records, cache: Mutex::default(), writes: 1.into() }
        }
    };
    let fixture = Fixture::new(handle()).with_clock(clock).fillable();
    let open = move || ready(Ok(handle()));
    fixture.with_second_handle(open.clone()).with_reopen(open).with_foreign_writer(move |key, _| {
        records.lock().insert(key, None);
        ready(Ok(()))
    })
}

fn run<F>(case: Case, factory: impl Fn() -> F) -> Result<Verdict, Failed>
where
    F: Future<Output = Result<Fixture, BoxError>>,
{
    Ok(tokio::runtime::Runtime::new()?.block_on(case.run(factory)))
}

fn named(name: &str) -> Result<Case, Failed> {
    Ok(Case::all().find(|case| case.to_string() == name).ok_or("there is no such case")?)
}

fn is_caught(verdict: Verdict, max_lines: usize) -> Result<(), Failed> {
    match verdict {
        Verdict::Failed(why) if why.contains("panicked") || why.starts_with("cleaning up") => {
            Err(format!("the case failed for another reason: {why}").into())
        }
        Verdict::Failed(why) if why.lines().count() > max_lines => {
            Err(format!("the report is too long to read:\n{why}").into())
        }
        Verdict::Failed(why) if !why.contains("\nThe contract says: ") => {
            Err(format!("the report does not quote the contract:\n{why}").into())
        }
        Verdict::Failed(why) => {
            if std::env::args().any(|argument| argument == "--nocapture") {
                println!("{why}");
            }
            Ok(())
        }
        other => Err(format!("the flaw got through: {other:?}").into()),
    }
}

/// Without this, the flawed stores might be failing for a fault that they all share.
fn sound_stores_pass(case: Case) -> Result<(), Failed> {
    let (name, plain) = (case.to_string(), everything().with_groups(false).with_locks(false));
    let mut offers = vec![everything(), everything().with_writable(false)];
    let varies =
        ["capabilities::", "time::e", "seed_1", "join_alike", "namespaces_that", "executors::"];
    offers.extend(varies.iter().any(|part| name.contains(part)).then_some(plain));
    let mut has_run = ["eviction", "a_subscription"].iter().any(|part| name.contains(part))
        || case.has_long_wait()
        || case.injects_faults();
    for offers in offers {
        match run(case, || ready(Ok(fixture(None, offers))))? {
            Verdict::Passed => has_run = true,
            Verdict::Skipped(_) => {}
            Verdict::Failed(why) => return Err(format!("on {offers:?}: {why}").into()),
        }
    }
    // The tree has no transactions and no notices, and plants only plain keys.
    if !has_run {
        match run(case, || ready(Ok(extended::fixture(None, Time::Manual))))? {
            Verdict::Failed(why) => return Err(why.into()),
            verdict => has_run = verdict == Verdict::Passed,
        }
    }
    if has_run { Ok(()) } else { Err("the case never ran".into()) }
}

fn sound_adapter_passes(name: &str, time: Time) -> Result<(), Failed> {
    match run(named(name)?, || adapter::fixture(None, time))? {
        Verdict::Passed => Ok(()),
        other => Err(format!("{other:?}").into()),
    }
}

fn minimal_store_passes(case: Case, time: Time) -> Result<(), Failed> {
    match run(case, || minimal::fixture(time))? {
        Verdict::Failed(why) => Err(why.into()),
        Verdict::Passed | Verdict::Skipped(_) => Ok(()),
    }
}

fn bug_is_caught(bug: Bug, name: &str, time: Time) -> Result<(), Failed> {
    is_caught(run(named(name)?, || adapter::fixture(Some(bug), time))?, 21)
}

fn a_failure_shrinks_to_a_few_calls_and_names_its_seed() -> Result<(), Failed> {
    let case = named("options::every_call_matches_the_model_on_keys")?;
    let bug = Some(Bug::PutManyReadsKeepAsForever);
    match run(case, || adapter::fixture(bug, Time::Manual))? {
        Verdict::Failed(why) if why.lines().count() <= 5 && why.contains("SEED=") => Ok(()),
        other => Err(format!("{other:?}").into()),
    }
}

/// The faults of transactions, ranges and notices, and the same store without them.
fn extended_trials(time: Time) -> Vec<Trial> {
    let verdict =
        move |fault, name| run(named(name)?, || ready(Ok(extended::fixture(fault, time))));
    let caught = extended::CAUGHT_BY.iter().map(|&(fault, name)| {
        let title = format!("in {time:?} time the extended store's {fault:?} is caught by {name}");
        Trial::test(title, move || is_caught(verdict(Some(fault), name)?, 21))
    });
    let mut controls = BTreeSet::from_iter(extended::CAUGHT_BY.iter().map(|(_, name)| *name));
    controls.insert("interleavings::transactions_from_several_threads_have_an_order");
    let controls = controls.into_iter().map(|name| {
        let title = format!("in {time:?} time the extended store with no fault passes {name}");
        Trial::test(title, move || match verdict(None, name)? {
            Verdict::Passed => Ok(()),
            other => Err(format!("{other:?}").into()),
        })
    });
    caught.chain(controls).collect()
}

fn main() -> ExitCode {
    let shrinks = a_failure_shrinks_to_a_few_calls_and_names_its_seed;
    let mut trials =
        vec![Trial::test("a_failure_shrinks_to_a_few_calls_and_names_its_seed", shrinks)];
    for time in [Time::Real, Time::Manual] {
        let slow = |trial: Trial| trial.with_ignored_flag(time == Time::Real);
        trials.extend(extended_trials(time).into_iter().map(slow));
        let matters = |case: &Case| minimal::TOPICS.iter().any(|it| case.to_string().contains(it));
        trials.extend(Case::all().filter(matters).map(|case| {
            let title = format!("in {time:?} time a minimal store passes {case}");
            slow(Trial::test(title, move || minimal_store_passes(case, time)))
        }));
        let mut controls = BTreeSet::new();
        for &(bug, name) in adapter::CAUGHT_BY {
            let Some(name) = time.variant_of(bug, name) else { continue };
            let title = format!("in {time:?} time {bug:?} is caught by {name}");
            trials.push(slow(Trial::test(title, move || bug_is_caught(bug, name, time))));
            controls.insert(name);
        }
        trials.extend(controls.into_iter().map(|name| {
            let title = format!("in {time:?} time a store with no bug passes {name}");
            slow(Trial::test(title, move || sound_adapter_passes(name, time)))
        }));
    }
    for case in Case::all() {
        let trial =
            Trial::test(format!("sound stores pass {case}"), move || sound_stores_pass(case));
        // The quick tier needs only the cases that are said to catch a flaw.
        let is_named = CAUGHT_BY.iter().any(|(_, names)| names.contains(&&*case.to_string()));
        trials.push(trial.with_ignored_flag(!is_named));
    }
    for &(flaw, cases) in CAUGHT_BY {
        trials.extend(cases.iter().map(|name| {
            Trial::test(format!("{flaw:?} is caught by {name}"), move || {
                is_caught(run(named(name)?, || ready(Ok(fixture(Some(flaw), everything()))))?, 40)
            })
        }));
    }
    let mut arguments = Arguments::from_args();
    // Much of the time goes in waiting for deadlines.
    arguments.test_threads.get_or_insert(8);
    libtest_mimic::run(&arguments, trials).exit_code()
}
