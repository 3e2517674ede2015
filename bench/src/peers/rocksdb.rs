use std::{path::Path, sync::Arc};

use anyhow::Result;
use rocksdb::{BlockBasedOptions, Cache, DB, DBCompressionType, Options, WriteOptions};
use tokio::task::spawn_blocking;

use crate::{
    Plan,
    backend::{self, Ours, scratch_directory},
    contender::Load,
    data::{expect_hit, key, value},
    rounds::Comparison,
};

/// RocksDB's advice for a start, within the 64 MiB that the backend has by default.
fn open(path: &Path) -> Result<Arc<DB>> {
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(&Cache::new_hyper_clock_cache(32 << 20, 0));
    tables.set_bloom_filter(10.0, false);
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(16 << 20);
    options.set_block_based_table_factory(&tables);
    Ok(Arc::new(DB::open(&options, path)?))
}

fn get(db: &DB, at: usize) -> Result<()> {
    expect_hit(db.get(key(at))?.map(|found| found.len()))
}

fn synced_set(db: &DB, at: usize) -> Result<()> {
    let mut options = WriteOptions::default();
    options.set_sync(true);
    Ok(db.put_opt(key(at), value(at), &options)?)
}

pub async fn compare(ours: &Ours, plan: Plan) -> Result<Vec<Comparison>> {
    let (load, directory) = (ours.load, scratch_directory()?);
    let db = open(&directory.path().join("raw"))?;
    (0..load.keys).try_for_each(|at| db.put(key(at), value(at)))?;
    // Ours has been reopened, so both stores have their data in tables.
    db.flush()?;
    // Two tasks that never wait are two threads.
    let raw_get = contender!(load.with_tasks(2), [db], |task| get(&db, task.pick())?);
    let raw_set = contender!(load.with_tasks(2), [db], |task| {
        let at = task.pick();
        db.put(key(at), value(at))?
    });
    let spawned_get = contender!(load, [db], |task| {
        let (db, at) = (Arc::clone(&db), task.pick());
        spawn_blocking(move || get(&db, at)).await??
    });

    let each_timed = Load { timed_one_in: 1, ..load };
    let synced = format!("rocksdb://{}/synced", directory.path().display());
    let synced = kvbag::open(&synced).await?.namespace("bench")?;
    let synced_db = open(&directory.path().join("raw-synced"))?;
    let spawned_set = contender!(each_timed, [synced_db], |task| {
        let (db, at) = (Arc::clone(&synced_db), task.pick());
        spawn_blocking(move || synced_set(&db, at)).await??
    });
    let our_synced_set = backend::set(&synced, each_timed);

    // Reads come first, while the two stores have had the same writes.
    let comparisons = vec![
        plan.compare("rocksdb_get_vs_raw", 0.7, &ours.get(load), &raw_get).await?,
        plan.compare("rocksdb_get_vs_spawn_blocking", 6.0, &ours.get(load), &spawned_get).await?,
        plan.compare("rocksdb_set_vs_raw", 0.7, &ours.set(load), &raw_set).await?,
        plan.compare("rocksdb_synced_set_vs_spawn_blocking", 2.0, &our_synced_set, &spawned_set)
            .await?,
    ];
    synced.close().await?;
    Ok(comparisons)
}
