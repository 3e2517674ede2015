//! A plan that has been checked, with places in a row for names. Every node does this for itself,
//! so whatever a peer sends, no place is out of a row's range.

use std::collections::HashSet;

use kvbag::{Error, ErrorKind, Result};

use crate::{
    Aggregate, Comparison, Kind, Plan, Row, Scan, Strategy, Table, Value, bloom,
    plan::{Grouping, Source},
    table::MAX_COLUMNS,
    value::conforms,
};

pub(crate) struct Program {
    pub(crate) input: Input,
    pub(crate) grouping: Option<Grouping<usize>>,
}

pub(crate) enum Input {
    Scan(Selection),
    Join(Join),
}

pub(crate) struct Join {
    pub(crate) sides: [Selection; 2],
    pub(crate) on: [usize; 2],
    pub(crate) strategy: Strategy,
}

pub(crate) struct Selection {
    pub(crate) table: Table,
    conditions: Vec<(usize, Comparison, Value)>,
    columns: Vec<usize>,
}

fn invalid(problem: impl Into<String>) -> Error {
    ErrorKind::InvalidInput.because(problem.into())
}

impl Program {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let input = match &plan.source {
            Source::Scan(scan) => Input::Scan(Selection::new(scan)?),
            Source::Join(sides, strategy) => Input::Join(Join::new(sides, *strategy)?),
        };
        let grouping = plan.grouping.as_ref().map(|it| input.bind(it)).transpose()?;
        Ok(Self { input, grouping })
    }
}

impl Input {
    fn bind(&self, grouping: &Grouping<String>) -> Result<Grouping<usize>> {
        if grouping.by.len() + grouping.aggregates.len() > MAX_COLUMNS {
            return Err(invalid(format!("a grouping may give {MAX_COLUMNS} columns at most")));
        }
        let by = grouping.by.iter().map(|name| Ok(self.column(name)?.0));
        let aggregates = grouping.aggregates.iter().map(|aggregate| {
            let Some(name) = aggregate.column() else { return Ok(Aggregate::Count) };
            match (aggregate, self.column(name)?) {
                (Aggregate::Sum(_) | Aggregate::Average(_), (_, Kind::Text)) => {
                    Err(invalid(format!("the column {name:?} holds text, which has no sum")))
                }
                (_, (at, _)) => Ok(aggregate.map(|_| at)),
            }
        });
        let (by, aggregates) = (by.collect::<Result<_>>()?, aggregates.collect::<Result<_>>()?);
        Ok(Grouping { by, aggregates, shape: grouping.shape })
    }

    fn column(&self, name: &str) -> Result<(usize, Kind)> {
        let sides = match self {
            Self::Scan(only) => std::slice::from_ref(only),
            Self::Join(join) => &join.sides,
        };
        let all = sides.iter().flat_map(|side| side.projected().map(|it| (&side.table.name, it)));
        let mut named = all.enumerate().filter_map(|(at, (table, (column, kind)))| {
            (name == column || name == format!("{table}.{column}")).then_some((at, *kind))
        });
        match (named.next(), named.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(invalid(format!("no projected column is named {name:?}"))),
            _ => Err(invalid(format!("two projected columns are named {name:?}"))),
        }
    }
}

impl Join {
    fn new([left, right]: &[(Scan, String); 2], strategy: Strategy) -> Result<Self> {
        let sides = [Selection::new(&left.0)?, Selection::new(&right.0)?];
        let on = [left.0.table.column(&left.1)?, right.0.table.column(&right.1)?];
        let problem = match strategy {
            _ if on[0].1 != on[1].1 => {
                format!("the columns {:?} and {:?} are of different kinds", left.1, right.1)
            }
            Strategy::FetchMatches if on[1].0 != 0 => {
                format!("fetching matches needs {:?} to be the right table's key", right.1)
            }
            Strategy::Bloom { bytes } if !(1..=bloom::MAX_BYTES).contains(&bytes) => {
                format!("a Bloom filter must have 1 to {} bytes, not {bytes}", bloom::MAX_BYTES)
            }
            _ => return Ok(Self { sides, on: on.map(|(at, _)| at), strategy }),
        };
        Err(invalid(problem))
    }
}

impl Selection {
    fn new(Scan { table, conditions, columns }: &Scan) -> Result<Self> {
        table.check()?;
        if conditions.len() > MAX_COLUMNS {
            return Err(invalid(format!("a scan may have {MAX_COLUMNS} conditions at most")));
        }
        if HashSet::<&String>::from_iter(columns).len() < columns.len() {
            return Err(invalid(format!("a column of {:?} is projected twice", table.name)));
        }
        let conditions = conditions.iter().map(|(name, how, value)| match table.column(name)? {
            (at, kind) if value.is(kind) => Ok((at, *how, value.clone())),
            (_, kind) => Err(invalid(format!("the column {name:?} compares only with {kind:?}"))),
        });
        let columns = columns.iter().map(|name| Ok(table.column(name)?.0));
        Ok(Self {
            table: table.clone(),
            conditions: conditions.collect::<Result<_>>()?,
            columns: columns.collect::<Result<_>>()?,
        })
    }

    fn projected(&self) -> impl ExactSizeIterator<Item = &(String, Kind)> {
        self.columns.iter().map(|at| &self.table.columns[*at])
    }

    pub(crate) fn selects(&self, row: &Row) -> bool {
        self.conditions.iter().all(|(at, how, value)| how.holds(&row[*at], value))
    }

    pub(crate) fn project(&self, row: &Row) -> Row {
        self.columns.iter().map(|at| row[*at].clone()).collect()
    }

    pub(crate) fn could_have_projected(&self, row: &Row) -> bool {
        conforms(row, self.projected().map(|(_, kind)| *kind))
    }
}
