use std::{fmt, process::ExitCode, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::{self, Handle};

use crate::{BoxError, Case, Fixture, Verdict};

/// Cases mostly wait for a server or a deadline, so more run at once than there are cores.
const CASES_AT_ONCE: usize = 8;

type Factory = Arc<dyn Fn() -> BoxFuture<'static, Result<Fixture, BoxError>> + Send + Sync>;

/// Runs every [`Case`] on some backends, as the `main` of a test with `harness = false`. It takes
/// the usual arguments of `cargo test`.
#[derive(Default)]
#[must_use]
pub struct Suite {
    backends: Vec<(String, Result<Factory, String>)>,
}

impl Suite {
    /// No backends yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a backend. `factory` is called for each case, inside a Tokio runtime.
    pub fn backend<F>(mut self, name: &str, factory: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Fixture, BoxError>> + Send + 'static,
    {
        self.backends.push((name.to_owned(), Ok(Arc::new(move || factory().boxed()))));
        self
    }

    /// Reports a backend as skipped, such as one whose server is not there.
    pub fn skip(mut self, name: &str, reason: impl fmt::Display) -> Self {
        self.backends.push((name.to_owned(), Err(reason.to_string())));
        self
    }

    /// Runs the cases that the command line selects.
    pub fn run(self) -> ExitCode {
        let runtime =
            match runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build() {
                Ok(runtime) => runtime,
                Err(error) => {
                    eprintln!("cannot start a Tokio runtime: {error}");
                    return ExitCode::FAILURE;
                }
            };
        let mut trials = Vec::new();
        for (backend, factory) in self.backends {
            match factory {
                Ok(factory) => trials.extend(
                    Case::all()
                        .map(|case| trial(&backend, case, Arc::clone(&factory), runtime.handle())),
                ),
                Err(reason) => {
                    trials.push(Trial::ignorable_test(backend, move || Ok(skipped(&reason))))
                }
            }
        }
        let mut arguments = Arguments::from_args();
        arguments.test_threads.get_or_insert(CASES_AT_ONCE);
        libtest_mimic::run(&arguments, trials).exit_code()
    }
}

fn trial(backend: &str, case: Case, factory: Factory, runtime: &Handle) -> Trial {
    let runtime = runtime.clone();
    Trial::ignorable_test(format!("{backend}::{case}"), move || {
        match runtime.block_on(case.run(|| factory())) {
            Verdict::Passed => Ok(Completion::Completed),
            Verdict::Skipped(reason) => Ok(skipped(&reason)),
            Verdict::Failed(why) => Err(why.into()),
        }
    })
}

fn skipped(reason: &str) -> Completion {
    Completion::ignored_with(format!("skipped: {reason}"))
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.backends.iter().map(|(name, _)| name)).finish()
    }
}
