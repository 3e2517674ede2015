//! The test suite that proves a kvbag backend.
