//! The in-memory and ring buffer backend of kvbag.
