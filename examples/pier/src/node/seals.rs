//! Tells a running join that its last tuple has been put. The seal may come before the join starts.

use std::collections::HashMap;

use kvbag::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Task;
use crate::wire::QueryId;

const MAX_JOINS: usize = 1024;

#[derive(Default)]
pub(super) struct Seals(Mutex<HashMap<QueryId, (CancellationToken, Instant)>>);

impl Seals {
    pub(super) fn of(&self, task: Task<'_>) -> Result<CancellationToken> {
        let (mut seals, now) = (self.0.lock(), Instant::now());
        seals.retain(|_, (_, deadline)| *deadline > now);
        if seals.len() >= MAX_JOINS && !seals.contains_key(&task.query) {
            return Err(ErrorKind::Full.because(format!("the node has {MAX_JOINS} joins running")));
        }
        let new = || (CancellationToken::new(), now + task.timeout);
        Ok(seals.entry(task.query).or_insert_with(new).0.clone())
    }

    pub(super) fn forget(&self, task: Task<'_>) {
        self.0.lock().remove(&task.query);
    }
}
