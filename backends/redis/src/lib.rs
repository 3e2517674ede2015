//! The Redis and Valkey backend of kvbag.
