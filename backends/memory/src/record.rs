//! An entry's address and value, in one allocation.
//!
//! Small allocations that outlive their neighbours cut the freed heap into pieces. With a key and
//! a reference count beside each value, a ring whose values change in size takes 1.8 times its cap.

use std::sync::Arc;

use bytes::Bytes;
use kvbag_core::store::Address;

/// Up to here, copying a value costs less than sharing it between cores.
const LONGEST_COPIED: usize = 512;

pub(crate) struct Record {
    bytes: Arc<[u8]>,
    key_len: usize,
}

impl Record {
    #[inline]
    pub(crate) fn new(address: Address<'_>, value: &[u8]) -> Self {
        let key_len = address.encoded_len();
        let mut bytes = bytemuck::allocation::zeroed_arc_slice(key_len + value.len());
        let (mut key, rest) = Arc::make_mut(&mut bytes).split_at_mut(key_len);
        address.encode_to(&mut key);
        rest.copy_from_slice(value);
        Self { bytes, key_len }
    }

    /// The canonical encoding of the address.
    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        &self.bytes[..self.key_len]
    }

    #[inline]
    pub(crate) fn value(&self) -> Bytes {
        if self.value_len() <= LONGEST_COPIED {
            return Bytes::copy_from_slice(&self.bytes[self.key_len..]);
        }
        Bytes::from_owner(Arc::clone(&self.bytes)).split_off(self.key_len)
    }

    #[inline]
    pub(crate) fn value_len(&self) -> usize {
        self.bytes.len() - self.key_len
    }
}
