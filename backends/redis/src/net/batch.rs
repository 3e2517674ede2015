//! Many operations in one round trip to each primary.

use std::sync::Arc;

use futures::future::join_all;
use kvbag_core::{Error, ErrorKind, Result};
use redis::{Pipeline, Value};
use tokio::time::Instant;

use super::{Failure, Node, Operation, Request, Router, failure::accepted};

/// A batch with more bytes than this goes in several rounds, each with its own timeout.
const ROUND_BYTES: usize = 4 << 20;

impl Router {
    /// Runs `operation(0)` to `operation(count - 1)`, in any order, and gives results in theirs.
    pub(crate) async fn run_all<T, F: FnOnce(Value) -> Result<T>>(
        &self,
        count: usize,
        operation: impl Fn(usize) -> Result<Operation<F>>,
    ) -> Vec<Result<T>> {
        let mut results = Vec::with_capacity(count);
        while results.len() < count {
            let (mut requests, mut finishes, mut bytes) = (Vec::new(), Vec::new(), 0);
            while results.len() + finishes.len() < count && bytes < ROUND_BYTES {
                finishes.push(operation(results.len() + finishes.len()).map(|operation| {
                    bytes += operation.request.len();
                    requests.push(operation.request);
                    operation.finish
                }));
            }
            let replies = self.round(&requests).await;
            let outage = self.outage(&replies);
            let mut replies = replies.into_iter();
            for finish in finishes {
                match finish {
                    Ok(finish) => results.extend(replies.next().map(|reply| finish(reply?))),
                    Err(refused) => results.push(Err(refused)),
                }
            }
            if let Some(error) = outage {
                results.resize_with(count, || Err(error.clone()));
            }
        }
        results
    }

    /// The error for the rest of a batch, if the only server has failed a whole round: each
    /// further round could take another timeout.
    fn outage(&self, replies: &[Result<Value>]) -> Option<Error> {
        let is_outage = |error: &&Error| {
            matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Indeterminate)
        };
        let errors = replies.iter().map(|reply| reply.as_ref().err().filter(is_outage));
        let error = errors.collect::<Option<Vec<_>>>()?.pop()?;
        (self.layout().primaries.len() == 1)
            .then(|| ErrorKind::Unavailable.because(format!("not sent, as {}", error.message())))
    }

    /// Gives exactly one reply for each request.
    async fn round(&self, requests: &[Request]) -> Vec<Result<Value>> {
        let layout = self.layout();
        let mut shares = vec![Vec::new(); layout.primaries.len()];
        for (index, request) in requests.iter().enumerate() {
            shares[layout.owner(request.slot)].push(index);
        }
        let mut pipelines = Vec::new();
        for (node, share) in layout.primaries.iter().zip(shares) {
            if !share.is_empty() {
                pipelines.push(self.pipeline(node, requests, share));
            }
        }
        let mut replies: Vec<_> = join_all(pipelines).await.into_iter().flatten().collect();
        replies.sort_unstable_by_key(|(index, _)| *index);
        replies.into_iter().map(|(_, reply)| reply).collect()
    }

    async fn pipeline(
        &self,
        node: &Arc<Node>,
        requests: &[Request],
        share: Vec<usize>,
    ) -> Vec<(usize, Result<Value>)> {
        let began = Instant::now();
        let mut pipeline = Pipeline::with_capacity(share.len());
        for &index in &share {
            pipeline.add_command(requests[index].command.clone());
        }
        let (mut answered, failure) = match node.send_all(&pipeline).await {
            Ok(replies) => {
                (replies.into_iter(), Failure::Unanswered("sent too few replies".into()))
            }
            Err(failure) => (Vec::new().into_iter(), failure),
        };
        let (mut replies, mut recoveries) = (Vec::with_capacity(share.len()), Vec::new());
        for index in share {
            match answered.next().map_or_else(|| Err(failure.clone()), accepted) {
                Ok(reply) => replies.push((index, Ok(reply))),
                Err(failure) => recoveries.push(async move {
                    (index, self.recover(&requests[index], node.clone(), failure, began).await)
                }),
            }
        }
        replies.extend(join_all(recoveries).await);
        replies
    }
}
