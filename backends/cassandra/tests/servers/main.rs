//! The conformance suite on every kind of cluster, and what is particular to Cassandra.

mod conformance;
mod raw;

use std::{io, process::ExitCode};

use libtest_mimic::Arguments;
use tokio::runtime::{Builder, Runtime};

fn main() -> ExitCode {
    let trials = conformance::on_the_given_server();
    let mut arguments = Arguments::from_args();
    // Most of a case's time is spent waiting for a server.
    arguments.test_threads.get_or_insert(6);
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(2).enable_all().build()
}
