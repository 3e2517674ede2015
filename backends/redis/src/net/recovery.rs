//! What to do about a request that has failed.

use std::{sync::Arc, time::Duration};

use kvbag_core::{ErrorKind, Result};
use redis::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Failure, Node, Request, Router, Slot, failure::accepted, layout::read_redirect, request::Form,
};
use crate::config::Topology;

/// Enough for `MOVED`, `ASK`, `NOSCRIPT` and `OOM` in a row. Further attempts are paced.
const PROMPT_ATTEMPTS: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

impl Router {
    /// Sends a request again for as long as each failure proves that it has not run, another
    /// attempt could fare better, and the timeout has not passed.
    pub(super) async fn recover(
        &self,
        request: &Request,
        mut node: Arc<Node>,
        mut failure: Failure,
        began: Instant,
    ) -> Result<Value> {
        let give_up = began + self.dialer.timeout;
        let (mut form, mut asking, mut attempts) = (Form::default(), false, 1_u32);
        let is_script = request.script.is_some();
        while Instant::now() < give_up {
            let next = match &failure {
                Failure::Unanswered(_) => None,
                Failure::Unsent(_) => self.successor(&node, request.slot, give_up).await,
                Failure::Refused(refusal) => match refusal.code() {
                    "NOSCRIPT" if is_script && !form.with_source => {
                        form.with_source = true;
                        Some(node.clone())
                    }
                    "OOM" if is_script && !form.when_full => {
                        form = Form { when_full: true, with_source: false };
                        Some(node.clone())
                    }
                    code @ ("MOVED" | "ASK") if *self.topology() == Topology::Cluster => {
                        asking = code == "ASK";
                        if !asking {
                            self.in_doubt.notify_one();
                        }
                        read_redirect(refusal.details().unwrap_or_default(), node.endpoint())
                            .map(|endpoint| self.node_at(endpoint))
                    }
                    "TRYAGAIN" => {
                        asking = false;
                        Some(self.owner(request.slot))
                    }
                    "READONLY" => {
                        node.disconnect();
                        self.successor(&node, request.slot, give_up).await
                    }
                    _ => None,
                },
            };
            let Some(next) = next else { break };
            // `ASKING` is for the node that an `ASK` named, and no other.
            asking &= matches!(failure, Failure::Refused(_));
            if let Some(paced) = attempts.checked_sub(PROMPT_ATTEMPTS) {
                sleep(LONGEST_PAUSE.min(Duration::from_millis(1) * paced)).await;
            }
            (node, attempts) = (next, attempts + 1);
            match resend(request, form, asking, &node).await {
                Ok(reply) => return Ok(reply),
                Err(again) => failure = again,
            }
        }
        let error = failure.into_error(node.endpoint(), request.access);
        Err(match error.kind() {
            ErrorKind::ReadOnly if *self.topology() != Topology::Standalone => {
                ErrorKind::Unavailable.because(format!("during a failover, {}", error.message()))
            }
            ErrorKind::Unavailable | ErrorKind::Indeterminate => {
                self.in_doubt.notify_one();
                error
            }
            _ => error,
        })
    }

    /// The server that has taken `slot` over from `node`, if one has.
    async fn successor(&self, node: &Arc<Node>, slot: Slot, give_up: Instant) -> Option<Arc<Node>> {
        if Arc::ptr_eq(&self.owner(slot), node) {
            timeout_at(give_up, self.refresh()).await.ok()?.ok()?;
        }
        Some(self.owner(slot)).filter(|owner| !Arc::ptr_eq(owner, node))
    }
}

async fn resend(
    request: &Request,
    form: Form,
    asking: bool,
    node: &Node,
) -> Result<Value, Failure> {
    let command = request.in_form(form);
    if !asking {
        return node.send(&command).await;
    }
    let mut pipeline = redis::pipe();
    pipeline.cmd("ASKING").add_command(command);
    let reply = node.send_all(&pipeline).await?.pop();
    accepted(reply.ok_or_else(|| Failure::Unanswered("sent too few replies".to_owned()))?)
}
