//! Proof that the suite bites: one store, broken in one realistic way at a time.

mod flaw;
mod listing;
mod store;
mod tree;

use std::{collections::BTreeSet, future::ready, process::ExitCode, sync::Arc};

use flaw::{CAUGHT_BY, Flaw};
use kvbag_conformance::{Case, Fixture, Verdict};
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

fn verdict(case: Case, flaw: Option<Flaw>, offers: Capabilities) -> Result<Verdict, Failed> {
    let run = case.run(|| ready(Ok(fixture(flaw, offers))));
    Ok(tokio::runtime::Runtime::new()?.block_on(run))
}

fn is_caught(flaw: Flaw, name: &str) -> Result<(), Failed> {
    let case = Case::all().find(|case| case.to_string() == name).ok_or("there is no such case")?;
    match verdict(case, Some(flaw), everything())? {
        Verdict::Failed(why) if why.contains("panicked") || why.starts_with("cleaning up") => {
            Err(format!("the case failed for another reason: {why}").into())
        }
        Verdict::Failed(why) if why.lines().count() > 40 => {
            Err(format!("the report is too long to read:\n{why}").into())
        }
        Verdict::Failed(why) => {
            if std::env::args().any(|argument| argument == "--nocapture") {
                println!("{flaw:?}: {why}");
            }
            Ok(())
        }
        other => Err(format!("the flaw got through: {other:?}").into()),
    }
}

/// Without this, the flawed stores might be failing for a fault that they all share.
fn sound_stores_fail_no_case() -> Result<(), Failed> {
    let plain = everything().with_groups(false).with_locks(false);
    let mut never_run = BTreeSet::new();
    for case in Case::all() {
        let mut has_run = false;
        for offers in [everything(), plain, everything().with_writable(false)] {
            match verdict(case, None, offers)? {
                Verdict::Passed => has_run = true,
                Verdict::Skipped(_) => {}
                Verdict::Failed(why) => return Err(format!("{case} on {offers:?}: {why}").into()),
            }
        }
        never_run.extend((!has_run).then(|| case.to_string()));
    }
    never_run.retain(|case| !case.contains("eviction"));
    if never_run.is_empty() { Ok(()) } else { Err(format!("never run: {never_run:?}").into()) }
}

fn main() -> ExitCode {
    let mut trials = vec![Trial::test("sound_stores_fail_no_case", sound_stores_fail_no_case)];
    for &(flaw, cases) in CAUGHT_BY {
        trials.extend(cases.iter().map(|case| {
            Trial::test(format!("{flaw:?} is caught by {case}"), move || is_caught(flaw, case))
        }));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
