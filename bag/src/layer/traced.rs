use std::sync::Arc;

use futures::future::BoxFuture;
use kvbag_core::{KeyValueStore, Result, store::IntoStore};
use tracing::{Instrument, field};

use super::{
    call::{Answer, Call},
    intercept::{Interceptor, intercepting_store},
    tally::Tally,
};

/// A layer that runs each call in a `tracing` span, named `kvbag`, at the debug level.
///
/// | Field | Value |
/// |---|---|
/// | `operation` | `get`, `put`, `acquire` and so on |
/// | `namespace` | Empty for the root handle. |
/// | `done`, `hit`, `miss`, `conflict` | How many of the call's keys ended that way, if any did. |
/// | `error` | The kind of the first error, if there was one. |
///
/// Keys and values are never recorded.
///
/// ```
/// # #[tokio::main] async fn main() -> kvbag::Result<()> {
/// let bag = kvbag::Bag::new(kvbag::layer::Traced::new(kvbag::open_store("memory://").await?));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Traced {
    inner: Arc<dyn KeyValueStore>,
}

impl Traced {
    /// Wraps a store.
    pub fn new(store: impl IntoStore) -> Self {
        Self { inner: store.into_store() }
    }
}

impl Interceptor for Traced {
    fn inner(&self) -> &Arc<dyn KeyValueStore> {
        &self.inner
    }

    async fn around<'a, T: Answer>(
        &'a self,
        call: Call<'a>,
        proceed: BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let span = tracing::debug_span!(
            target: "kvbag",
            "kvbag",
            operation = call.operation.name(),
            namespace = call.namespace,
            done = field::Empty,
            hit = field::Empty,
            miss = field::Empty,
            conflict = field::Empty,
            error = field::Empty,
        );
        if span.is_disabled() {
            return proceed.await;
        }
        let result = proceed.instrument(span.clone()).await;
        let tally = Tally::of(call, &result);
        for (outcome, count) in tally.outcomes() {
            span.record(outcome, count);
        }
        if let Some((kind, _)) = tally.errors.first() {
            span.record("error", field::debug(kind));
        }
        result
    }
}

intercepting_store!(Traced);
