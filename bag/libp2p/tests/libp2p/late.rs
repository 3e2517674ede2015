//! A store in which a write can land after its caller has given up on it.

use std::{fmt, sync::Arc};

use futures::future::BoxFuture;
use kvbag::{Entry, ErrorKind, KeyValueStore, Result, store::*};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(crate) struct Late {
    inner: Arc<dyn KeyValueStore>,
    catcher: Mutex<Option<oneshot::Sender<BoxFuture<'static, ()>>>>,
}

impl Late {
    pub(crate) fn new(inner: Arc<dyn KeyValueStore>) -> Arc<Self> {
        Arc::new(Self { inner, catcher: Mutex::default() })
    }

    /// Holds back the next write to a group. It lands when the received future is awaited.
    pub(crate) fn catch(&self) -> oneshot::Receiver<BoxFuture<'static, ()>> {
        let (catcher, caught) = oneshot::channel();
        *self.catcher.lock() = Some(catcher);
        caught
    }
}

impl fmt::Debug for Late {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl KeyValueStore for Late {
    fn capabilities(&self) -> Capabilities {
        self.inner.capabilities()
    }

    async fn get(&self, at: Address<'_>, how: &GetOptions) -> Result<Option<Entry>> {
        self.inner.get(at, how).await
    }

    async fn put(&self, at: Address<'_>, value: &[u8], how: &PutOptions) -> Result<PutResult> {
        let Space::Group(group) = at.space() else { return self.inner.put(at, value, how).await };
        let Some(catcher) = self.catcher.lock().take() else {
            return self.inner.put(at, value, how).await;
        };
        let (namespace, group, name) =
            (at.namespace().to_owned(), group.to_vec(), at.name().to_vec());
        let (inner, value, how) = (Arc::clone(&self.inner), value.to_vec(), *how);
        let _ = catcher.send(Box::pin(async move {
            let at = Address::new(&namespace, Space::Group(&group), &name).unwrap();
            let _ = inner.put(at, &value, &how).await.unwrap();
        }));
        Err(ErrorKind::Indeterminate.because("the write is held back"))
    }

    async fn delete(&self, at: Address<'_>, how: &DeleteOptions) -> Result<DeleteResult> {
        self.inner.delete(at, how).await
    }

    async fn scan(&self, target: ScanTarget<'_>, how: &ScanOptions) -> Result<Page> {
        self.inner.scan(target, how).await
    }
}
