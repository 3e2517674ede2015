//! One key-value store with TTL, compare-and-swap and locks, the same on every backend.
