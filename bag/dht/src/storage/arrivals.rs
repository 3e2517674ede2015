//! The streams of `new_data`.

use std::{
    collections::HashMap,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kvbag_core::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::Item;

/// The items that arrive in one namespace, as a [`Stream`], from
/// [`new_data`](super::StorageManager::new_data). It ends when the manager closes.
#[must_use = "a reader that is never polled only lags"]
pub struct NewData(BoxStream<'static, Result<Item, Lagged>>);

/// A reader of [`NewData`] was too slow, and goes on with later items. `lscan` finds the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reader lagged and missed {missed} arrivals")]
pub struct Lagged {
    missed: u64,
}

impl Lagged {
    /// How many arrivals were skipped.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

impl Stream for NewData {
    type Item = Result<Item, Lagged>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for NewData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewData").finish_non_exhaustive()
    }
}

/// A channel for each namespace, so that a busy one cannot make the readers of another lag.
pub(super) struct Arrivals {
    buffer: usize,
    /// `None` once closed.
    channels: Mutex<Option<HashMap<String, broadcast::Sender<Item>>>>,
}

impl Arrivals {
    pub(super) fn new(buffer: usize) -> Self {
        Self { buffer, channels: Mutex::new(Some(HashMap::new())) }
    }

    pub(super) fn subscribe(&self, namespace: &str) -> Result<NewData> {
        let mut channels = self.channels.lock();
        let closed = || ErrorKind::Closed.because("the storage manager was closed");
        let channels = channels.as_mut().ok_or_else(closed)?;
        channels.retain(|_, channel| channel.receiver_count() > 0);
        let channel = channels.entry(namespace.to_owned());
        let receiver = channel.or_insert_with(|| broadcast::Sender::new(self.buffer)).subscribe();
        let arrivals = stream::unfold(receiver, |mut receiver| async {
            match receiver.recv().await {
                Ok(item) => Some((Ok(item), receiver)),
                Err(RecvError::Lagged(missed)) => Some((Err(Lagged { missed }), receiver)),
                Err(RecvError::Closed) => None,
            }
        });
        Ok(NewData(arrivals.fuse().boxed()))
    }

    pub(super) fn announce(&self, item: &Item) {
        let namespace = item.name.resource().namespace();
        if let Some(channels) = &mut *self.channels.lock()
            && channels.get(namespace).is_some_and(|channel| channel.send(item.clone()).is_err())
        {
            channels.remove(namespace);
        }
    }

    pub(super) fn close(&self) {
        self.channels.lock().take();
    }
}
