//! A dispenser's background work.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Shared;
use crate::{Admission, Lookup, LookupRequest, NodeRecord};

/// Runs the lookups. There is one such loop for each dispenser, and so one lookup at a time.
pub(super) async fn keep_feeding(shared: Arc<Shared>, source: impl Lookup) {
    loop {
        let found = look_up(&shared, &source).await;
        stock(&shared, found);
        wait_until_due(&shared).await;
    }
}

async fn look_up(shared: &Shared, source: &impl Lookup) -> Vec<NodeRecord> {
    let target = {
        let mut state = shared.state.lock();
        state.lookups += 1;
        state.supply.random_target()
    };
    let request = LookupRequest::new(&shared.cache, target, shared.config.lookup_size);
    let outcome = timeout(shared.config.lookup_timeout, source.lookup(request)).await;
    outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).unwrap_or_else(|error| {
        tracing::debug!(%error, "a lookup failed");
        Vec::new()
    })
}

fn stock(shared: &Shared, found: Vec<NodeRecord>) {
    let state = &mut *shared.state.lock();
    let stocked = shared.cache.change(|index| {
        let mut new_candidates = 0;
        for record in found.into_iter().take(shared.config.lookup_size) {
            let id = record.id();
            if let Admission::Added | Admission::Updated | Admission::Known = index.insert(record) {
                new_candidates += usize::from(state.supply.stock(id, index));
            }
        }
        new_candidates
    });
    state.pace.looked_up(stocked.unwrap_or(0));
}

async fn wait_until_due(shared: &Shared) {
    let (last_lookup, mut changes) = (Instant::now(), shared.cache.changes());
    // A source that answers at once must not starve the tasks that wait for its results.
    tokio::task::yield_now().await;
    loop {
        let due = last_lookup + pause(shared);
        if due <= Instant::now() || timeout_at(due, changes.changed()).await.is_err() {
            return;
        }
    }
}

fn pause(shared: &Shared) -> Duration {
    let state = &mut *shared.state.lock();
    state.pace.pause(state.supply.buffered(&shared.cache.index()))
}

/// Keeps the last contact of connected peers current, so that the steadiest ones do not look
/// stale after a crash.
pub(super) async fn keep_confirming(shared: &Shared) {
    loop {
        sleep(shared.config.refresh).await;
        let state = shared.state.lock();
        shared.note(|index| state.outgoing.values().for_each(|record| index.confirm(record)));
    }
}
