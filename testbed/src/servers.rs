use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/servers");

/// Servers of one test's own, run by `scripts/servers`. Dropping this stops them.
#[derive(Debug)]
pub struct Servers {
    directory: TempDir,
    flavour: String,
    url: String,
}

impl Servers {
    /// Starts a flavour, such as `redis-cluster`.
    pub async fn start(flavour: &str) -> anyhow::Result<Self> {
        let directory = tempfile::Builder::new().prefix("kvbag-servers-").tempdir()?;
        let mut servers = Self { directory, flavour: flavour.to_owned(), url: String::new() };
        let exports = servers.run("start", &[]).await?;
        let url = exports.lines().find_map(|line| line.split_once("_URL="));
        servers.url = url.context("the script printed no URL")?.1.trim_matches('\'').to_owned();
        Ok(servers)
    }

    /// The first URL that the script printed.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Runs a verb of the script, such as `kill` with a node's number, and returns its output.
    pub async fn run(&self, verb: &str, arguments: &[&str]) -> anyhow::Result<String> {
        let mut command = tokio::process::Command::from(self.command(verb));
        let output = command.args(arguments).output().await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "could not {verb} {}: {complaint}", self.flavour);
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg("--dir").arg(self.directory.path()).args([verb, &self.flavour]);
        // The path to RocksDB also leads to other builds of libraries that the servers load.
        command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
        command
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        if !self.command("stop").status().is_ok_and(|status| status.success()) {
            eprintln!("could not stop {} in {}", self.flavour, self.directory.path().display());
            self.directory.disable_cleanup(true);
        }
    }
}
