//! The record store under faults and against kad's own, and the routing on loopback.
#![allow(clippy::unwrap_used)]

mod cluster;
mod late;
mod model;
mod records;
mod routing;

use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);
