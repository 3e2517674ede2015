//! A peer discovery cache and candidate dispenser, on kvbag.
