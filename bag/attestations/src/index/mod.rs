//! The state in memory, and the rules by which a record changes it. Nothing here does I/O.
//!
//! A running store and a reopened one both get their index from [`Index::apply`], so they agree.

mod buffer;
mod participation;
mod references;
mod sets;
mod votes;

use std::{collections::BTreeSet, iter};

pub(crate) use buffer::Item;
use buffer::{Buffer, Content};
use references::References;
use votes::Votes;

use crate::{
    AttestationConfig, AttestationData, AttestationStats, Inserted, Pool, Pruned, Root,
    ValidatorIndex,
    floor::Floor,
    record::{Kind, Record, RecordId, Summary},
};

pub(crate) struct Index {
    payloads: [Buffer; 2],
    signatures: Buffer,
    votes: Votes,
    floor: Floor,
    /// One, unless a write that went unanswered arrived late with a higher floor than the next.
    floor_records: Vec<RecordId>,
    references: References,
    lost: u64,
}

/// What a record did to the index.
#[derive(Clone, Copy)]
pub(crate) struct Applied {
    pub(crate) inserted: Inserted,
    pub(crate) pruned: Pruned,
}

impl Index {
    /// Replays what is stored. Whatever the rules or the caps leave out becomes garbage.
    pub(crate) fn rebuild(
        config: &AttestationConfig,
        mut records: Vec<(RecordId, Record)>,
        dropped: u64,
    ) -> Self {
        let pool = || Buffer::new(config.max_payloads(Pool::Known), Content::Payloads);
        let mut index = Self {
            payloads: [pool(), pool()],
            signatures: Buffer::new(config.max_signatures(), Content::Signatures),
            votes: Votes::default(),
            floor: Floor::default(),
            floor_records: Vec::new(),
            references: References::default(),
            lost: dropped,
        };
        records.sort_unstable_by_key(|(id, _)| id.sequence);
        // Known payloads pass through the new pool again, and must not be held to its cap. Those
        // after the last promotion must be, so that one which was refused is refused again.
        let last_promotion = records.iter().rposition(|(id, _)| id.kind == Kind::Promotion);
        let unpromoted = records.split_off(last_promotion.map_or(0, |at| at + 1));
        for (id, record) in records {
            index.apply(id, record);
        }
        index.payloads[Pool::New as usize].cap = config.max_payloads(Pool::New);
        for (id, record) in unpromoted {
            index.apply(id, record);
        }
        index
    }

    /// Takes in a record that is stored.
    pub(crate) fn apply(&mut self, id: RecordId, record: Record) -> Applied {
        // This reference lasts for the call, so a record that gains no other ends as garbage.
        self.references.add(id);
        let (mut inserted, mut pruned) = (self.verdict(&record), Pruned::default());
        let has_body = record.summary().is_some();
        match record {
            _ if inserted != Inserted::Stored => {}
            Record::Payload(pool, summary) => {
                let item = self.admit(id, summary);
                insert_into(&mut self.payloads[pool as usize], item, &mut self.references);
            }
            Record::Signature(summary) => {
                let item = self.admit(id, summary);
                insert_into(&mut self.signatures, item, &mut self.references);
            }
            Record::Votes(pool, data, voters) => {
                let data = self.references.share(id, data);
                inserted = Inserted::Covered;
                for validator in voters.iter() {
                    if self.votes.cast(pool, validator, &data, id, &mut self.references) {
                        inserted = Inserted::Stored;
                    }
                }
            }
            Record::Floor(floor) => pruned = self.raise_floor(id, floor),
            Record::Promotion => self.promote(id),
        }
        self.references.release(id);
        // The item itself may have been the one to give way.
        if has_body && inserted == Inserted::Stored && !self.is_needed(id) {
            inserted = Inserted::Full;
        }
        Applied { inserted, pruned }
    }

    /// Whether [`apply`](Self::apply) would let a payload or a signature in.
    pub(crate) fn verdict(&self, record: &Record) -> Inserted {
        let (buffer, summary, is_covered) = match record {
            Record::Payload(pool, summary) => {
                (self.payloads(*pool), summary, self.payloads(*pool).covers(summary))
            }
            Record::Signature(summary) => {
                let found = self.signature(summary.data.root(), summary.participants.lowest());
                (&self.signatures, summary, found.is_some())
            }
            Record::Votes(..) | Record::Floor(_) | Record::Promotion => return Inserted::Stored,
        };
        if buffer.is_too_old(&summary.data, self.floor) {
            Inserted::TooOld
        } else if is_covered {
            Inserted::Covered
        } else if summary.bytes() > buffer.cap.bytes() {
            Inserted::Full
        } else {
            Inserted::Stored
        }
    }

    fn admit(&mut self, id: RecordId, summary: Summary) -> Item {
        self.references.add(id);
        Item { id, summary: Summary { data: self.references.share(id, summary.data), ..summary } }
    }

    fn promote(&mut self, promotion: RecordId) {
        let [new, known] = &mut self.payloads;
        while let Some(item) = new.pop_oldest() {
            self.references.promote(item.id, promotion);
            if known.covers(&item.summary) {
                self.references.release(item.id);
            } else {
                insert_into(known, item, &mut self.references);
            }
        }
        self.votes.promote(promotion, &mut self.references);
    }

    fn raise_floor(&mut self, id: RecordId, floor: Floor) -> Pruned {
        self.floor = self.floor.raised_to(floor);
        self.references.add(id);
        // The earlier records may go only if this one says all that they do.
        if floor == self.floor {
            self.floor_records.drain(..).for_each(|last| self.references.release(last));
        }
        self.floor_records.push(id);
        let mut prune = |buffer: &mut Buffer| {
            let too_old = iter::from_fn(|| buffer.pop_too_old(self.floor));
            too_old.inspect(|item| self.references.release(item.id)).count()
        };
        let payloads = self.payloads.iter_mut().map(&mut prune).sum();
        Pruned { payloads, signatures: prune(&mut self.signatures) }
    }

    /// Returns whether there was one.
    pub(crate) fn remove_signature(&mut self, root: Root, validator: ValidatorIndex) -> bool {
        let removed =
            self.signature(root, validator).and_then(|position| self.signatures.remove(position));
        removed.inspect(|item| self.references.release(item.id)).is_some()
    }

    /// Lets go of an item whose record the store no longer has.
    pub(crate) fn forget(&mut self, lost: &Item) {
        let (root, lowest) = (lost.summary.data.root(), lost.summary.participants.lowest());
        for buffer in self.payloads.iter_mut().chain([&mut self.signatures]) {
            let position = buffer.find(root, lowest..=lowest).find(|(_, item)| item.id == lost.id);
            if position
                .map(|(position, _)| position)
                .and_then(|position| buffer.remove(position))
                .is_some()
            {
                self.references.release(lost.id);
                self.lost += 1;
            }
        }
    }

    /// Gives up the oldest item of `kind`, if there is one.
    pub(crate) fn evict_oldest(&mut self, kind: Kind) -> bool {
        let [new, known] = &mut self.payloads;
        let oldest = match kind {
            Kind::Payload => known.pop_oldest().or_else(|| new.pop_oldest()),
            Kind::Signature => self.signatures.pop_oldest(),
            Kind::Votes | Kind::Floor | Kind::Promotion => None,
        };
        self.lost += u64::from(oldest.is_some());
        oldest.inspect(|item| self.references.release(item.id)).is_some()
    }

    /// The records to delete, in the order of [`Kind`].
    pub(crate) fn garbage(&mut self) -> &mut BTreeSet<RecordId> {
        &mut self.references.garbage
    }

    pub(crate) fn is_needed(&self, id: RecordId) -> bool {
        self.references.is_needed(id)
    }

    pub(crate) fn payloads(&self, pool: Pool) -> &Buffer {
        &self.payloads[pool as usize]
    }

    pub(crate) fn signatures(&self) -> &Buffer {
        &self.signatures
    }

    /// In validator order.
    pub(crate) fn signatures_of(&self, root: Root) -> impl Iterator<Item = &Item> {
        self.signatures.find(root, 0.into()..=u64::MAX.into()).map(|(_, item)| item)
    }

    fn signature(&self, root: Root, validator: ValidatorIndex) -> Option<buffer::Position> {
        self.signatures.find(root, validator..=validator).map(|(position, _)| position).next()
    }

    pub(crate) fn votes(&self) -> &Votes {
        &self.votes
    }

    pub(crate) fn data(&self, root: Root) -> Option<&AttestationData> {
        self.references.data(root)
    }

    pub(crate) fn floor(&self) -> Floor {
        self.floor
    }

    pub(crate) fn stats(&self) -> AttestationStats {
        AttestationStats {
            payloads: self.payloads.each_ref().map(Buffer::usage),
            votes: [Pool::New, Pool::Known].map(|pool| self.votes.iter(pool).len()),
            signatures: self.signatures.usage(),
            roots: self.references.roots(),
            lost: self.lost,
        }
    }
}

/// Inserts an item, and releases the records of those that leave.
fn insert_into(buffer: &mut Buffer, item: Item, references: &mut References) {
    buffer.insert(item).into_iter().for_each(|gone| references.release(gone));
}
