//! Stores that wrap other stores.

pub(crate) mod intercept;
