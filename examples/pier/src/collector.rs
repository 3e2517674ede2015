//! Where rows arrive at the node that asked for them.

use std::{collections::HashMap, mem, sync::Arc};

use kvbag::{
    Bytes, ErrorKind, Result,
    dht::service::{Call, Service},
    store::async_trait,
};
use parking_lot::Mutex;

use crate::{
    Row,
    groups::Groups,
    wire::{self, Delivery, QueryId},
};

/// The most that is delivered for one query. A node whose rows go past it is absent.
const MAX_DELIVERED: usize = 256 << 20;

#[derive(Default)]
pub(crate) struct Collected {
    pub(crate) rows: Vec<Row>,
    pub(crate) groups: Groups,
    bytes: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Collector(Arc<Mutex<HashMap<QueryId, Collected>>>);

/// Takes a query's deliveries until it is dropped.
pub(crate) struct Collection<'a>(&'a Collector, QueryId);

impl Collector {
    pub(crate) fn open(&self, query: QueryId) -> Collection<'_> {
        self.0.lock().insert(query, Collected::default());
        Collection(self, query)
    }
}

impl Collection<'_> {
    pub(crate) fn close(self) -> Collected {
        self.0.0.lock().get_mut(&self.1).map(mem::take).unwrap_or_default()
    }
}

impl Drop for Collection<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

#[async_trait]
impl Service for Collector {
    async fn answer(&self, call: &Call) -> Result<Bytes> {
        let Delivery { query, rows, groups } = wire::decode(call.payload())?;
        let (mut open, over) = (self.0.lock(), || ErrorKind::Closed.because("the query is over"));
        let collected = open.get_mut(&query).ok_or_else(over)?;
        collected.bytes = collected.bytes.saturating_add(call.payload().len());
        if collected.bytes > MAX_DELIVERED {
            return Err(ErrorKind::Full
                .because(format!("a query's rows may take {MAX_DELIVERED} bytes at most")));
        }
        collected.groups.merge(groups)?;
        collected.rows.extend(rows);
        Ok(Bytes::new())
    }
}
