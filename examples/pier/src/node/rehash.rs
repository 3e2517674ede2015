//! Sends rows to the nodes where their join values belong, by putting them in a namespace of the
//! query's own. They expire with the query, so nobody has to clean up.

use kvbag::{
    Result,
    dht::{InstanceId, Resource},
};

use super::{BATCH, Task, scan::Cursor};
use crate::{
    Strategy,
    bloom::Bloom,
    program::Join,
    wire::{self, Body, Tally, Tuple},
};

pub(super) async fn summarize(task: Task<'_>, join: &Join) -> Result<Tally> {
    let bytes = if let Strategy::Bloom { bytes } = join.strategy { bytes } else { 0 };
    let mut filters = [bytes; 2].map(Bloom::new);
    for (side, filter) in filters.iter_mut().enumerate() {
        let mut cursor = Cursor::new(task, &join.sides[side]);
        while let Some((_, row)) = cursor.next().await? {
            filter.insert(&row[join.on[side]]);
        }
    }
    Ok(Tally { filters: Some(filters), ..Tally::default() })
}

pub(super) async fn rehash(task: Task<'_>, join: &Join, filter: &Bloom) -> Result<Tally> {
    let (namespace, mut batch, mut tally) = (task.query.namespace(), Vec::new(), Tally::default());
    let put = async |batch: Vec<_>| {
        let stored = task.provider.put_many(batch, task.timeout).await;
        stored.into_iter().try_for_each(|copies| copies.map(drop))
    };
    for (side, selection) in join.sides.iter().enumerate() {
        let mut cursor = Cursor::new(task, selection);
        while let Some((id, row)) = cursor.next().await? {
            let key = row[join.on[side]].clone();
            if !filter.may_contain(&key) {
                continue;
            }
            let body = match join.strategy {
                Strategy::SymmetricSemiJoin => Body::Reference(id),
                _ => Body::Projected(selection.project(&row)),
            };
            let name = Resource::new(&namespace, key.digest())?.instance(InstanceId::random());
            batch.push((name, wire::encode(&Tuple { is_right: side == 1, key, body })?));
            tally.rehashed += 1;
            if batch.len() == BATCH {
                put(std::mem::take(&mut batch)).await?;
            }
        }
        tally.unreadable += cursor.unreadable;
    }
    put(batch).await.map(|()| tally)
}
