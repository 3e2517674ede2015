//! The join that moves only the right table's rows, and only those that are asked for.

use std::collections::HashMap;

use kvbag::Result;

use super::{BATCH, Task, output::Output, scan::Cursor};
use crate::{Row, Value, program::Join, wire::Tally};

pub(super) async fn join(task: Task<'_>, join: &Join, output: &mut Output<'_>) -> Result<Tally> {
    let (mut cursor, mut by_key) = (Cursor::new(task, &join.sides[0]), HashMap::<_, Vec<_>>::new());
    while let Some((_, row)) = cursor.next().await? {
        by_key.entry(row[join.on[0]].clone()).or_default().push(join.sides[0].project(&row));
    }
    let (right, by_key): (_, Vec<(Value, Vec<Row>)>) = (&join.sides[1], Vec::from_iter(by_key));
    let mut unreadable = cursor.unreadable;
    for batch in by_key.chunks(BATCH) {
        let resources = batch.iter().map(|(key, _)| right.table.resource(key));
        let fetched = task.provider.get_many(&resources.collect::<Result<Vec<_>>>()?).await;
        for ((key, lefts), items) in batch.iter().zip(fetched) {
            for item in items? {
                match right.table.decode(item.name().resource(), item.value()) {
                    Some(row) if row[0] == *key && right.selects(&row) => {
                        let row = right.project(&row);
                        for left in lefts {
                            output.push([&left[..], &row].concat()).await?;
                        }
                    }
                    Some(_) => {}
                    None => unreadable += 1,
                }
            }
        }
    }
    Ok(Tally { unreadable, ..Tally::default() })
}
