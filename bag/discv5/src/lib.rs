//! Connects the discovery cache of kvbag to discv5.
