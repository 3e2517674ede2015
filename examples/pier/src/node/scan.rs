use kvbag::{
    Result,
    dht::{Items, service::Share},
};

use super::Task;
use crate::{Row, program::Selection, wire::RowId};

/// The selected rows of this node's share of a table, not yet projected.
pub(super) struct Cursor<'a> {
    selection: &'a Selection,
    share: Share,
    items: Items,
    pub(super) unreadable: u64,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(task: Task<'_>, selection: &'a Selection) -> Self {
        let items = task.provider.lscan(&selection.table.namespace());
        Self { selection, share: task.share, items, unreadable: 0 }
    }

    pub(super) async fn next(&mut self) -> Result<Option<(RowId, Row)>> {
        while let Some(item) = self.items.try_next().await? {
            let (resource, instance) = (item.name().resource(), item.name().instance().get());
            if !self.share.contains(resource) {
                continue;
            }
            match self.selection.table.decode(resource, item.value()) {
                Some(row) if self.selection.selects(&row) => {
                    return Ok(Some((RowId(row[0].digest(), instance), row)));
                }
                Some(_) => {}
                None => self.unreadable += 1,
            }
        }
        Ok(None)
    }
}
