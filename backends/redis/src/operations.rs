//! Each method of the store as a command, and the meaning of its reply.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kvbag_core::{
    Condition, Entry, Outcome, Result, Version,
    store::{
        Address, Counter, Deadline, DeleteResult, Expiry, Freshness, IncrementOptions, Lease,
        Lifetime, Owner, PutOptions, PutResult, Space, Stamp, kit::Lane,
    },
};
use redis::{Cmd, Value};

use crate::{
    keys::Keys,
    net::{Access, Merge, Operation, Request, Script, unexpected_reply},
    record, scripts,
};

pub(crate) struct Operations {
    pub(crate) keys: Keys,
}

#[derive(Clone, Copy)]
pub(crate) enum LeaseChange {
    Acquire(Duration),
    Renew(Duration),
    Release,
}

impl Operations {
    /// `now` is read before sending. By the time of the reply, the deadline that it carries may
    /// have passed on an entry that has been extended since.
    pub(crate) fn get(
        &self,
        address: Address<'_>,
        freshness: Freshness,
        now: SystemTime,
    ) -> Operation<'static, impl FnOnce(Value) -> Result<Option<Entry>> + use<>> {
        let mut request = self.plain(Access::Read, "GET", address, 0);
        (request.freshness, request.merge) = (freshness, Merge::Get);
        request.then(move |reply| {
            let entry = string(reply, Access::Read)?.map(record::entry).transpose()?;
            Ok(entry.filter(|entry| entry.is_live(now)))
        })
    }

    pub(crate) fn put<'a>(
        &self,
        address: Address<'_>,
        value: &'a [u8],
        options: &PutOptions,
        now: SystemTime,
    ) -> Operation<'a, impl FnOnce(Value) -> Result<PutResult> + use<>> {
        let returns_conflicting = options.returns_conflicting();
        let (request, known) = match (address.space(), options.condition(), options.expiry()) {
            (Space::Keys, Condition::Always, Expiry::Set(lifetime)) => {
                let stamp = Stamp::fresh(lifetime.deadline(now));
                (self.set(address, value, stamp, now), Some(stamp))
            }
            (Space::Keys, Condition::IfVersion(expected), Expiry::Set(lifetime))
                if !lifetime.deadline(now).has_passed(now) =>
            {
                let stamp = Stamp::fresh(lifetime.deadline(now));
                (self.swap(address, expected, value, stamp, returns_conflicting, now), Some(stamp))
            }
            (space, condition, expiry) => {
                let script = if space == Space::Locks { &scripts::PUT_CELL } else { &scripts::PUT };
                let mut request = self.script(script, address);
                push_condition(&mut request.command, condition);
                push_expiry(&mut request.command, expiry);
                request.command.arg(returns_conflicting);
                request.push_value(&[], value);
                (request, None)
            }
        };
        request.then(move |reply| match (known, reply) {
            (_, Value::Array(mut conflicting)) => {
                let record = string(conflicting.pop().unwrap_or(Value::Nil), Access::Read)?;
                let entry = record.map(record::entry).transpose()?;
                // `swap.lua` leaves it to the client to find a record foreign or expired.
                let is_wanted = |entry: &Entry| known.is_none() || entry.is_live(now);
                Ok(PutResult::conflict(entry.filter(|it| returns_conflicting && is_wanted(it))))
            }
            (Some(stamp), _) => Ok(PutResult::applied(stamp)),
            (None, Value::BulkString(header)) => record::stamp(&header).map(PutResult::applied),
            _ => Err(unexpected_reply(Access::Write)),
        })
    }

    pub(crate) fn delete(
        &self,
        address: Address<'_>,
        condition: Condition,
    ) -> Operation<'static, impl FnOnce(Value) -> Result<DeleteResult> + use<>> {
        let request = if (address.space(), condition) == (Space::Keys, Condition::Always) {
            self.plain(Access::Write, "UNLINK", address, 0)
        } else {
            let mut request = self.script(&scripts::DELETE, address);
            push_condition(&mut request.command, condition);
            request
        };
        request.then(|reply| match reply {
            Value::Nil => Ok(DeleteResult::conflict()),
            Value::Int(0) => Ok(DeleteResult::absent()),
            Value::Int(1) => Ok(DeleteResult::removed()),
            _ => Err(unexpected_reply(Access::Write)),
        })
    }

    pub(crate) fn touch(
        &self,
        address: Address<'_>,
        expiry: Expiry,
    ) -> Operation<'static, impl FnOnce(Value) -> Result<Option<Stamp>> + use<>> {
        let mut request = self.script(&scripts::TOUCH, address);
        push_expiry(&mut request.command, expiry);
        request
            .then(|reply| string(reply, Access::Write)?.as_deref().map(record::stamp).transpose())
    }

    pub(crate) fn take(
        &self,
        address: Address<'_>,
    ) -> Operation<'static, impl FnOnce(Value) -> Result<Option<Entry>> + use<>> {
        let request = self.script(&scripts::TAKE, address);
        request.then(|reply| string(reply, Access::Write)?.map(record::entry).transpose())
    }

    pub(crate) fn increment(
        &self,
        address: Address<'_>,
        options: &IncrementOptions,
    ) -> Operation<'static, impl FnOnce(Value) -> Result<Counter> + use<>> {
        let mut keys = self.keys.with_index(address);
        let mut request = script_on(&scripts::INCREMENT, address, &keys);
        push_expiry(&mut request.command, options.expiry());
        request.command.arg(options.delta()).arg(options.initial());
        request.merge = Merge::increment(keys.swap_remove(0), *options);
        request.then(|reply| {
            let counter = string(reply, Access::Write)?.and_then(|record| {
                let entry = record::entry(record).ok()?;
                Some(Counter::new(str::from_utf8(entry.value()).ok()?.parse().ok()?, entry.stamp()))
            });
            counter.ok_or_else(|| unexpected_reply(Access::Write))
        })
    }

    pub(crate) fn lease(
        &self,
        address: Address<'_>,
        owner: Owner,
        change: LeaseChange,
    ) -> Operation<'static, impl FnOnce(Value) -> Result<Outcome<Lease>> + use<>> {
        let (verb, ttl, lane) = match change {
            LeaseChange::Acquire(ttl) => ("acquire", ttl, Lane::Locks),
            LeaseChange::Renew(ttl) => ("renew", ttl, Lane::Holders),
            LeaseChange::Release => ("release", Duration::ZERO, Lane::Holders),
        };
        let mut request = self.script(&scripts::LEASE, address);
        request.lane = lane;
        request.command.arg(verb).arg(&owner.to_bytes()[..]);
        request.command.arg(millis(ttl)).arg(millis(Lease::GRACE));
        request.then(|reply| match string(reply, Access::Write)? {
            Some(lease) => Lease::decode(&lease).map(Outcome::Applied),
            None => Ok(Outcome::Conflict),
        })
    }

    fn set<'a>(
        &self,
        address: Address<'_>,
        value: &'a [u8],
        stamp: Stamp,
        now: SystemTime,
    ) -> Request<'a> {
        let deadline = stamp.deadline();
        if deadline.has_passed(now) {
            return self.plain(Access::Write, "UNLINK", address, 0);
        }
        let mut request = self.plain(Access::Write, "SET", address, record::HEADER_LEN + 20);
        request.push_value(&record::FORMAT.header(stamp), value);
        if let Some(last) = last_millisecond(deadline) {
            request.command.arg("PXAT").arg(last);
        }
        request
    }

    fn swap<'a>(
        &self,
        address: Address<'_>,
        expected: Version,
        value: &'a [u8],
        stamp: Stamp,
        returns_conflicting: bool,
        now: SystemTime,
    ) -> Request<'a> {
        let mut request = Request::script(&scripts::SWAP, &[self.keys.record(address)], 0);
        request.lane = Lane::at(address);
        let expected = record::FORMAT.header(Stamp::new(expected, Deadline::NEVER));
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        request.command.arg(&expected[..record::DEADLINE_AT]).arg(now).arg(returns_conflicting);
        request.push_value(&record::FORMAT.header(stamp), value);
        request.command.arg(last_millisecond(stamp.deadline()));
        request
    }

    /// Starts a command on a record, with room for `more` bytes of arguments.
    fn plain(
        &self,
        access: Access,
        name: &str,
        address: Address<'_>,
        more: usize,
    ) -> Request<'static> {
        let mut request = Request::new(access, name, &self.keys.record(address), more);
        request.lane = Lane::at(address);
        request
    }

    fn script(&self, script: &'static Script, address: Address<'_>) -> Request<'static> {
        script_on(script, address, &self.keys.with_index(address))
    }
}

/// Starts a call of a script that builds on `record.lua`.
fn script_on(script: &'static Script, address: Address<'_>, keys: &[Vec<u8>]) -> Request<'static> {
    let mut request = Request::script(script, keys, 0);
    request.lane = Lane::at(address);
    request.command.arg(&Version::generate().to_bytes()[..]);
    request
}

pub(crate) fn push_condition(command: &mut Cmd, condition: Condition) {
    match condition {
        Condition::Always => command.arg("always"),
        Condition::IfAbsent => command.arg("absent"),
        Condition::IfPresent => command.arg("present"),
        Condition::IfVersion(version) => command.arg(&version.to_bytes()[..]),
    };
}

pub(crate) fn push_expiry(command: &mut Cmd, expiry: Expiry) {
    let (mode, lifetime) = match expiry {
        Expiry::Set(lifetime) => ("set", Some(lifetime)),
        Expiry::Keep { if_absent } => ("keep", if_absent),
    };
    let (lifetime, millis) = match lifetime {
        Some(Lifetime::For(duration)) => ("for", millis(duration)),
        Some(Lifetime::Until(deadline)) => ("until", deadline.unix_millis()),
        None => ("none", 0),
    };
    command.arg(mode).arg(lifetime).arg(millis);
}

/// Redis keeps a key through the millisecond that it is given, and a deadline is the one after.
fn last_millisecond(deadline: Deadline) -> Option<u64> {
    (deadline != Deadline::NEVER).then(|| deadline.unix_millis() - 1)
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

pub(crate) fn string(reply: Value, access: Access) -> Result<Option<Vec<u8>>> {
    match reply {
        Value::BulkString(bytes) => Ok(Some(bytes)),
        Value::Nil => Ok(None),
        _ => Err(unexpected_reply(access)),
    }
}
