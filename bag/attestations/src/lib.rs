//! A bounded attestation store for consensus clients, on kvbag.
