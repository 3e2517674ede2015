use std::sync::Arc;

use kvbag_core::{
    Bag, Error, ErrorKind, KeyValueStore, Result,
    store::{IntoStore, StoreUrl},
};

/// Opens the store that `url` names, and returns its root handle.
///
/// | URL | Cargo feature | What it is |
/// |---|---|---|
/// | `memory://?bytes=256MiB` | none | Bounded. Refuses writes when full. |
/// | `ring://?entries=4096&bytes=64MiB` | none | Bounded. Evicts the oldest entry. |
/// | `moka://?bytes=64MiB` | `moka` | A cache that keeps what is used. |
/// | `rocksdb:///var/lib/app`, `rocksdb://./data` | `rocksdb` | Durable, for one process. |
/// | `redis://`, `rediss://`, `redis+cluster://`, `redis+sentinel://` | `redis` | Redis 7+ and Valkey. |
/// | `cassandra://host1,host2/keyspace?datacenter=dc1` | `cassandra` | Apache Cassandra. |
///
/// An unknown scheme or option is [`InvalidConfig`](ErrorKind::InvalidConfig), with a list of the
/// known ones. So is a scheme whose feature is off, with the feature's name.
pub async fn open(url: &str) -> Result<Bag> {
    Ok(Bag::new(open_store(url).await?))
}

/// Like [`open`], and returns the store itself, for a layer or [`Bag::builder`].
pub async fn open_store(url: &str) -> Result<Arc<dyn KeyValueStore>> {
    let url: StoreUrl = url.parse()?;
    // `redis+cluster` and the like are a backend's own business.
    Ok(match url.scheme().split('+').next().unwrap_or_default() {
        "memory" | "ring" => {
            crate::memory::MemoryConfig::from_url(&url)?.open().await?.into_store()
        }
        #[cfg(feature = "moka")]
        "moka" => crate::moka::MokaConfig::from_url(&url)?.open().await?.into_store(),
        #[cfg(feature = "rocksdb")]
        "rocksdb" => crate::rocksdb::RocksDbConfig::from_url(&url)?.open().await?.into_store(),
        #[cfg(feature = "redis")]
        "redis" | "rediss" => crate::redis::RedisConfig::from_url(&url)?.open().await?.into_store(),
        #[cfg(feature = "cassandra")]
        "cassandra" => {
            crate::cassandra::CassandraConfig::from_url(&url)?.open().await?.into_store()
        }
        other => return Err(not_built_in(&url, other)),
    })
}

fn not_built_in(url: &StoreUrl, backend: &str) -> Error {
    let scheme = url.scheme();
    let needs = |feature| format!("{scheme}:// needs kvbag's Cargo feature `{feature}`");
    ErrorKind::InvalidConfig.because(match backend {
        "moka" | "rocksdb" | "redis" | "cassandra" => needs(backend),
        "rediss" => needs("redis"),
        _ => format!(
            "there is no backend for {scheme}://; the schemes are memory, ring, moka, rocksdb, \
             redis, rediss, redis+cluster, redis+sentinel and cassandra"
        ),
    })
}
