use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use kvbag::{Version, store::StoreUrl};
use scylla::{
    client::{session::Session, session_builder::SessionBuilder},
    response::query_result::QueryResult,
    statement::{Consistency, prepared::PreparedStatement},
    value::{CqlValue, Row},
};

use crate::{
    Plan,
    backend::{Backend, Ours, fill},
    data::{TTL, expect_hit, key, value},
    rounds::Comparison,
};

/// The least table that has versions, and the statements that a program would prepare for it.
struct Raw {
    session: Session,
    serial_read: PreparedStatement,
    set: PreparedStatement,
    cas: PreparedStatement,
    plain_write: PreparedStatement,
}

impl Raw {
    async fn create(name: &str) -> Result<Self> {
        let servers = Backend::Cassandra.server_url()?.parse::<StoreUrl>()?.servers(9042)?;
        let nodes = servers.endpoints().iter().map(ToString::to_string);
        let session = SessionBuilder::new().known_nodes(nodes).build().await?;
        let table = format!("{}.{name}_raw", servers.path().context("the URL has no keyspace")?);
        for table in [&table, &format!("{table}_plain")] {
            let columns = "(key text PRIMARY KEY, version blob, value blob)";
            session.query_unpaged(format!("CREATE TABLE {table} {columns}"), ()).await?;
        }
        let update = |table: &str, condition| {
            let (ttl, columns) = (TTL.as_secs(), "version = ?, value = ?");
            format!("UPDATE {table} USING TTL {ttl} SET {columns} WHERE key = ? {condition}")
        };
        let read = format!("SELECT version, value FROM {table} WHERE key = ?");
        let mut serial_read = session.prepare(read).await?;
        serial_read.set_consistency(Consistency::LocalSerial);
        Ok(Self {
            serial_read,
            set: session.prepare(update(&table, "IF version != ?")).await?,
            cas: session.prepare(update(&table, "IF version = ?")).await?,
            plain_write: session.prepare(update(&format!("{table}_plain"), "")).await?,
            session,
        })
    }

    async fn get(&self, key: &str) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let result = self.session.execute_unpaged(&self.serial_read, (key,)).await?;
        Ok(result.into_rows_result()?.maybe_first_row()?)
    }

    async fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        let new = Version::generate().to_bytes();
        let result = self.session.execute_unpaged(&self.set, (new, value, key, new)).await?;
        ensure!(was_applied(result)?, "an unconditional write was not applied");
        Ok(())
    }

    async fn try_increment(&self, key: &str) -> Result<bool> {
        let (old, count) = self.get(key).await?.context("the counter is gone")?;
        let count = (str::from_utf8(&count)?.parse::<i64>()? + 1).to_string();
        let values = (Version::generate().to_bytes(), count.as_bytes(), key, old);
        was_applied(self.session.execute_unpaged(&self.cas, values).await?)
    }
}

fn was_applied(result: QueryResult) -> Result<bool> {
    let row: Row = result.into_rows_result()?.first_row()?;
    Ok(row.columns.first() == Some(&Some(CqlValue::Boolean(true))))
}

pub async fn compare(ours: &Ours, plan: Plan) -> Result<Vec<Comparison>> {
    let (load, bag, raw) = (ours.load, &ours.bag, Arc::new(Raw::create(&ours.name).await?));
    fill(load, async |at| raw.set(key(at), value(at)).await).await?;
    raw.set("hot", b"0").await?;
    let raw_get = contender!(load, [raw], |task| {
        expect_hit(raw.get(key(task.pick())).await?.map(|(_, found)| found.len()))?
    });
    let raw_set = contender!(load, [raw], |task| {
        let at = task.pick();
        raw.set(key(at), value(at)).await?
    });
    let plain_write = contender!(load, [raw], |task| {
        let (at, version) = (task.pick(), Version::generate().to_bytes());
        raw.session.execute_unpaged(&raw.plain_write, (version, value(at), key(at))).await?
    });
    let counter = contender!(load, [bag], |task| bag.increment("hot", 1, TTL).await?);
    // Under contention a timeout is one more way to lose.
    let raw_counter = contender!(load, [raw], |task| {
        while !raw.try_increment("hot").await.unwrap_or(false) && !task.is_over() {}
    });

    // A round must hold many of the peer's increments, and outlast the server's pauses.
    let plan = Plan { round: plan.round.max(Duration::from_secs(1)), ..plan };
    Ok(vec![
        plan.thrice().compare("cassandra_get_vs_raw", 0.9, &ours.get(load), &raw_get).await?,
        plan.thrice().compare("cassandra_set_vs_raw", 0.9, &ours.set(load), &raw_set).await?,
        plan.compare("cassandra_hot_counter_vs_raw", 30.0, &counter, &raw_counter).await?,
        plan.compare("cassandra_lwt_vs_plain_write", None, &raw_set, &plain_write).await?,
    ])
}
