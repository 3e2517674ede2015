//! The RocksDB backend of kvbag.
