//! A query, as the data that is multicast to the nodes.

use serde::{Deserialize, Serialize};

use crate::{Table, Value};

/// Selects rows of a table, and projects them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Scan {
    pub(crate) table: Table,
    pub(crate) conditions: Vec<(String, Comparison, Value)>,
    pub(crate) columns: Vec<String>,
}

impl Scan {
    /// Every row and every column.
    pub fn new(table: &Table) -> Self {
        let columns = table.columns.iter().map(|(name, _)| name.clone()).collect();
        Self { table: table.clone(), conditions: Vec::new(), columns }
    }

    /// Keeps only the rows whose column compares so with `value`, projected or not.
    pub fn filter(mut self, column: &str, comparison: Comparison, value: impl Into<Value>) -> Self {
        self.conditions.push((column.to_owned(), comparison, value.into()));
        self
    }

    /// Keeps only these columns, in this order.
    pub fn project<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        Self { columns: columns.into_iter().map(str::to_owned).collect(), ..self }
    }
}

/// How a column must compare with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    /// `=`
    Equal,
    /// `≠`
    NotEqual,
    /// `<`
    Less,
    /// `≤`
    AtMost,
    /// `>`
    Greater,
    /// `≥`
    AtLeast,
}

impl Comparison {
    pub(crate) fn holds(self, cell: &Value, value: &Value) -> bool {
        match self {
            Self::Equal => cell == value,
            Self::NotEqual => cell != value,
            Self::Less => cell < value,
            Self::AtMost => cell <= value,
            Self::Greater => cell > value,
            Self::AtLeast => cell >= value,
        }
    }
}

/// How the rows of an equi-join meet. All four give the same rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    /// Both tables are rehashed on the join column, and each row probes the other side's as it
    /// arrives.
    SymmetricHash,
    /// Each left row gets its matches from the right table, whose key must be the join column.
    FetchMatches,
    /// Only join values and row ids are rehashed, and the rows that match are then fetched.
    SymmetricSemiJoin,
    /// A symmetric hash join of the rows that pass Bloom filters of both tables' join values.
    Bloom {
        /// The size of a filter, up to 256 KiB. One byte for each distinct value lets about 2% of
        /// the other values through.
        bytes: u32,
    },
}

/// A value computed over each group. Sums and averages take an integer column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregate<Column> {
    /// The number of rows.
    Count,
    /// The exact sum. The query fails if that is no `i64`.
    Sum(Column),
    /// The least value.
    Min(Column),
    /// The greatest value.
    Max(Column),
    /// The exact sum divided by the count.
    Average(Column),
}

/// How the nodes' partial aggregates reach the node that asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// Each node sends it its own.
    Flat,
    /// They are merged at each hop back up the multicast tree.
    Hierarchical,
}

/// A scan or a join, and perhaps a grouping of its rows. It is checked when it is run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Plan {
    pub(crate) source: Source,
    pub(crate) grouping: Option<Grouping<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Source {
    Scan(Scan),
    Join(Box<[(Scan, String); 2]>, Strategy),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Grouping<Column> {
    pub(crate) by: Vec<Column>,
    pub(crate) aggregates: Vec<Aggregate<Column>>,
    pub(crate) shape: Shape,
}

impl Plan {
    /// The rows of one scan.
    pub fn scan(scan: Scan) -> Self {
        Self { source: Source::Scan(scan), grouping: None }
    }

    /// A row, of the left columns and then the right, for each pair whose named columns are equal.
    /// Those need not be projected.
    pub fn join(left: (Scan, &str), right: (Scan, &str), strategy: Strategy) -> Self {
        let sides = [left, right].map(|(scan, column)| (scan, column.to_owned()));
        Self { source: Source::Join(Box::new(sides), strategy), grouping: None }
    }

    /// A row for each group: its columns, and then its aggregates. No rows give no groups.
    ///
    /// Columns are among those projected, named `column` or `table.column`.
    pub fn group_by<'a>(
        self,
        columns: impl IntoIterator<Item = &'a str>,
        aggregates: impl IntoIterator<Item = Aggregate<&'a str>>,
        shape: Shape,
    ) -> Self {
        let by = columns.into_iter().map(str::to_owned).collect();
        let aggregates = aggregates.into_iter().map(|it| it.map(|&name| name.to_owned())).collect();
        Self { grouping: Some(Grouping { by, aggregates, shape }), ..self }
    }
}

impl<Column> Aggregate<Column> {
    pub(crate) fn map<Other>(&self, convert: impl FnOnce(&Column) -> Other) -> Aggregate<Other> {
        match self {
            Self::Count => Aggregate::Count,
            Self::Sum(column) => Aggregate::Sum(convert(column)),
            Self::Min(column) => Aggregate::Min(convert(column)),
            Self::Max(column) => Aggregate::Max(convert(column)),
            Self::Average(column) => Aggregate::Average(convert(column)),
        }
    }

    pub(crate) fn column(&self) -> Option<&Column> {
        match self {
            Self::Count => None,
            Self::Sum(it) | Self::Min(it) | Self::Max(it) | Self::Average(it) => Some(it),
        }
    }
}
