use std::collections::HashSet;

use kvbag::{
    Bytes, ErrorKind, Result,
    dht::{InstanceId, ItemName, Resource},
};
use serde::{Deserialize, Serialize};

use crate::{Kind, Row, Value, value::conforms, wire};

pub(crate) const MAX_COLUMNS: usize = 64;
const MAX_NAME_LEN: usize = 64;

/// Leaves room for a row and its join key together in one item of the default quota.
const MAX_ROW_LEN: usize = 16 << 10;

/// A table's name and columns. There is no catalogue: publishers and plans carry this.
///
/// The first column is the **key**, which decides where a row is kept. It need not be unique.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub(crate) name: String,
    pub(crate) columns: Vec<(String, Kind)>,
}

impl Table {
    /// A table has 1 to 64 columns, and names are 1 to 64 bytes. That is checked when it is used.
    pub fn new<'a>(name: &str, columns: impl IntoIterator<Item = (&'a str, Kind)>) -> Self {
        let columns = columns.into_iter().map(|(name, kind)| (name.to_owned(), kind)).collect();
        Self { name: name.to_owned(), columns }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let names: HashSet<_> = self.columns.iter().map(|(name, _)| name).collect();
        let is_fit = |name: &String| (1..=MAX_NAME_LEN).contains(&name.len());
        let problem = if !is_fit(&self.name) || !names.iter().copied().all(is_fit) {
            format!("the name of a table or column must be 1 to {MAX_NAME_LEN} bytes long")
        } else if !(1..=MAX_COLUMNS).contains(&self.columns.len()) {
            format!("the table {:?} must have 1 to {MAX_COLUMNS} columns", self.name)
        } else if names.len() < self.columns.len() {
            format!("the table {:?} has two columns of one name", self.name)
        } else {
            return Ok(());
        };
        Err(ErrorKind::InvalidInput.because(problem))
    }

    pub(crate) fn column(&self, name: &str) -> Result<(usize, Kind)> {
        let at = self.columns.iter().position(|(it, _)| it == name).ok_or_else(|| {
            let problem = format!("the table {:?} has no column {name:?}", self.name);
            ErrorKind::InvalidInput.because(problem)
        })?;
        Ok((at, self.columns[at].1))
    }

    pub(crate) fn namespace(&self) -> String {
        format!("t/{}", self.name)
    }

    pub(crate) fn resource(&self, key: &Value) -> Result<Resource> {
        Resource::new(&self.namespace(), key.digest())
    }

    /// A new item, even for a row that is there already.
    pub(crate) fn encode(&self, row: &Row) -> Result<(ItemName, Bytes)> {
        let (value, name) = (wire::encode(row)?, &self.name);
        let problem = match row.first().filter(|_| self.admits(row)) {
            None => format!("a row does not fit the columns of {name:?}: {:?}", self.columns),
            Some(_) if value.len() > MAX_ROW_LEN => {
                format!("a row may take {MAX_ROW_LEN} bytes at most, not {}", value.len())
            }
            Some(key) => return Ok((self.resource(key)?.instance(InstanceId::random()), value)),
        };
        Err(ErrorKind::InvalidInput.because(problem))
    }

    /// Any peer can put anything in a table's namespace. What is not a row in its place is none.
    pub(crate) fn decode(&self, resource: &Resource, value: &[u8]) -> Option<Row> {
        let row: Row = wire::decode(value).ok().filter(|_| value.len() <= MAX_ROW_LEN)?;
        (self.admits(&row) && resource.id() == row.first()?.digest()).then_some(row)
    }

    fn admits(&self, row: &Row) -> bool {
        conforms(row, self.columns.iter().map(|(_, kind)| *kind))
    }
}
