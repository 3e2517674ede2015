use kvbag_core::ErrorKind;
use redis::{Arg, Cmd};

use super::Slot;

#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Access {
    /// What to report when nobody knows whether the command ran.
    pub(super) fn unclear_outcome(self) -> ErrorKind {
        match self {
            Self::Read => ErrorKind::Unavailable,
            Self::Write => ErrorKind::Indeterminate,
        }
    }
}

/// A command for whichever server has its slot.
pub(crate) struct Request {
    pub(crate) command: Cmd,
    pub(super) slot: Slot,
    pub(super) access: Access,
    pub(super) script: Option<&'static Script>,
}

/// A request, and the function that makes a result of its reply.
pub(crate) struct Operation<F> {
    pub(crate) request: Request,
    pub(crate) finish: F,
}

impl Request {
    /// A command whose first argument is `key`, with room for `more` bytes of further ones.
    pub(crate) fn new(access: Access, name: &str, key: &[u8], more: usize) -> Self {
        let mut command = Cmd::with_capacity(5, name.len() + key.len() + more);
        command.arg(name).arg(key);
        Self { command, slot: Slot::of(key), access, script: None }
    }

    /// A call of `script` on keys of one slot, with room for `more` bytes of arguments.
    pub(crate) fn script(script: &'static Script, keys: &[Vec<u8>], more: usize) -> Self {
        let key_bytes: usize = keys.iter().map(Vec::len).sum();
        let mut command = Cmd::with_capacity(16, 160 + key_bytes + more);
        command.arg("EVALSHA").arg(&script.usual.hash).arg(keys.len()).arg(keys);
        let slot = Slot::of(keys.first().map_or(&[], Vec::as_slice));
        Self { command, slot, access: script.access, script: Some(script) }
    }

    pub(crate) fn then<F>(self, finish: F) -> Operation<F> {
        Operation { request: self, finish }
    }

    pub(super) fn len(&self) -> usize {
        self.arguments().map(<[u8]>::len).sum()
    }

    /// The command to send after a refusal.
    pub(super) fn in_form(&self, form: Form) -> Cmd {
        let Some(script) = self.script else { return self.command.clone() };
        let text = script.when_full.as_ref().filter(|_| form.when_full).unwrap_or(&script.usual);
        let mut command = Cmd::new();
        if form.with_source {
            command.arg("EVAL").arg(&text.source);
        } else {
            command.arg("EVALSHA").arg(&text.hash);
        }
        for argument in self.arguments().skip(2) {
            command.arg(argument);
        }
        command
    }

    fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.command.args_iter().filter_map(|argument| match argument {
            Arg::Simple(bytes) => Some(bytes),
            _ => None,
        })
    }
}

/// How a script is sent.
#[derive(Clone, Copy, Default)]
pub(super) struct Form {
    /// In full, to a server that has not cached it.
    pub(super) with_source: bool,
    /// In the variant for a server that is out of memory.
    pub(super) when_full: bool,
}

pub(crate) struct Script {
    access: Access,
    usual: Text,
    when_full: Option<Text>,
}

struct Text {
    source: String,
    hash: String,
}

impl Script {
    /// A full server refuses the usual variant before it starts. It runs the other, in which
    /// `FULL` tells the script to refuse whatever would take more memory.
    pub(crate) fn writing(body: &str) -> Self {
        Self {
            access: Access::Write,
            usual: Text::new(format!("#!lua\nlocal FULL = false\n{body}")),
            when_full: Some(Text::new(format!("#!lua flags=allow-oom\nlocal FULL = true\n{body}"))),
        }
    }

    /// Without a `#!` line a script runs on a full or read-only server, and may still tidy up.
    pub(crate) fn reading(body: &str) -> Self {
        Self { access: Access::Read, usual: Text::new(body.to_owned()), when_full: None }
    }
}

impl Text {
    fn new(source: String) -> Self {
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }
}
