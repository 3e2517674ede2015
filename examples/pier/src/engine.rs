//! The node that asks: it multicasts a query's steps, and puts the answer together.

use std::{fmt, time::Duration};

use futures::future::try_join;
use kvbag::{
    ErrorKind, Result,
    dht::{ItemName, Provider, routing::MAX_WAIT, service::Absence},
};

use crate::{
    Answer, Plan, Row, Strategy, Table,
    bloom::Bloom,
    collector::{Collected, Collector},
    node::Worker,
    program::{Input, Program},
    wire::{self, Order, QueryId, Step, Tally},
};

/// One node's query processor. Every node of the network needs one.
#[derive(Clone)]
pub struct Engine {
    provider: Provider,
    collector: Collector,
}

impl Engine {
    /// Has the node take part in queries for as long as it is on the network.
    pub fn start(provider: Provider) -> Result<Self> {
        let collector = Collector::default();
        provider.serve(wire::ORDERS, Worker::default())?;
        provider.serve(wire::DELIVERIES, collector.clone())?;
        Ok(Self { provider, collector })
    }

    /// The node.
    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    /// Adds rows of up to 16 KiB to a table, and returns the names by which to renew them.
    ///
    /// If a row does not fit the table, none is added. After any other error some may have been.
    pub async fn publish(
        &self,
        table: &Table,
        rows: &[Row],
        lifetime: Duration,
    ) -> Result<Vec<ItemName>> {
        table.check()?;
        let items = rows.iter().map(|row| table.encode(row)).collect::<Result<Vec<_>>>()?;
        let names = items.iter().map(|(name, _)| name.clone()).collect();
        let stored = self.provider.put_many(items, lifetime).await;
        stored.into_iter().try_for_each(|copies| copies.map(drop)).map(|()| names)
    }

    /// Runs a plan on every node, and returns what they have found within `timeout`, which is two
    /// minutes at most. A node that fails makes the answer incomplete, and is no error.
    pub async fn run(&self, plan: &Plan, timeout: Duration) -> Result<Answer> {
        let program = Program::new(plan)?;
        if timeout < Duration::from_millis(1) || timeout > MAX_WAIT {
            return Err(ErrorKind::InvalidInput
                .because(format!("a query's timeout must be from 1ms to {MAX_WAIT:?}")));
        }
        let query = Query { provider: &self.provider, id: QueryId(rand::random()), timeout };
        let collection = self.collector.open(query.id);
        let reports = match &program.input {
            Input::Join(join) if join.strategy != Strategy::FetchMatches => {
                query.rehash_and_join(plan, join.strategy).await?
            }
            _ => vec![query.order(Step::Produce(plan.clone()), timeout).await?],
        };
        assemble(collection.close(), reports)
    }
}

struct Query<'a> {
    provider: &'a Provider,
    id: QueryId,
    timeout: Duration,
}

/// The outcome of one step.
struct Report {
    tally: Tally,
    answered: u64,
    absent: Vec<Absence>,
}

impl Query<'_> {
    async fn order(&self, step: Step, wait: Duration) -> Result<Report> {
        let order = wire::encode(&Order { query: self.id, timeout: self.timeout, step })?;
        let replies = self.provider.multicast(wire::ORDERS, order, wait).await?;
        let (answered, absent) = (replies.answered(), replies.absent().to_vec());
        Ok(Report { tally: Tally::sum(replies.answers())?, answered, absent })
    }

    /// The nodes join while they rehash. Each step has its own part of the time, so that one that
    /// waits for a silent node leaves time for the rest.
    async fn rehash_and_join(&self, plan: &Plan, strategy: Strategy) -> Result<Vec<Report>> {
        let (mut reports, mut filter, part) = (Vec::new(), Bloom::default(), self.timeout / 8);
        if let Strategy::Bloom { .. } = strategy {
            let mut summary = self.order(Step::Summarize(plan.clone()), part * 2).await?;
            if let Some([left, right]) = summary.tally.filters.take() {
                filter = left.intersection(&right)?;
            }
            reports.push(summary);
        }
        let feed = async {
            let rehashed = self.order(Step::Rehash(plan.clone(), filter), part * 3).await?;
            // A node that misses the seal does not finish joining, and is absent from that step.
            self.order(Step::Seal, part).await.map(|_| rehashed)
        };
        let joined = self.order(Step::Produce(plan.clone()), part * 6);
        let (joined, rehashed) = try_join(joined, feed).await?;
        reports.extend([rehashed, joined]);
        Ok(reports)
    }
}

fn assemble(collected: Collected, reports: Vec<Report>) -> Result<Answer> {
    let Collected { rows, mut groups, .. } = collected;
    let mut answer = Answer { rows, nodes: 0, absent: Vec::new(), stranded: 0, unreadable: 0 };
    for Report { tally, answered, absent } in reports {
        groups.merge(tally.groups)?;
        answer.nodes = answered;
        answer.stranded =
            answer.stranded.saturating_add(tally.rehashed).saturating_sub(tally.probed);
        answer.unreadable = answer.unreadable.saturating_add(tally.unreadable);
        answer.absent.extend(absent);
    }
    answer.absent.sort_by(|a, b| a.node().cmp(b.node()));
    answer.absent.dedup_by(|a, b| a.node() == b.node());
    answer.rows.extend(groups.into_rows()?);
    answer.rows.sort_unstable();
    Ok(answer)
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("provider", &self.provider).finish_non_exhaustive()
    }
}
