use kvbag::dht::service::Absence;

use crate::Row;

/// The rows of a query, and whether they are all of them.
#[derive(Clone, Debug)]
pub struct Answer {
    pub(crate) rows: Vec<Row>,
    pub(crate) nodes: u64,
    pub(crate) absent: Vec<Absence>,
    pub(crate) stranded: u64,
    pub(crate) unreadable: u64,
}

impl Answer {
    /// The rows, sorted. An incomplete answer may lack rows, or aggregate over too few, but has
    /// none twice.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Whether every node took part in every step, and every rehashed row arrived.
    pub fn is_complete(&self) -> bool {
        self.absent.is_empty() && self.stranded == 0
    }

    /// How many nodes finished their part.
    pub fn nodes(&self) -> u64 {
        self.nodes
    }

    /// The nodes that failed or did not answer in some step, each with the cause.
    pub fn absent(&self) -> &[Absence] {
        &self.absent
    }

    /// How many rehashed rows no node is known to have joined, as when one joins or fails meanwhile.
    pub fn stranded(&self) -> u64 {
        self.stranded
    }

    /// How many items were passed over because they are no rows of their table.
    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }
}
