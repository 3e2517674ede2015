//! Partial aggregates, which merge in any order.

use std::collections::{BTreeMap, btree_map::Entry};

use kvbag::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Row, Value, plan::Grouping};

/// Sums are wide, so that whether one overflows does not depend on the order of merging.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Partial {
    Sum(i128),
    Min(Value),
    Max(Value),
    Average { sum: i128, count: u64 },
}

pub(crate) type Group = (Row, Vec<Partial>);

#[derive(Default)]
pub(crate) struct Groups(BTreeMap<Row, Vec<Partial>>);

impl Partial {
    fn of(aggregate: Aggregate<usize>, row: &Row) -> Self {
        // A program sums integer columns only.
        let number = |at: usize| if let Value::Int(number) = row[at] { number.into() } else { 0 };
        match aggregate {
            Aggregate::Count => Self::Sum(1),
            Aggregate::Sum(at) => Self::Sum(number(at)),
            Aggregate::Min(at) => Self::Min(row[at].clone()),
            Aggregate::Max(at) => Self::Max(row[at].clone()),
            Aggregate::Average(at) => Self::Average { sum: number(at), count: 1 },
        }
    }

    fn merged(&self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Sum(a), Self::Sum(b)) => Self::Sum(a.checked_add(b)?),
            (Self::Min(a), Self::Min(b)) => Self::Min(a.min(&b).clone()),
            (Self::Max(a), Self::Max(b)) => Self::Max(a.max(&b).clone()),
            (Self::Average { sum: a, count: n }, Self::Average { sum: b, count: m }) => {
                Self::Average { sum: a.checked_add(b)?, count: n.checked_add(m)? }
            }
            _ => return None,
        })
    }

    fn finish(self) -> Result<Value> {
        match self {
            Self::Sum(sum) => i64::try_from(sum).map(Value::Int).map_err(|_| {
                ErrorKind::Overflow.because("a group's sum does not fit a 64-bit integer")
            }),
            Self::Min(value) | Self::Max(value) => Ok(value),
            Self::Average { sum, count } => Ok(Value::Real((sum as f64 / count as f64).into())),
        }
    }
}

impl Groups {
    pub(crate) fn add_row(&mut self, grouping: &Grouping<usize>, row: &Row) -> Result<()> {
        let key = grouping.by.iter().map(|at| row[*at].clone()).collect();
        self.merge([(key, grouping.aggregates.iter().map(|it| Partial::of(*it, row)).collect())])
    }

    pub(crate) fn merge(&mut self, groups: impl IntoIterator<Item = Group>) -> Result<()> {
        for (key, partials) in groups {
            match self.0.entry(key) {
                Entry::Vacant(new) => drop(new.insert(partials)),
                Entry::Occupied(mut known) => {
                    let is_alike = known.get().len() == partials.len();
                    let merged = known.get().iter().zip(partials).map(|(a, b)| a.merged(b));
                    let merged = merged.collect::<Option<_>>().filter(|_| is_alike);
                    *known.get_mut() = merged.ok_or_else(|| {
                        ErrorKind::Corrupt
                            .because("a node sent aggregates that do not fit the plan")
                    })?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn into_partials(self) -> impl Iterator<Item = Group> {
        self.0.into_iter()
    }

    pub(crate) fn into_rows(self) -> Result<Vec<Row>> {
        let finish = |(key, partials): Group| {
            key.into_iter().map(Ok).chain(partials.into_iter().map(Partial::finish)).collect()
        };
        self.0.into_iter().map(finish).collect()
    }
}
