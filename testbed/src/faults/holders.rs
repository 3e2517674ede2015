//! Lock holders in processes of their own. Each is the test's executable, run again.

use std::{
    env,
    process::{self, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures::future::select_all;
use kvbag::{Bytes, LockOptions, Outcome, Version};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

const URL_VARIABLE: &str = "KVBAG_TEST_HOLDER_URL";
const NAMESPACE_VARIABLE: &str = "KVBAG_TEST_HOLDER_NAMESPACE";
const LEASE: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(90);

/// What happens to a holder between its read of the resource and its write.
#[derive(Clone, Copy)]
enum Course {
    Finishes,
    IsPaused,
    IsKilled,
}

/// Three processes take turns, under a lock, to add one to a counter in a fenced cell. Some are
/// paused past their lease or killed. Tokens must rise, the write of a paused holder must be
/// refused, and no accepted write may be lost.
///
/// The test's `main` must start with [`act_as_lock_holder_if_asked`].
pub async fn stale_lock_holders_are_refused(url: &str) -> anyhow::Result<()> {
    use Course::{Finishes, IsKilled, IsPaused};

    let namespace = format!("test-{}", Version::generate());
    let spawn = || Holder::spawn(url, &namespace);
    let mut waiting = vec![spawn()?, spawn()?, spawn()?];
    let (mut last_token, mut accepted) = (0, 0);
    let mut holder = next_holder(&mut waiting, &mut last_token).await?;
    for course in [Finishes, IsPaused, IsKilled, Finishes, IsPaused, Finishes] {
        match course {
            Finishes => {
                accepted += 1;
                holder.write_and_expect(&format!("wrote {accepted}, released true")).await?;
                waiting.push(holder);
                holder = next_holder(&mut waiting, &mut last_token).await?;
            }
            IsPaused => {
                let mut stale = holder;
                stale.signal("-STOP").await?;
                holder = next_holder(&mut waiting, &mut last_token).await?;
                stale.signal("-CONT").await?;
                stale.write_and_expect("refused, released false").await?;
                waiting.push(stale);
            }
            IsKilled => {
                holder.process.kill().await?;
                waiting.push(spawn()?);
                holder = next_holder(&mut waiting, &mut last_token).await?;
            }
        }
    }
    let bag = kvbag::open(url).await?;
    let stored = count(bag.namespace(&namespace)?.fenced_cell("resource")?.get().await?)?;
    ensure!(stored == accepted, "{accepted} writes were accepted, and the resource has {stored}");
    Ok(bag.close().await?)
}

/// Takes whichever process gets the lock next out of `waiting`.
async fn next_holder(waiting: &mut Vec<Holder>, last_token: &mut u64) -> anyhow::Result<Holder> {
    let reports = waiting.iter_mut().map(|holder| Box::pin(holder.report()));
    let (report, index, _) = select_all(reports).await;
    let report = report?;
    let token = report.strip_prefix("holding ").with_context(|| report.clone())?.parse()?;
    ensure!(token > *last_token, "token {token} came after {last_token}");
    *last_token = token;
    Ok(waiting.swap_remove(index))
}

struct Holder {
    process: Child,
    orders: ChildStdin,
    reports: Lines<BufReader<ChildStdout>>,
}

impl Holder {
    fn spawn(url: &str, namespace: &str) -> anyhow::Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            // Should `main` not look at the variables, it must not run the tests again.
            .arg("--list")
            .envs([(URL_VARIABLE, url), (NAMESPACE_VARIABLE, namespace)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let orders = process.stdin.take().context("no stdin")?;
        let reports = BufReader::new(process.stdout.take().context("no stdout")?).lines();
        Ok(Self { process, orders, reports })
    }

    async fn report(&mut self) -> anyhow::Result<String> {
        let line = timeout(PATIENCE, self.reports.next_line()).await;
        line.context("a holder made no progress")??.context("a holder has exited")
    }

    async fn write_and_expect(&mut self, expected: &str) -> anyhow::Result<()> {
        self.orders.write_all(b"write\n").await?;
        let report = self.report().await?;
        ensure!(report == expected, "a holder reported {report:?} instead of {expected:?}");
        Ok(())
    }

    async fn signal(&self, signal: &str) -> anyhow::Result<()> {
        let id = self.process.id().context("a holder has exited")?;
        let status = Command::new("kill").args([signal, &id.to_string()]).status().await?;
        ensure!(status.success(), "could not send {signal} to a holder");
        Ok(())
    }
}

/// In a process that [`stale_lock_holders_are_refused`] started, plays the holder and exits.
/// In any other, does nothing.
pub fn act_as_lock_holder_if_asked() {
    let (Ok(url), Ok(namespace)) = (env::var(URL_VARIABLE), env::var(NAMESPACE_VARIABLE)) else {
        return;
    };
    let run = || tokio::runtime::Runtime::new()?.block_on(hold_by_turns(&url, &namespace));
    if let Err(error) = run() {
        println!("{error:#}");
    }
    process::exit(0);
}

async fn hold_by_turns(url: &str, namespace: &str) -> anyhow::Result<()> {
    let bag = kvbag::open(url).await?.namespace(namespace)?;
    let resource = bag.fenced_cell("resource")?.accepting_loss();
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    loop {
        let lock = bag.lock("job", LockOptions::default().with_ttl(LEASE).with_wait(PATIENCE));
        let lock = lock.await?;
        let Outcome::Applied(read) = resource.fence(lock.token()).await? else {
            bail!("the resource refused the fresh token {}", lock.token());
        };
        let next = count(read)? + 1;
        println!("holding {}", lock.token());
        if orders.next_line().await?.is_none() {
            return Ok(());
        }
        // The lock is not checked: a pause could come just after any check.
        let outcome = match resource.set(lock.token(), next.to_string()).await? {
            Outcome::Applied(()) => format!("wrote {next}"),
            Outcome::Conflict => "refused".to_owned(),
        };
        println!("{outcome}, released {}", lock.release().await?);
    }
}

fn count(value: Option<Bytes>) -> anyhow::Result<u64> {
    value.map_or(Ok(0), |value| Ok(str::from_utf8(&value)?.parse()?))
}
