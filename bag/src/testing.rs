//! Tools for testing a program's own handling of time and outages.

use std::sync::Arc;

use futures::future::{self, BoxFuture};
pub use kvbag_core::ManualClock;
use kvbag_core::{ErrorKind, KeyValueStore, Result, store::IntoStore};
use parking_lot::Mutex;

pub use crate::layer::call::Operation;
use crate::layer::{
    call::{Answer, Call},
    intercept::{Interceptor, intercepting_store},
};

/// A way in which [`Faulty`] makes a call go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The call is not applied, and fails with this kind of error.
    FailBefore(ErrorKind),
    /// The call is applied and its reply is lost. A write fails as
    /// [`Indeterminate`](ErrorKind::Indeterminate), a read as
    /// [`Unavailable`](ErrorKind::Unavailable).
    ApplyThenFail,
    /// The call is not applied, and never returns.
    Hang,
    /// The call is applied, and never returns.
    ApplyThenHang,
}

impl Fault {
    /// A store that is down.
    pub const UNAVAILABLE: Self = Self::FailBefore(ErrorKind::Unavailable);
}

type Script = Box<dyn FnMut(Operation) -> Option<Fault> + Send>;

/// A layer that fails on demand. Keep a clone to steer it: clones share their faults.
///
/// ```
/// use kvbag::{Bag, ErrorKind, Ttl, testing::{Fault, Faulty}};
///
/// # #[tokio::main] async fn main() -> kvbag::Result<()> {
/// let faulty = Faulty::new(kvbag::open_store("memory://").await?);
/// let bag = Bag::new(faulty.clone());
///
/// faulty.fail_next(Fault::ApplyThenFail);
/// let error = bag.add("order", "placed", Ttl::Forever).await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Indeterminate);
/// assert_eq!(bag.get("order").await?.unwrap(), "placed");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Faulty {
    inner: Arc<dyn KeyValueStore>,
    script: Arc<Mutex<Script>>,
}

impl Faulty {
    /// Wraps a store. It works until it is told to fail.
    pub fn new(store: impl IntoStore) -> Self {
        Self { inner: store.into_store(), script: Arc::new(Mutex::new(Box::new(|_| None))) }
    }

    /// Fails the next call, and none after it.
    pub fn fail_next(&self, fault: Fault) {
        let mut once = Some(fault);
        self.fail_when(move |_| once.take());
    }

    /// Fails every call until [`heal`](Self::heal).
    pub fn fail_all(&self, fault: Fault) {
        self.fail_when(move |_| Some(fault));
    }

    /// Asks `script` what to do with each call, in place of any earlier instruction. It runs under
    /// the layer's lock, so it must not steer this layer itself.
    pub fn fail_when(&self, script: impl FnMut(Operation) -> Option<Fault> + Send + 'static) {
        *self.script.lock() = Box::new(script);
    }

    /// Lets new calls through. Those that hang go on hanging.
    pub fn heal(&self) {
        self.fail_when(|_| None);
    }
}

impl Interceptor for Faulty {
    fn inner(&self) -> &Arc<dyn KeyValueStore> {
        &self.inner
    }

    async fn around<'a, T: Answer>(
        &'a self,
        call: Call<'a>,
        proceed: BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let fault = self.script.lock()(call.operation);
        let kind = match fault {
            None => return proceed.await,
            Some(Fault::FailBefore(kind)) => kind,
            Some(Fault::ApplyThenFail) => {
                let _ = proceed.await;
                if call.operation.is_write() {
                    ErrorKind::Indeterminate
                } else {
                    ErrorKind::Unavailable
                }
            }
            Some(Fault::Hang) => future::pending().await,
            Some(Fault::ApplyThenHang) => {
                let _ = proceed.await;
                future::pending().await
            }
        };
        Err(kind.because("a fault was injected"))
    }
}

intercepting_store!(Faulty);

impl std::fmt::Debug for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Faulty").field("inner", &self.inner).finish_non_exhaustive()
    }
}
