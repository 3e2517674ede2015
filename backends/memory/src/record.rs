//! An entry's address and value, in one allocation.
//!
//! Small allocations that outlive their neighbours cut the freed heap into pieces. With a key and
//! a reference count beside each value, a ring whose values change in size takes 1.8 times its cap.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use kvbag_core::store::Address;

/// Up to here, copying a value costs less than sharing it between cores.
const LONGEST_COPIED: usize = 512;

/// The length of the key (2), the key and the value.
pub(crate) struct Record(Arc<[u8]>);

impl Record {
    #[inline]
    pub(crate) fn new(address: Address<'_>, value: &[u8]) -> Self {
        let key_len = address.encoded_len();
        let mut bytes = bytemuck::allocation::zeroed_arc_slice(2 + key_len + value.len());
        let mut rest = Arc::make_mut(&mut bytes);
        // The limits on names keep an address near 2 KiB at most.
        rest.put_u16_le(key_len as u16);
        address.encode_to(&mut rest);
        rest.copy_from_slice(value);
        Self(bytes)
    }

    /// The canonical encoding of the address.
    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        &self.0[2..self.value_start()]
    }

    #[inline]
    pub(crate) fn value(&self) -> Bytes {
        if self.value_len() <= LONGEST_COPIED {
            return Bytes::copy_from_slice(&self.0[self.value_start()..]);
        }
        Bytes::from_owner(Arc::clone(&self.0)).split_off(self.value_start())
    }

    #[inline]
    pub(crate) fn value_len(&self) -> usize {
        self.0.len() - self.value_start()
    }

    #[inline]
    fn value_start(&self) -> usize {
        2 + usize::from(u16::from_le_bytes([self.0[0], self.0[1]]))
    }
}
