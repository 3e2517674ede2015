use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use kvbag_core::{ErrorKind, Result, store::Endpoint};
use parking_lot::{Mutex, RwLock};
use redis::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Failure, Layout, Node, Operation, Request, Slot,
    discovery::discover,
    failure::accepted,
    layout::read_redirect,
    link::{Dialer, Link, Role},
    node::closed,
    request::Form,
    tls,
};
use crate::{RedisConfig, config::Topology};

/// A demoted primary takes writes until it hears of its demotion, so ask often.
const SENTINEL_POLL: Duration = Duration::from_secs(1);
const CLUSTER_POLL: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const LEAST_POLL: Duration = Duration::from_millis(100);

/// Enough for `MOVED`, `ASK`, `NOSCRIPT` and `OOM` in a row. Further attempts are paced.
const PROMPT_ATTEMPTS: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Knows which server has which key, and follows when that changes.
pub(crate) struct Router {
    topology: Topology,
    dialer: Arc<Dialer>,
    /// The servers that the configuration names.
    seeds: Vec<Arc<Node>>,
    nodes: Mutex<HashMap<Endpoint, Arc<Node>>>,
    /// Has at least one primary once `connect` has returned.
    layout: RwLock<Arc<Layout>>,
    last_lookup: tokio::sync::Mutex<Option<Lookup>>,
    in_doubt: Notify,
    is_closed: AtomicBool,
}

struct Lookup {
    began: Instant,
    informant: Result<Arc<Node>>,
}

impl Router {
    pub(crate) async fn connect(config: &RedisConfig) -> Result<Self> {
        config.check()?;
        let tls = config.tls.as_ref().map(tls::connector).transpose()?;
        let dialer = |role, login, database| {
            let RedisConfig { timeout, nodelay, .. } = *config;
            Arc::new(Dialer { role, login, database, tls: tls.clone(), timeout, nodelay })
        };
        let role = match config.topology {
            Topology::Standalone => Role::Standalone,
            Topology::Sentinel { .. } => Role::Primary,
            Topology::Cluster => Role::ClusterNode,
        };
        let mut router = Self {
            topology: config.topology.clone(),
            dialer: dialer(role, config.login.clone(), config.database),
            seeds: Vec::new(),
            nodes: Mutex::default(),
            layout: RwLock::default(),
            last_lookup: None.into(),
            in_doubt: Notify::new(),
            is_closed: false.into(),
        };
        let sentinel = dialer(Role::Sentinel, config.sentinel_login.clone(), 0);
        let seed = |endpoint| match role {
            Role::Primary => Node::new(endpoint, sentinel.clone()),
            _ => router.node_at(endpoint),
        };
        router.seeds = config.endpoints.iter().cloned().map(seed).collect();
        router.refresh().await?;
        Ok(router)
    }

    pub(crate) fn topology(&self) -> &Topology {
        &self.topology
    }

    pub(crate) fn layout(&self) -> Arc<Layout> {
        self.layout.read().clone()
    }

    pub(crate) fn owner(&self, slot: Slot) -> Arc<Node> {
        let layout = self.layout.read();
        layout.primaries[layout.owner(slot)].clone()
    }

    fn node_at(&self, endpoint: Endpoint) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        let node = (nodes.entry(endpoint))
            .or_insert_with_key(|endpoint| Node::new(endpoint.clone(), self.dialer.clone()));
        if self.is_closed.load(SeqCst) {
            node.close();
        }
        node.clone()
    }

    /// All but the usual course is boxed, which keeps every call's future small.
    pub(crate) async fn send(&self, request: &Request) -> Result<Value> {
        let began = Instant::now();
        let Some(link) = self.open_link(request.slot) else {
            return Box::pin(self.connect_and_send(request, began)).await;
        };
        let failure = match link.send(&request.command, began).await {
            Ok(reply) => return Ok(reply),
            Err(failure) => failure,
        };
        Box::pin(self.recover(request, self.node_at(link.server().clone()), failure, began)).await
    }

    fn open_link(&self, slot: Slot) -> Option<Arc<Link>> {
        let layout = self.layout.read();
        layout.primaries[layout.owner(slot)].open_link()
    }

    async fn connect_and_send(&self, request: &Request, began: Instant) -> Result<Value> {
        let node = self.owner(request.slot);
        match node.send(&request.command).await {
            Ok(reply) => Ok(reply),
            Err(failure) => self.recover(request, node, failure, began).await,
        }
    }

    pub(crate) async fn run<T>(
        &self,
        operation: Operation<impl FnOnce(Value) -> Result<T>>,
    ) -> Result<T> {
        let reply = self.send(&operation.request).await?;
        (operation.finish)(reply)
    }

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
                    code @ ("MOVED" | "ASK") if self.topology == Topology::Cluster => {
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
            ErrorKind::ReadOnly if self.topology != Topology::Standalone => {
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

    /// Looks the primaries up. Callers that wait together share one lookup.
    pub(crate) async fn refresh(&self) -> Result<()> {
        let wanted = Instant::now();
        let mut last = self.last_lookup.lock().await;
        if self.is_closed.load(SeqCst) {
            return Err(closed());
        }
        if let Some(lookup) = last.as_ref().filter(|lookup| lookup.began > wanted) {
            return lookup.informant.clone().map(drop);
        }
        let began = Instant::now();
        let informants =
            self.informants(last.as_ref().and_then(|last| last.informant.clone().ok()));
        let informant =
            discover(&self.topology, informants).await.map(|(assignment, informant)| {
                let layout = Layout::new(assignment, |endpoint| self.node_at(endpoint));
                *self.layout.write() = Arc::new(layout);
                self.nodes.lock().retain(|_, node| Arc::strong_count(node) > 1);
                informant
            });
        last.insert(Lookup { began, informant }).informant.clone().map(drop)
    }

    /// Whoever answered last comes first, so that two that disagree do not take turns.
    fn informants(&self, last: Option<Arc<Node>>) -> Vec<Arc<Node>> {
        let layout = self.layout();
        let peers = if self.topology == Topology::Cluster { &layout.primaries[..] } else { &[] };
        let mut informants = Vec::from_iter(last);
        for node in peers.iter().chain(&self.seeds) {
            if !informants.iter().any(|known| Arc::ptr_eq(known, node)) {
                informants.push(node.clone());
            }
        }
        informants
    }

    /// Keeps the layout current, and never returns unless there is only one server.
    pub(crate) async fn watch(&self) {
        let poll = match self.topology {
            Topology::Standalone => return,
            Topology::Sentinel { .. } => SENTINEL_POLL,
            Topology::Cluster => CLUSTER_POLL,
        };
        loop {
            sleep(LEAST_POLL).await;
            let _ = timeout(poll - LEAST_POLL, self.in_doubt.notified()).await;
            if let Err(error) = self.refresh().await {
                tracing::debug!(%error, "could not look up the Redis primaries");
            }
        }
    }

    /// Never returns. Callers who give up before the timeout would not find a dead connection.
    pub(crate) async fn probe_connections(&self) {
        loop {
            sleep(PROBE_INTERVAL).await;
            let nodes: Vec<_> = self.nodes.lock().values().cloned().collect();
            futures::future::join_all(nodes.iter().map(|node| node.probe())).await;
        }
    }

    /// Calls under way finish, and later ones fail.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.nodes.lock().values().chain(&self.seeds).for_each(|node| node.close());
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
