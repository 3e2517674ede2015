//! The adapter, on records made here and on real discv5 nodes that listen on loopback.

#![cfg(test)]

mod lookups;
mod records;
