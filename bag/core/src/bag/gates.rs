//! Lets one task of this process at a time work on a key.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Gate, OwnedMutexGuard};

use crate::store::Address;

/// Holds a gate only for the keys that have a task inside or waiting.
#[derive(Default)]
pub(super) struct Gates(Mutex<HashMap<Vec<u8>, Queue>>);

#[derive(Default)]
struct Queue {
    gate: Arc<Gate<()>>,
    tasks: usize,
}

/// A place in a key's queue. Dropping it lets the next task in.
pub(super) struct Pass<'a> {
    gates: &'a Gates,
    key: Vec<u8>,
    inside: Option<OwnedMutexGuard<()>>,
}

impl Gates {
    pub(super) async fn enter(&self, address: Address<'_>) -> Pass<'_> {
        let key = address.encode();
        let gate = {
            let mut queues = self.0.lock();
            let queue = queues.entry(key.clone()).or_default();
            queue.tasks += 1;
            Arc::clone(&queue.gate)
        };
        // Made before the wait, so that a task cancelled there leaves the queue too.
        let mut pass = Pass { gates: self, key, inside: None };
        pass.inside = Some(gate.lock_owned().await);
        pass
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let mut queues = self.gates.0.lock();
        match queues.get_mut(&self.key) {
            Some(queue) if queue.tasks > 1 => queue.tasks -= 1,
            _ => drop(queues.remove(&self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::store::Space;

    #[tokio::test]
    async fn a_cancelled_waiter_leaves_nothing_behind() {
        let gates = Gates::default();
        let address = Address::new("n", Space::Keys, b"k").unwrap();
        let inside = gates.enter(address).await;
        assert!(gates.enter(address).now_or_never().is_none());
        drop(inside);
        assert!(gates.0.lock().is_empty());
    }
}
