//! What every node does with a query's steps.

mod fetch_matches;
mod output;
mod rehash;
mod scan;
mod seals;
mod symmetric;

use std::time::Duration;

use kvbag::{
    Bytes, ErrorKind, Result,
    dht::{
        NodeId, Provider,
        routing::MAX_WAIT,
        service::{Call, Service, Share},
    },
    store::async_trait,
};
use output::Output;
use scan::Cursor;
use seals::Seals;

use crate::{
    Plan, Strategy,
    program::{Input, Join, Program},
    wire::{self, Order, QueryId, Step, Tally},
};

/// How many rows are put or fetched together.
const BATCH: usize = 2048;

/// One node's part in one step.
#[derive(Clone, Copy)]
struct Task<'a> {
    provider: &'a Provider,
    origin: &'a NodeId,
    /// Reading only this is what keeps replicas from giving a row twice.
    share: Share,
    query: QueryId,
    timeout: Duration,
}

impl<'a> Task<'a> {
    fn new(call: &'a Call) -> Result<(Self, Step)> {
        let Order { query, timeout, step } = wire::decode(call.payload())?;
        let misdirected = || ErrorKind::InvalidInput.because("an order must be multicast");
        let (share, timeout) = (call.share().ok_or_else(misdirected)?, timeout.min(MAX_WAIT));
        Ok((Self { provider: call.provider(), origin: call.origin(), share, query, timeout }, step))
    }
}

#[derive(Default)]
pub(crate) struct Worker {
    seals: Seals,
}

impl Worker {
    async fn produce(&self, task: Task<'_>, program: &Program) -> Result<Tally> {
        let mut output = Output::new(task, program.grouping.as_ref());
        let tally = match &program.input {
            Input::Scan(selection) => {
                let mut cursor = Cursor::new(task, selection);
                while let Some((_, row)) = cursor.next().await? {
                    output.push(selection.project(&row)).await?;
                }
                Tally { unreadable: cursor.unreadable, ..Tally::default() }
            }
            Input::Join(join) if join.strategy == Strategy::FetchMatches => {
                fetch_matches::join(task, join, &mut output).await?
            }
            Input::Join(join) => {
                let sealed = self.seals.of(task)?;
                let tally = symmetric::join(task, join, &sealed, &mut output).await?;
                self.seals.forget(task);
                tally
            }
        };
        Ok(Tally { groups: output.finish().await?, ..tally })
    }
}

fn join_of(plan: &Plan) -> Result<Join> {
    match Program::new(plan)?.input {
        Input::Join(join) => Ok(join),
        Input::Scan(_) => Err(ErrorKind::InvalidInput.because("only a join has this step")),
    }
}

#[async_trait]
impl Service for Worker {
    async fn answer(&self, call: &Call) -> Result<Bytes> {
        let (task, step) = Task::new(call)?;
        wire::encode(&match step {
            Step::Summarize(plan) => rehash::summarize(task, &join_of(&plan)?).await?,
            Step::Rehash(plan, filter) => rehash::rehash(task, &join_of(&plan)?, &filter).await?,
            Step::Produce(plan) => self.produce(task, &Program::new(&plan)?).await?,
            Step::Seal => {
                self.seals.of(task)?.cancel();
                Tally::default()
            }
        })
    }

    async fn combine(&self, call: &Call, answers: Vec<Bytes>) -> Result<Vec<Bytes>> {
        if answers.len() < 2 {
            return Ok(answers);
        }
        let (sum, (task, _)) = (Tally::sum(&answers)?, Task::new(call)?);
        let groups = output::deliver_surplus(task, sum.groups).await?;
        Ok(vec![wire::encode(&Tally { groups, ..sum })?])
    }
}
