use anyhow::Result;
use bytes::Bytes;
use redis::aio::MultiplexedConnection;

use super::opendal_get;
use crate::{
    Plan,
    backend::{Backend, Ours, fill},
    data::{TTL, expect_hit, key, value},
    rounds::Comparison,
};

pub async fn connect() -> Result<MultiplexedConnection> {
    let client = redis::Client::open(Backend::Redis.server_url()?)?;
    Ok(client.get_multiplexed_async_connection().await?)
}

async fn set(connection: &mut MultiplexedConnection, at: usize) -> Result<()> {
    let millis = TTL.as_millis() as u64;
    let mut command = redis::cmd("SET");
    Ok(command.arg(key(at)).arg(value(at)).arg("PX").arg(millis).exec_async(connection).await?)
}

pub async fn compare(ours: &Ours, plan: Plan) -> Result<Vec<Comparison>> {
    let (load, raw) = (ours.load, connect().await?);
    fill(load, async |at| set(&mut raw.clone(), at).await).await?;
    let raw_get = contender!(load, [raw], |task| {
        let mut command = redis::cmd("GET");
        let found: Option<Bytes> = command.arg(key(task.pick())).query_async(&mut raw).await?;
        expect_hit(found.map(|found| found.len()))?
    });
    let raw_set = contender!(load, [raw], |task| set(&mut raw, task.pick()).await?);

    let service = opendal::services::Redis::default().endpoint(&Backend::Redis.server_url()?);
    let service = service.root("/opendal").default_ttl(TTL).connection_pool_max_size(load.tasks);
    let opendal = opendal_get(service, load).await?;
    let plan = plan.thrice();
    Ok(vec![
        plan.compare("redis_get_vs_raw", 0.9, &ours.get(load), &raw_get).await?,
        plan.compare("redis_set_vs_raw", 0.9, &ours.set(load), &raw_set).await?,
        plan.compare("redis_get_vs_opendal", 5.0, &ours.get(load), &opendal).await?,
    ])
}
