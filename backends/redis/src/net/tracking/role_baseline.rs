//! Tells when writes may have begun to go to another server, which closes no connection.

use redis::{Cmd, Value};

use crate::net::{decoder::Reply, handshake::Role, own_slots::own_words, role::hello_field};

/// What a server first said of its role or, in a cluster, of its slots.
pub(super) struct RoleBaseline {
    role: Role,
    first: Option<Option<String>>,
}

impl RoleBaseline {
    pub(super) fn new(role: Role) -> Self {
        Self { role, first: None }
    }

    pub(super) fn question(&self) -> Cmd {
        let mut question = Cmd::new();
        match self.role {
            Role::ClusterNode => question.arg("CLUSTER").arg("NODES"),
            Role::Standalone | Role::Primary | Role::Sentinel => question.arg("HELLO").arg(3),
        };
        question
    }

    /// Takes in an answer to the question, and tells whether it is still the same.
    pub(super) fn holds(&mut self, answer: &Reply) -> bool {
        let words = match answer {
            Ok(Value::BulkString(nodes)) => {
                own_words(&String::from_utf8_lossy(nodes.strip_prefix(b"txt:").unwrap_or(nodes)))
            }
            Ok(hello) => hello_field(hello, "role").map(str::to_owned),
            Err(_) => None,
        };
        *self.first.get_or_insert_with(|| words.clone()) == words
    }
}
