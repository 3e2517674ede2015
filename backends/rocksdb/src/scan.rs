//! Scans. A cursor is the lowest key not yet looked at, so no iterator outlives its page.

use std::time::SystemTime;

use bytes::Bytes;
use kvbag_core::{
    Result,
    store::{Address, Cursor, Listed, Page, ScanOptions, ScanTarget},
};
use rocksdb::{DB, PrefixRange, ReadOptions};

use crate::{engine::translate, horizon::Reading, record::Record};

/// A page ends short once it has read this much, listed or not.
const MAX_READ_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Entries,
    Groups,
    Namespaces,
}

/// One page's worth of a scan, in a form that can move to a blocking thread.
#[derive(Clone)]
pub(crate) struct Scan {
    listing: Listing,
    prefix: Vec<u8>,
    options: ScanOptions,
}

impl Scan {
    pub(crate) fn new(target: ScanTarget<'_>, options: &ScanOptions) -> Result<Self> {
        let mut prefix = target.encoded_prefix();
        let listing = match target {
            ScanTarget::Entries { .. } => {
                prefix.extend_from_slice(options.prefix());
                Listing::Entries
            }
            ScanTarget::Groups { .. } => Listing::Groups,
            ScanTarget::Namespaces => Listing::Namespaces,
        };
        if options.cursor().is_some_and(|cursor| !cursor.as_bytes().starts_with(&prefix)) {
            return Err(Cursor::malformed());
        }
        Ok(Self { listing, prefix, options: options.clone() })
    }

    /// Lists what is live at `now`. `horizon` must have been read before this call.
    pub(crate) fn page(
        &self,
        db: &DB,
        now: SystemTime,
        horizon: SystemTime,
    ) -> Result<Reading<Page>> {
        let mut range = ReadOptions::default();
        range.set_iterate_range(PrefixRange(self.prefix.as_slice()));
        let mut records = db.raw_iterator_opt(range);
        records.seek(self.options.cursor().map_or(self.prefix.as_slice(), Cursor::as_bytes));

        let (mut page, mut read, mut resume) = (Page::default(), 0, Vec::new());
        while let Some((key, stored)) = records.item() {
            if page.is_full(&self.options) || read >= MAX_READ_BYTES {
                return Ok(Reading::Final(page.with_next(Cursor::new(resume))));
            }
            read += key.len() + stored.len();
            let record = Record::decode(stored);
            // A corrupt record is listed, so that it can be found and deleted.
            let deadline = record.as_ref().ok().map(|record| record.stamp.deadline());
            let expired_by = |time| deadline.is_some_and(|deadline| deadline.has_passed(time));
            if expired_by(now) && !expired_by(horizon) {
                return Ok(Reading::Unsettled);
            }

            // A key that is no address is another program's, and in no namespace.
            let address = Address::decode(key).ok().filter(|_| !expired_by(now));
            if let Some(name) = address.and_then(|address| self.name(address)) {
                page.push(if self.listing == Listing::Entries && !self.options.is_names_only() {
                    Listed::new(name, record.map(Record::to_entry))
                } else {
                    Listed::name_only(name)
                });
            }
            if let Some(address) = address.filter(|_| self.listing != Listing::Entries) {
                resume = self.past_group_or_namespace(address);
                records.seek(&resume);
            } else {
                resume.clear();
                resume.extend(key.iter().chain(&[0]));
                records.next();
            }
        }
        records.status().map_err(translate)?;
        Ok(Reading::Final(page))
    }

    fn name(&self, address: Address<'_>) -> Option<Bytes> {
        let name = match self.listing {
            Listing::Entries => address.name(),
            Listing::Groups => {
                ScanTarget::Groups { namespace: address.namespace() }.name_for(address)?
            }
            Listing::Namespaces => address.namespace().as_bytes(),
        };
        name.starts_with(self.options.prefix()).then(|| Bytes::copy_from_slice(name))
    }

    /// The lowest key above every address that is listed under the same name as `address`.
    fn past_group_or_namespace(&self, address: Address<'_>) -> Vec<u8> {
        let (namespace, space) = (address.namespace(), address.space());
        let mut prefix = ScanTarget::Entries { namespace, space }.encoded_prefix();
        if self.listing == Listing::Namespaces {
            prefix.truncate(1 + namespace.len());
        }
        // The first byte is a namespace's length, which is never 0xFF, so there is a bound.
        rocksdb::IterateBounds::into_bounds(PrefixRange(prefix)).1.unwrap_or(vec![u8::MAX])
    }
}
