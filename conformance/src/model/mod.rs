//! Seeded random operations, checked one by one against a plain map. A failure is shrunk to the
//! few steps that matter.

mod reference;
mod step;

use std::cell::Cell;

use anyhow::{Result, bail};
use proptest::{
    collection::vec,
    test_runner::{Config, RngAlgorithm, TestCaseError, TestError, TestRng, TestRunner},
};
use reference::Reference;
use step::Step;
use tokio::time::timeout;

use crate::{case::TIME_LIMIT, context::Context};

pub(crate) async fn check(cx: &Context, seed: u8) -> Result<()> {
    cx.bag()?;
    // In real time each expiry is slept through.
    let (cases, max_shrink_iters) = if cx.manual_clock().is_ok() { (48, 2000) } else { (4, 150) };
    let config = Config { cases, max_shrink_iters, failure_persistence: None, ..Config::default() };
    let (runtime, runs) = (tokio::runtime::Handle::current(), Cell::new(0));
    let has_hung = Cell::new(false);
    let outcome = tokio::task::block_in_place(|| {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        TestRunner::new_with_rng(config, rng).run(&vec(step::any(), 1..80), |steps| {
            // Shrinking a hang would wait it out again and again.
            if has_hung.get() {
                return Ok(());
            }
            let run = runs.replace(runs.get() + 1);
            // The case's own time limit cannot end this while it blocks.
            let followed = runtime.block_on(timeout(TIME_LIMIT, follow(cx, run, &steps)));
            has_hung.set(followed.is_err());
            let followed = followed.unwrap_or_else(|_| bail!("the store stopped answering"));
            followed.map_err(|error| TestCaseError::fail(format!("{error:#}")))
        })
    });
    match outcome {
        Ok(()) => Ok(()),
        Err(TestError::Fail(why, steps)) => {
            let steps: Vec<_> = steps.iter().map(|step| format!("\n  {step:?}")).collect();
            bail!("{why}, after these steps:{}", steps.concat())
        }
        Err(TestError::Abort(why)) => bail!("{why}"),
    }
}

async fn follow(cx: &Context, run: u32, steps: &[Step]) -> Result<()> {
    let mut reference = Reference::start(cx, run).await?;
    for step in steps {
        reference.take(step).await?;
    }
    reference.compare_everything().await
}
