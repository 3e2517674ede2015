//! Not every machine can get Valkey: Debian 12 has no package of it.

use std::{process::Command, sync::LazyLock};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/servers");
const NOWHERE_TO_GET_IT: i32 = 69;

/// Why `flavour` cannot run here, if it cannot. An installation that fails is not a reason: it
/// fails the cases, when they start their servers.
pub(crate) fn why_absent(flavour: &str) -> Option<&'static str> {
    static REASON: LazyLock<Option<String>> = LazyLock::new(|| {
        let mut script = Command::new(SCRIPT);
        let output =
            script.args(["install", "valkey"]).env_remove("LD_LIBRARY_PATH").output().ok()?;
        (output.status.code() == Some(NOWHERE_TO_GET_IT))
            .then(|| String::from_utf8_lossy(&output.stderr).trim().to_owned())
    });
    if flavour.starts_with("valkey") { REASON.as_deref() } else { None }
}
