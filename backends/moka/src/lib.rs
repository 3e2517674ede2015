//! The moka cache backend of kvbag.
