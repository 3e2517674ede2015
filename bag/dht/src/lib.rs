//! A DHT storage manager and provider, on kvbag.
