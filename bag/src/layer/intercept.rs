//! The forwarding that most layers share, so that each says only what it does around a call.

use std::{fmt, sync::Arc};

use futures::future::BoxFuture;
use kvbag_core::{
    Entry, KeyValueStore, Outcome, Result,
    store::{Capabilities, Counter, DeleteResult, Lease, Page, PutResult, Stamp},
};

/// A method of [`KeyValueStore`] that reaches stored data. A batch counts as its single form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// `get` and `get_many`.
    Get,
    /// `put` and `put_many`: every `set`, `add`, `replace` and `cas`.
    Put,
    /// `delete` and `delete_many`.
    Delete,
    /// `scan`.
    Scan,
    /// `touch` and `touch_many`.
    Touch,
    /// `increment`.
    Increment,
    /// `take`.
    Take,
    /// `clear`.
    Clear,
    /// `acquire` of a lock.
    Acquire,
    /// `renew` of a lock.
    Renew,
    /// `release` of a lock.
    Release,
}

impl Operation {
    /// Whether the operation may change the store.
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::Scan)
    }
}

/// What an interceptor is told of a call.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) operation: Operation,
}

/// What a store answers to a call.
pub(crate) trait Answer: Send + 'static {}

impl Answer for () {}
impl Answer for Counter {}
impl Answer for DeleteResult {}
impl Answer for Option<Entry> {}
impl Answer for Option<Stamp> {}
impl Answer for Outcome<()> {}
impl Answer for Outcome<Lease> {}
impl Answer for Page {}
impl Answer for PutResult {}
impl<T: Answer> Answer for Vec<Result<T>> {}

/// A layer that passes each call on unchanged, or not at all. See [`intercepting_store`].
pub(crate) trait Interceptor: fmt::Debug + Send + Sync + 'static {
    fn inner(&self) -> &Arc<dyn KeyValueStore>;

    /// Runs `proceed`, which does nothing until it is polled, at most once.
    fn around<'a, T: Answer>(
        &'a self,
        call: Call,
        proceed: BoxFuture<'a, Result<T>>,
    ) -> impl Future<Output = Result<T>> + Send + 'a;

    fn adjust(&self, capabilities: Capabilities) -> Capabilities {
        capabilities
    }

    /// Ends the layer's own background work, before the inner store closes.
    fn stop(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Passes a batch of `len` items through `layer`. If the layer fails it, each item has failed.
pub(crate) async fn around_batch<'a, T: Answer + Clone>(
    layer: &'a impl Interceptor,
    call: Call,
    len: usize,
    proceed: BoxFuture<'a, Vec<Result<T>>>,
) -> Vec<Result<T>> {
    let answers = layer.around(call, Box::pin(async { Ok(proceed.await) })).await;
    answers.unwrap_or_else(|error| vec![Err(error); len])
}

/// Implements [`KeyValueStore`] for an [`Interceptor`]. A blanket implementation would break the
/// orphan rule, and a wrapper type would show in every layer's public signature.
macro_rules! intercepting_store {
    ($layer:ty) => {
        const _: () = {
            use std::time::SystemTime;

            use kvbag_core::{Entry, Outcome, Result, store::*};
            use $crate::layer::intercept::{Call, Interceptor, Operation::*, around_batch};

            #[async_trait]
            #[deny(clippy::missing_trait_methods)]
            impl KeyValueStore for $layer {
                fn capabilities(&self) -> Capabilities {
                    self.adjust(self.inner().capabilities())
                }

                async fn get(&self, at: Address<'_>, how: &GetOptions) -> Result<Option<Entry>> {
                    self.around(Call { operation: Get }, self.inner().get(at, how)).await
                }

                async fn put(
                    &self,
                    at: Address<'_>,
                    value: &[u8],
                    how: &PutOptions,
                ) -> Result<PutResult> {
                    self.around(Call { operation: Put }, self.inner().put(at, value, how)).await
                }

                async fn delete(
                    &self,
                    at: Address<'_>,
                    how: &DeleteOptions,
                ) -> Result<DeleteResult> {
                    self.around(Call { operation: Delete }, self.inner().delete(at, how)).await
                }

                async fn scan(&self, target: ScanTarget<'_>, how: &ScanOptions) -> Result<Page> {
                    self.around(Call { operation: Scan }, self.inner().scan(target, how)).await
                }

                async fn touch(&self, at: Address<'_>, expiry: Expiry) -> Result<Option<Stamp>> {
                    self.around(Call { operation: Touch }, self.inner().touch(at, expiry)).await
                }

                async fn increment(
                    &self,
                    at: Address<'_>,
                    how: &IncrementOptions,
                ) -> Result<Counter> {
                    self.around(Call { operation: Increment }, self.inner().increment(at, how))
                        .await
                }

                async fn take(&self, at: Address<'_>) -> Result<Option<Entry>> {
                    self.around(Call { operation: Take }, self.inner().take(at)).await
                }

                async fn clear(&self, namespace: &str) -> Result<()> {
                    self.around(Call { operation: Clear }, self.inner().clear(namespace)).await
                }

                async fn get_many(
                    &self,
                    at: &[Address<'_>],
                    how: &GetOptions,
                ) -> Vec<Result<Option<Entry>>> {
                    let proceed = self.inner().get_many(at, how);
                    around_batch(self, Call { operation: Get }, at.len(), proceed).await
                }

                async fn put_many(
                    &self,
                    items: &[(Address<'_>, &[u8])],
                    how: &PutOptions,
                ) -> Vec<Result<PutResult>> {
                    let proceed = self.inner().put_many(items, how);
                    around_batch(self, Call { operation: Put }, items.len(), proceed).await
                }

                async fn delete_many(
                    &self,
                    at: &[Address<'_>],
                    how: &DeleteOptions,
                ) -> Vec<Result<DeleteResult>> {
                    let proceed = self.inner().delete_many(at, how);
                    around_batch(self, Call { operation: Delete }, at.len(), proceed).await
                }

                async fn touch_many(
                    &self,
                    at: &[Address<'_>],
                    expiry: Expiry,
                ) -> Vec<Result<Option<Stamp>>> {
                    let proceed = self.inner().touch_many(at, expiry);
                    around_batch(self, Call { operation: Touch }, at.len(), proceed).await
                }

                async fn acquire(
                    &self,
                    at: Address<'_>,
                    how: &LeaseOptions,
                ) -> Result<Outcome<Lease>> {
                    self.around(Call { operation: Acquire }, self.inner().acquire(at, how)).await
                }

                async fn renew(
                    &self,
                    at: Address<'_>,
                    how: &LeaseOptions,
                ) -> Result<Outcome<Lease>> {
                    self.around(Call { operation: Renew }, self.inner().renew(at, how)).await
                }

                async fn release(&self, at: Address<'_>, owner: Owner) -> Result<Outcome<()>> {
                    self.around(Call { operation: Release }, self.inner().release(at, owner)).await
                }

                fn now(&self) -> SystemTime {
                    self.inner().now()
                }

                async fn sleep_until(&self, time: SystemTime) {
                    self.inner().sleep_until(time).await;
                }

                fn usage(&self) -> Usage {
                    self.inner().usage()
                }

                async fn warnings(&self) -> Result<Vec<String>> {
                    self.inner().warnings().await
                }

                async fn close(&self) -> Result<()> {
                    self.stop().await;
                    self.inner().close().await
                }
            }
        };
    };
}

pub(crate) use intercepting_store;
