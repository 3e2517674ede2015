//! `lock NAME -- COMMAND`.

mod job;
mod signals;

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use clap::Args;
use kvbag::{Bag, ErrorKind, LockOptions};

use self::{job::Job, signals::Signals};
use crate::{
    arguments::Options,
    console::Console,
    escape,
    status::Status,
    store::{self, IfMissing},
    time,
};

#[derive(Args)]
#[command(after_help = "\
The command finds its fencing token in BAG_LOCK_TOKEN, and its exit status becomes bag's.
If the lock is lost, the command is stopped and the status is 6.")]
pub(crate) struct Lock {
    /// The lock's name
    name: OsString,
    /// The program to run and its arguments. No shell is involved
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// How long to wait for the lock: a duration, 0 for one try, or `forever`
    #[arg(long, short, value_parser = time::patience, default_value = "30s")]
    wait: Duration,
    /// The lease, which is renewed while the command runs: what a crash costs the next holder
    #[arg(long, short, value_parser = time::duration, default_value = "30s")]
    ttl: Duration,
    /// If the lock is lost, the time from SIGTERM to SIGKILL
    #[arg(long, value_name = "GRACE", value_parser = time::duration, default_value = "2s")]
    kill_after: Duration,
    /// If another holds the lock, exit silently with this status in place of 3
    #[arg(long, value_name = "STATUS")]
    busy_status: Option<u8>,
}

impl Lock {
    pub(crate) async fn run(self, options: &Options, console: &Console) -> Result<Status> {
        let name = options.name(&self.name)?;
        let hold = async |bag: &Bag| self.hold(bag, &name, console).await;
        store::with_namespace(options, IfMissing::Create, hold).await
    }

    async fn hold(&self, bag: &Bag, name: &[u8], console: &Console) -> Result<Status> {
        store::expect_lasting(bag.capabilities(), "a lock there would exclude nobody")?;
        let mut signals = Signals::catch()?;
        let terms = LockOptions::default().with_ttl(self.ttl).with_wait(self.wait);
        let acquired = tokio::select! {
            acquired = bag.lock(name, terms) => acquired,
            signal = signals.next() => return Ok(Status::signalled(signal as i32)),
        };
        let lock = match acquired {
            Err(busy) if busy.kind() == ErrorKind::LockTimeout => {
                let conflict = || Status::Conflict.because(busy.message());
                return self.busy_status.map(Status::Other).ok_or_else(conflict);
            }
            acquired => acquired?,
        };
        let lost = |when| {
            Status::LockLost.because(format!("the lock \"{}\" was lost{when}", escape::line(name)))
        };

        lock.check().map_err(|_| lost(" before the command could start"))?;
        let mut job = Job::start(&self.command, lock.token(), &mut signals)?;
        let status = loop {
            tokio::select! {
                biased;
                status = job.wait() => break status?,
                () = lock.lost() => {
                    job.stop(self.kill_after).await?;
                    return Err(lost(", so the command was stopped"));
                }
                signal = signals.next() => job.pass_on(signal),
            }
        };
        job.dismiss_watchdog().await;

        let was_valid = lock.check().is_ok();
        let was_held = lock.release().await.unwrap_or_else(|error| {
            console.warn(format_args!("the lock was not released, and will run out: {error}"));
            true
        });
        if was_valid && was_held { Ok(status) } else { Err(lost(" before the command ended")) }
    }
}
