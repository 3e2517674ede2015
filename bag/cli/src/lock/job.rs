//! The command that runs under a lock, with the processes that it starts.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::process::ExitStatusExt,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};
use kvbag::FencingToken;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::signals::Signals;
use crate::status::Status;

pub(super) struct Job {
    child: Child,
    /// What `kill` takes: the command's process group, negated, or else its process.
    target: Pid,
    /// Only the terminal's foreground group may read it, so such a command stays in ours.
    is_interactive: bool,
    watchdog: Option<Child>,
}

impl Job {
    pub(super) fn start(
        command_line: &[OsString],
        token: FencingToken,
        signals: &mut Signals,
    ) -> Result<Self> {
        let (program, arguments) = command_line.split_first().context("no command was given")?;
        let mut command = Command::new(program);
        command.args(arguments).env("BAG_LOCK_TOKEN", token.to_string()).kill_on_drop(true);
        let is_interactive = io::stdin().is_terminal();
        if !is_interactive {
            command.process_group(0);
            // Ctrl-Z would suspend the renewals and not the command.
            signals.also_catch(Signal::SIGTSTP)?;
        }
        let child = command.spawn().map_err(|error| {
            let as_in_a_shell = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            Status::Other(as_in_a_shell).because(format!("cannot run {program:?}: {error}"))
        })?;
        let id = child.id().and_then(|id| i32::try_from(id).ok());
        let id = id.context("the command has no process id")?;
        let target = Pid::from_raw(if is_interactive { id } else { -id });
        Ok(Self { child, target, is_interactive, watchdog: watchdog(target).ok() })
    }

    pub(super) async fn wait(&mut self) -> Result<Status> {
        let ended = self.child.wait().await.context("cannot wait for the command")?;
        let code = ended.code().and_then(|code| u8::try_from(code).ok());
        Ok(code
            .map(Status::Other)
            .or(ended.signal().map(Status::signalled))
            .unwrap_or(Status::Failure))
    }

    pub(super) fn pass_on(&self, signal: Signal) {
        match signal {
            // The terminal has sent these to the command already.
            Signal::SIGINT | Signal::SIGQUIT if self.is_interactive => {}
            Signal::SIGTSTP => {}
            _ => self.send(signal),
        }
    }

    /// Asks the processes to end, and kills those that outlast `grace`.
    pub(super) async fn stop(mut self, grace: Duration) -> Result<()> {
        self.send(Signal::SIGTERM);
        let all_gone = async {
            let _ = self.child.wait().await;
            while !self.is_interactive && kill(self.target, None).is_ok() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        if timeout(grace, all_gone).await.is_err() {
            self.send(Signal::SIGKILL);
        }
        self.wait().await?;
        self.dismiss_watchdog().await;
        Ok(())
    }

    /// Lets whatever the command left in the background outlive `bag`.
    pub(super) async fn dismiss_watchdog(self) {
        if let Some(mut watchdog) = self.watchdog {
            // Waiting closes its input, which it must not live to see.
            let _ = watchdog.kill().await;
        }
    }

    fn send(&self, signal: Signal) {
        // A stopped process acts on a signal only once it is continued. Failure means it is gone.
        let _ = kill(self.target, signal).and_then(|()| kill(self.target, Signal::SIGCONT));
    }
}

/// Kills `target` when its input closes, which happens however `bag` dies, `kill -9` included.
fn watchdog(target: Pid) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", r#"read -r _; kill -s KILL -- "$1""#, "bag-watchdog", &target.to_string()])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}
