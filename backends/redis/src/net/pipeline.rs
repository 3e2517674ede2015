//! The commands of one connection that have left its queue and await their replies.

use std::{collections::VecDeque, iter, sync::Arc, task::Waker, vec::Drain};

use tokio::sync::oneshot::Sender;

use super::{
    Failure, LARGE,
    decoder::{Decoder, Malformed, Reply},
    failure::Answer,
    merge::{Merge, Merger},
    queue::{Call, Queue},
    role::{RoleCheck, ServerRole},
};

/// The most calls in flight. Beyond it they stay in the queue, where they can still be dropped.
const WINDOW_COUNT: usize = 1024;
/// The most bytes of those commands and of their expected replies, but for the last one taken.
const WINDOW_LEN: usize = 4 << 20;
/// Small commands are joined up to this length for one write to the socket.
const WRITE_LEN: usize = 64 << 10;
/// Large enough that a first burst of reads cannot ask the server to buffer gigabytes.
const FIRST_REPLY_ESTIMATE: usize = 8 << 10;
/// After this many lone calls in a row, the next is taken to be one too. A burst whose first call
/// left at once would take a second round trip.
const LONE_CALLS: u8 = 4;

pub(super) struct Pipeline {
    queue: Arc<Queue>,
    /// Kept for its capacity.
    taken: Vec<Call>,
    /// Room in the queue that calls have left, and that has yet to be given back.
    freed_room: usize,
    outbox: Vec<u8>,
    /// Positions in all the bytes that the connection sends: how many have been written, and where
    /// the outbox ends.
    written: u64,
    outbox_end: u64,
    in_flight: VecDeque<InFlight>,
    in_flight_len: usize,
    in_flight_calls: usize,
    /// How many calls in a row have had the connection to themselves.
    lone_calls: u8,
    merger: Merger,
    /// A moving average of the replies' lengths.
    reply_estimate: usize,
    decoder: Decoder,
    role_check: RoleCheck,
    is_role_check_due: bool,
    /// The bytes of an answer that meant "primary". The same again needs no decoding.
    usual_role_answer: Vec<u8>,
    /// Replies to reads, until the next answer about the role.
    held: Vec<(Sender<Answer>, Reply)>,
}

struct InFlight {
    recipient: Recipient,
    len: usize,
    /// The command cannot run until this position has been written.
    end: u64,
}

enum Recipient {
    Caller(Merge, Caller),
    Merged(Merge, Vec<Caller>),
    RoleCheck,
    Nobody,
}

impl Recipient {
    fn calls(&self) -> usize {
        if let Self::Merged(_, callers) = self { callers.len() } else { 1 }
    }
}

struct Caller {
    answer: Sender<Answer>,
    /// The reply counts only if the server then says that it is the primary.
    needs_primary: bool,
}

impl Pipeline {
    pub(super) fn new(queue: Arc<Queue>, role_check: RoleCheck, merger: Merger) -> Self {
        Self {
            queue,
            taken: Vec::new(),
            freed_room: 0,
            outbox: Vec::new(),
            written: 0,
            outbox_end: 0,
            in_flight: VecDeque::new(),
            in_flight_len: 0,
            in_flight_calls: 0,
            lone_calls: 0,
            merger,
            reply_estimate: FIRST_REPLY_ESTIMATE,
            decoder: Decoder::default(),
            role_check,
            is_role_check_due: false,
            usual_role_answer: Vec::new(),
            held: Vec::new(),
        }
    }

    /// The length of the command that has waited longest for its reply, if any waits.
    pub(super) fn oldest_len(&self) -> Option<usize> {
        self.in_flight.front().map(|oldest| oldest.len)
    }

    /// Whether nothing is in flight, and the next call is unlikely to have company.
    pub(super) fn expects_a_lone_call(&self) -> bool {
        self.in_flight.is_empty() && self.lone_calls >= LONE_CALLS
    }

    /// Has the next write ask about the role, even if there is nothing else to send.
    pub(super) fn request_role_check(&mut self) {
        self.is_role_check_due = true;
    }

    /// The bytes to write next. Calls leave the queue only once the socket has taken all before
    /// them. If there are none, a new call wakes `driver`.
    pub(super) fn unwritten(&mut self, driver: &Waker) -> &[u8] {
        if self.written == self.outbox_end {
            self.refill(driver);
        }
        let len = (self.outbox_end - self.written) as usize;
        &self.outbox[self.outbox.len() - len..]
    }

    /// Records a write, and tells whether it helped the oldest command on its way. Later ones may
    /// only be filling the buffers of a server that is silent.
    pub(super) fn advance(&mut self, len: usize) -> bool {
        let helped = self.in_flight.front().is_some_and(|oldest| oldest.end > self.written);
        self.written += len as u64;
        helped
    }

    fn refill(&mut self, driver: &Waker) {
        self.outbox.clear();
        self.outbox.shrink_to(2 * WRITE_LEN);
        let count = (WINDOW_LEN / self.reply_estimate.max(1)).clamp(2, WINDOW_COUNT);
        let count = count.saturating_sub(self.in_flight_calls);
        let len = WINDOW_LEN.saturating_sub(self.in_flight_len).min(WRITE_LEN);
        let mut taken = std::mem::take(&mut self.taken);
        self.freed_room += self.queue.take(count, len, &mut taken, driver);
        if !taken.is_empty() {
            let is_alone = taken.len() == 1 && self.in_flight.is_empty();
            self.lone_calls = if is_alone { self.lone_calls.saturating_add(1) } else { 0 };
        }
        let mut calls = taken.drain(..);
        while let Some(alike) = calls.as_slice().chunk_by(Call::is_like).next() {
            let (mut left, merge) = (alike.len(), alike[0].merge.clone());
            let limit = self.merger.limit(&merge, left, self.reply_estimate);
            while left > 0 {
                let count = left.min(limit);
                left -= count;
                self.add(&merge, &mut calls, count);
            }
        }
        drop(calls);
        self.taken = taken;
        if std::mem::take(&mut self.is_role_check_due) {
            let question = self.role_check.question();
            self.expect(Recipient::RoleCheck, question.len());
            self.outbox.extend_from_slice(question);
        }
    }

    /// Puts the next `count` of `calls` in the outbox, as one command.
    fn add(&mut self, merge: &Merge, calls: &mut Drain<'_, Call>, count: usize) {
        if count > 1 {
            let start = self.outbox.len();
            let commands = calls.as_slice()[..count].iter().map(|call| &call.bytes[..]);
            merge.encode(commands, &mut self.outbox);
            let callers = calls.take(count).map(|it| self.caller(it.caller, it.reads_latest));
            let recipient = Recipient::Merged(merge.clone(), callers.collect());
            return self.expect(recipient, self.outbox.len() - start);
        }
        let Some(Call { bytes, is_after_asking, reads_latest, merge, caller, .. }) = calls.next()
        else {
            return;
        };
        if is_after_asking {
            self.expect(Recipient::Nobody, 0);
        }
        let caller = self.caller(caller, reads_latest);
        self.expect(Recipient::Caller(merge, caller), bytes.len());
        if self.outbox.is_empty() && bytes.len() >= WRITE_LEN {
            self.outbox = bytes;
        } else {
            self.outbox.extend_from_slice(&bytes);
        }
    }

    fn caller(&mut self, answer: Sender<Answer>, reads_latest: bool) -> Caller {
        let needs_primary = reads_latest && self.role_check.is_needed();
        self.is_role_check_due |= needs_primary;
        Caller { answer, needs_primary }
    }

    fn expect(&mut self, recipient: Recipient, len: usize) {
        self.in_flight_calls += recipient.calls();
        self.outbox_end += len as u64;
        self.in_flight_len += len;
        self.in_flight.push_back(InFlight { recipient, len, end: self.outbox_end });
    }

    /// Hands each whole reply in `input` to its recipient, and leaves what [`Decoder`] leaves.
    pub(super) fn receive(&mut self, input: &mut &[u8]) -> Result<(), Malformed> {
        while !input.is_empty() {
            let (oldest, start) = (self.in_flight.front().ok_or(Malformed)?, *input);
            let starts_role_answer = matches!(oldest.recipient, Recipient::RoleCheck)
                && self.decoder.is_between_replies();
            if starts_role_answer
                && !self.usual_role_answer.is_empty()
                && let Some(rest) = input.strip_prefix(&self.usual_role_answer[..])
            {
                *input = rest;
                self.pop();
                self.release(&Ok(ServerRole::Primary));
                continue;
            }
            let Some(reply) = self.decoder.decode(input)? else { break };
            let recipient = self.pop();
            if !matches!(recipient, Recipient::RoleCheck) {
                let len = (self.decoder.announced_len() / recipient.calls()).min(WINDOW_LEN);
                self.reply_estimate = (3 * self.reply_estimate + len) / 4;
            }
            match recipient {
                Recipient::Caller(merge, caller) => {
                    if let (Merge::Get, Ok(value)) = (merge, &reply) {
                        self.merger.count_read(value);
                    }
                    self.answer(caller, Ok(reply));
                }
                Recipient::Merged(merge, callers) => {
                    let replies = self.merger.split(&merge, callers.len(), reply);
                    iter::zip(callers, replies).for_each(|(to, reply)| self.answer(to, reply));
                }
                Recipient::Nobody => {}
                Recipient::RoleCheck => {
                    let server_role = self.role_check.judge(reply);
                    let is_by_hello = matches!(self.role_check, RoleCheck::ByHello);
                    if starts_role_answer
                        && is_by_hello
                        && matches!(server_role, Ok(ServerRole::Primary))
                    {
                        self.usual_role_answer = start[..start.len() - input.len()].to_vec();
                    }
                    self.release(&server_role);
                }
            }
        }
        Ok(())
    }

    fn answer(&mut self, caller: Caller, reply: Result<Reply, Failure>) {
        match reply {
            Ok(reply) if caller.needs_primary => self.held.push((caller.answer, reply)),
            reply => drop(caller.answer.send(reply.and_then(|it| it.map_err(Failure::Refused)))),
        }
    }

    fn pop(&mut self) -> Recipient {
        let Some(oldest) = self.in_flight.pop_front() else { return Recipient::Nobody };
        self.in_flight_len -= oldest.len;
        self.in_flight_calls -= oldest.recipient.calls();
        oldest.recipient
    }

    fn release(&mut self, server_role: &Result<ServerRole, Failure>) {
        if let Ok(server_role) = server_role {
            self.queue.set_replica(*server_role == ServerRole::Replica);
        }
        for (caller, reply) in self.held.drain(..) {
            let _ = caller.send(match (server_role, reply) {
                (Err(failure), _) => Err(failure.clone()),
                (Ok(ServerRole::Replica), _) => Err(Failure::Replica),
                (Ok(ServerRole::Doubted), Ok(reply)) => Err(Failure::Doubted(reply.into())),
                (Ok(_), reply) => reply.map_err(Failure::Refused),
            });
        }
    }

    pub(super) fn give_room_back(&mut self) {
        self.queue.give_back(std::mem::take(&mut self.freed_room));
    }

    /// Tells callers whether a new call would wait here for something large.
    pub(super) fn publish_load(&self) {
        let incoming =
            if self.decoder.is_between_replies() { 0 } else { self.decoder.announced_len() };
        let largest = self.oldest_len().map(|len| len.max(incoming).max(self.reply_estimate));
        self.queue.set_occupied(largest >= Some(LARGE));
    }

    /// Fails every call: with `unsent` if it cannot have run, and with `unanswered` if it can.
    pub(super) fn end(self, unsent: &Failure, unanswered: &Failure) {
        self.queue.end(unsent);
        for (caller, _) in self.held {
            let _ = caller.send(Err(unanswered.clone()));
        }
        for InFlight { recipient, end, .. } in self.in_flight {
            let failure = if end > self.written { unsent } else { unanswered };
            let fail = |caller: Caller| drop(caller.answer.send(Err(failure.clone())));
            match recipient {
                Recipient::Caller(_, caller) => fail(caller),
                Recipient::Merged(_, callers) => callers.into_iter().for_each(fail),
                Recipient::RoleCheck | Recipient::Nobody => {}
            }
        }
    }
}
