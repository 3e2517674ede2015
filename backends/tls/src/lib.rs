//! The TLS settings that kvbag's Redis and Cassandra backends share.
//!
//! **Internal.** Do not depend on this crate: it names `rustls`, and any release may change it.
//! Use the setters of `RedisConfig` and `CassandraConfig`.

mod client;
mod settings;

pub use settings::Tls;
