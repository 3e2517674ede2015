use std::{cell::Cell, fmt, str::FromStr};

use crate::{Error, ErrorKind, Result};

/// Names one state of one entry. No version is issued twice.
///
/// Versions have no order. The text form is 32 hexadecimal digits, fit for an ETag.
///
/// ```
/// # use kvbag_core::Version;
/// let version = Version::generate();
/// assert_eq!(version.to_string().parse::<Version>()?, version);
/// # Ok::<(), kvbag_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version([u8; 16]);

impl Version {
    /// Makes a version that has never been issued.
    ///
    /// Each thread counts up from a random 128-bit start, so uniqueness needs neither stored
    /// state nor a clock, and holds across restarts and hosts.
    pub fn generate() -> Self {
        thread_local!(static NEXT: Cell<u128> = Cell::new(rand::random()));
        NEXT.with(|next| Self(next.replace(next.get().wrapping_add(1)).to_be_bytes()))
    }

    /// Reads a version back from [`to_bytes`](Self::to_bytes).
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The form that a backend stores.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Version({self})")
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        hex::FromHex::from_hex(text)
            .map(Self)
            .map_err(|_| ErrorKind::InvalidInput.because("a version is 32 hexadecimal digits"))
    }
}
