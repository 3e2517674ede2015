//! What the primaries' settings mean for the store's guarantees.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::try_join_all;
use kvbag_core::{
    Result,
    store::{Capabilities, Durability, Eviction},
};
use redis::{Cmd, FromRedisValue};

use crate::{
    clock::{Reading, ServerClock},
    config::Topology,
    net::{Access, Node, Router, read_reply},
    record::HEADER_LEN,
};

/// Redis takes 512 MiB, but serves nobody else while it copies a value.
const MAX_VALUE_LEN: usize = 64 << 20;
const TOLERATED_SKEW: Duration = Duration::from_millis(100);

pub(crate) struct Settings {
    primaries: Vec<Primary>,
    declared: Eviction,
    has_sentinels: bool,
}

/// The fields of `INFO` and `CONFIG GET`, as far as the server allows them.
struct Primary {
    node: Arc<Node>,
    fields: HashMap<String, String>,
}

impl Settings {
    pub(crate) async fn read(router: &Router, declared: Eviction) -> Result<Self> {
        let nodes = router.layout().primaries.clone();
        let primaries = try_join_all(nodes.into_iter().map(Primary::read)).await?;
        let has_sentinels = matches!(router.topology(), Topology::Sentinel { .. });
        Ok(Self { primaries, declared, has_sentinels })
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        let eviction = self.eviction();
        let bulk_limits = self.primaries.iter().filter_map(|primary| {
            primary.field("proto-max-bulk-len")?.parse::<usize>().ok()?.checked_sub(HEADER_LEN)
        });
        Capabilities::default()
            .with_shared(true)
            .with_eviction(eviction)
            .with_durability(self.durability())
            .with_locks(eviction == Eviction::Never)
            .with_groups(eviction == Eviction::Never)
            .with_max_value_len(bulk_limits.fold(MAX_VALUE_LEN, usize::min))
    }

    fn eviction(&self) -> Eviction {
        let any = |eviction| self.primaries.iter().any(|primary| primary.eviction() == eviction);
        if any(Eviction::Possible) || self.declared == Eviction::Possible {
            Eviction::Possible
        } else if any(Eviction::Unknown) {
            self.declared
        } else {
            Eviction::Never
        }
    }

    fn durability(&self) -> Durability {
        let any = |level| self.primaries.iter().any(|primary| primary.durability() == level);
        let weakest = [Durability::Volatile, Durability::Unknown, Durability::Buffered];
        match weakest.into_iter().find(|&level| any(level)) {
            Some(level) => level,
            None if self.can_fail_over() => Durability::Buffered,
            None => Durability::Synced,
        }
    }

    fn can_fail_over(&self) -> bool {
        let has_replicas = |primary: &Primary| primary.field("connected_slaves") != Some("0");
        self.has_sentinels || self.primaries.iter().any(has_replicas)
    }

    pub(crate) async fn warnings(&self, clock: &ServerClock) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for primary in &self.primaries {
            let mut faults = primary.faults(self.declared);
            let skew = clock.distance_from(&Reading::take(&primary.node).await?);
            if skew > TOLERATED_SKEW {
                faults.push(format!(
                    "has a clock {} ms away from the first primary's, which shifts its deadlines",
                    skew.as_millis()
                ));
            }
            let server = primary.node.endpoint();
            warnings.extend(faults.iter().map(|fault| format!("Redis at {server} {fault}.")));
        }
        if self.can_fail_over() {
            let lag = "Replication is asynchronous, so a failover can lose acknowledged writes.";
            warnings.push(lag.to_owned());
        }
        Ok(warnings)
    }
}

impl Primary {
    async fn read(node: Arc<Node>) -> Result<Self> {
        let mut config = redis::cmd("CONFIG");
        config.arg(&[
            "GET",
            "save",
            "appendfsync",
            "no-appendfsync-on-rewrite",
            "proto-max-bulk-len",
        ]);
        let mut fields: HashMap<String, String> = if_allowed(&node, &config).await?;
        let info: String = if_allowed(&node, &redis::cmd("INFO")).await?;
        let pairs = info.lines().filter_map(|line| line.split_once(':'));
        fields.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Ok(Self { node, fields })
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    fn eviction(&self) -> Eviction {
        match (self.field("maxmemory_policy"), self.field("maxmemory")) {
            (Some("noeviction"), _) | (_, Some("0")) => Eviction::Never,
            (Some(_), _) => Eviction::Possible,
            (None, _) => Eviction::Unknown,
        }
    }

    fn durability(&self) -> Durability {
        let syncs_always = self.field("appendfsync") == Some("always")
            && self.field("no-appendfsync-on-rewrite") == Some("no");
        match (self.field("aof_enabled"), self.field("save")) {
            (Some("1"), _) if syncs_always => Durability::Synced,
            (Some("0"), Some("")) => Durability::Volatile,
            (Some("1"), _) => Durability::Buffered,
            (_, Some("") | None) => Durability::Unknown,
            (_, Some(_)) => Durability::Buffered,
        }
    }

    fn faults(&self, declared: Eviction) -> Vec<String> {
        let eviction = match self.eviction() {
            Eviction::Possible => Some(
                "evicts keys at `maxmemory`, so it cannot keep locks or groups: \
                 set `maxmemory-policy noeviction`",
            ),
            Eviction::Unknown if declared == Eviction::Unknown => Some(
                "does not allow INFO, so it may evict, and locks and groups are off: \
                 allow INFO, or declare `evicts=false`",
            ),
            _ => None,
        };
        let durability = match self.durability() {
            Durability::Synced => None,
            Durability::Volatile => {
                Some("saves nothing to disk, so a restart loses every key: set `appendonly yes`")
            }
            Durability::Buffered => Some(
                "may lose its latest writes in a crash: \
                 only `appendonly yes` with `appendfsync always` keeps them all",
            ),
            _ => Some("does not allow INFO or CONFIG GET, so what a restart loses is unknown"),
        };
        let replica = (self.field("role") == Some("slave"))
            .then_some("is a replica, so reads may be stale and writes are refused");
        [eviction, durability, replica].into_iter().flatten().map(str::to_owned).collect()
    }
}

/// Hosted servers often forbid these commands, which leaves the settings unknown.
async fn if_allowed<T: FromRedisValue + Default>(node: &Node, command: &Cmd) -> Result<T> {
    match node.send(command).await {
        Ok(reply) => read_reply(reply),
        Err(failure) if failure.is_forbidden() => Ok(T::default()),
        Err(failure) => Err(failure.into_error(node.endpoint(), Access::Read)),
    }
}
