//! Stores that wrap other stores. Each passes the conformance suite, and they stack in any order.
//!
//! | Layer | Cargo feature | What it adds |
//! |---|---|---|
//! | [`Tiered`] | none | A near cache for stale-ok reads. |
//! | `Traced` | `tracing` | A span for each call. |
//! | `Metered` | `metrics` | Latency, hits, conflicts, errors and evictions. |

pub(crate) mod call;
pub(crate) mod intercept;
#[cfg(feature = "metrics")]
mod metered;
#[cfg(any(feature = "metrics", feature = "tracing"))]
mod tally;
mod tiered;
#[cfg(feature = "tracing")]
mod traced;

#[cfg(feature = "metrics")]
pub use metered::Metered;
pub use tiered::Tiered;
#[cfg(feature = "tracing")]
pub use traced::Traced;
