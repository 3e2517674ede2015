//! One owner's dealings with the store about one lock.

use std::{sync::Arc, time::SystemTime};

use tokio::runtime::Handle;

use super::{Lock, LockOptions};
use crate::{
    Bag, ErrorKind, Outcome, Result,
    store::{Address, Lease, LeaseOptions, Owner},
    ttl::checked_duration,
};

/// Which lock, for whom and for how long.
pub(super) struct Request {
    pub(super) bag: Bag,
    pub(super) name: Vec<u8>,
    pub(super) lease: LeaseOptions,
}

impl Request {
    pub(super) fn address(&self) -> Result<Address<'_>> {
        self.bag.address_among_locks(&self.name)
    }

    /// How long a lease can be trusted if it was asked for at `sent`.
    pub(super) fn valid_until(&self, lease: Lease, sent: SystemTime) -> SystemTime {
        let asked = sent.checked_add(self.lease.ttl()).unwrap_or(sent);
        lease.deadline().to_time().map_or(asked, |granted| granted.min(asked))
    }

    async fn release(&self) -> Result<Outcome<()>> {
        self.bag.family().shared_store().release(self.address()?, self.lease.owner()).await
    }
}

/// A request that may hold the lease. If it is dropped while it may, it releases in the
/// background: that covers a dropped guard, a cancelled `lock` and a lost reply alike.
pub(super) struct Attempt {
    pub(super) request: Arc<Request>,
    pub(super) runtime: Handle,
    auto_renew: bool,
    may_hold: bool,
}

impl Attempt {
    pub(super) fn new(bag: &Bag, name: Vec<u8>, options: LockOptions) -> Result<Self> {
        let runtime = Handle::try_current()
            .map_err(|_| ErrorKind::InvalidConfig.because("locks need a Tokio runtime"))?;
        let lease = LeaseOptions::new(Owner::generate(), checked_duration(options.ttl())?);
        let request = Arc::new(Request { bag: bag.clone(), name, lease });
        Ok(Self { request, runtime, auto_renew: options.auto_renew(), may_hold: false })
    }

    /// Asks once. If another holds the lock, the attempt comes back to be used again.
    pub(super) async fn acquire(mut self) -> Result<Result<Lock, Self>> {
        let request = Arc::clone(&self.request);
        let (store, address) = (request.bag.open_store()?, request.address()?);
        let sent = store.now();
        self.may_hold = true;
        let outcome = match store.acquire(address, &request.lease).await {
            // Asking again is safe, as the store recognises its owner.
            Err(unclear) if unclear.kind() == ErrorKind::Indeterminate => {
                store.acquire(address, &request.lease).await.map_err(|_| unclear)?
            }
            clear => clear.inspect_err(|_| self.may_hold = false)?,
        };
        Ok(match outcome {
            Outcome::Applied(lease) => {
                let auto_renew = self.auto_renew;
                Ok(Lock::new(self, lease.token(), request.valid_until(lease, sent), auto_renew))
            }
            Outcome::Conflict => {
                self.may_hold = false;
                Err(self)
            }
        })
    }

    pub(super) async fn release(&mut self) -> Result<Outcome<()>> {
        self.request.bag.open_store()?;
        let outcome = self.request.release().await?;
        self.may_hold = false;
        Ok(outcome)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.may_hold || self.request.bag.open_store().is_err() {
            return;
        }
        let request = Arc::clone(&self.request);
        self.request.bag.family().spawn(&self.runtime, async move {
            // Past the TTL there is nothing left to release.
            if let Ok(Err(error)) =
                tokio::time::timeout(request.lease.ttl(), request.release()).await
            {
                tracing::debug!(%error, "a dropped lock was not released, and will run out");
            }
        });
    }
}
