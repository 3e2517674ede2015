//! The stored format. A record is written once, never changed, and carries its own attestation
//! data, so no order of writes and deletes can leave one without it.

use std::fmt;

use bytes::Bytes;
use kvbag_core::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::{AttestationData, Participants, Pool, Slot, ValidatorIndex, floor::Floor};

const FORMAT: u8 = 1;

/// The kinds of record, in the order in which they are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Payload,
    Signature,
    Votes,
    Floor,
    /// Last: without it, what it promoted would be read as new again.
    Promotion,
}

impl Kind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Payload, Self::Signature, Self::Votes, Self::Floor, Self::Promotion];

    pub(crate) fn group(self) -> &'static str {
        match self {
            Self::Payload => "payloads",
            Self::Signature => "signatures",
            Self::Votes => "votes",
            Self::Floor => "floors",
            Self::Promotion => "promotions",
        }
    }
}

/// Where a record is. No sequence number is used twice, so a write or delete that arrives late
/// cannot hit another record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RecordId {
    pub(crate) kind: Kind,
    pub(crate) sequence: u64,
}

impl RecordId {
    pub(crate) fn parse(kind: Kind, member: &[u8]) -> Result<Self> {
        let sequence = member.try_into().map(u64::from_be_bytes);
        let sequence = sequence.map_err(|_| corrupt("its name is not a sequence number"))?;
        Ok(Self { kind, sequence })
    }

    pub(crate) fn member(self) -> [u8; 8] {
        self.sequence.to_be_bytes()
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:016x}", self.kind.group(), self.sequence)
    }
}

/// What the index knows of a proof or a signature: all but its bytes, the record's *body*.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) data: AttestationData,
    pub(crate) participants: Participants,
    pub(crate) body_len: usize,
}

impl Summary {
    /// What counts against a cap.
    pub(crate) fn bytes(&self) -> u64 {
        (self.body_len + self.data.encoded().len() + size_of_val(self.participants.as_slice()))
            as u64
    }
}

/// One change to the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    Payload(Pool, Summary),
    /// It has one participant.
    Signature(Summary),
    Votes(Pool, AttestationData, Participants),
    Floor(Floor),
    /// Whatever was new before this record is known after it.
    Promotion,
}

/// A [`Record`] as postcard writes it. The order of variants and fields is the format.
#[derive(Serialize, Deserialize)]
enum Head<'a> {
    Payload {
        is_known: bool,
        #[serde(borrow)]
        data: Data<'a>,
        gaps: Vec<u64>,
        body_len: usize,
    },
    Signature {
        #[serde(borrow)]
        data: Data<'a>,
        validator: u64,
        body_len: usize,
    },
    Votes {
        is_known: bool,
        #[serde(borrow)]
        data: Data<'a>,
        gaps: Vec<u64>,
    },
    Floor {
        current: u64,
        oldest: u64,
        finalized: Option<u64>,
    },
    Promotion,
}

#[derive(Serialize, Deserialize)]
struct Data<'a> {
    root: [u8; 32],
    slot: u64,
    target_slot: u64,
    encoded: &'a [u8],
}

impl Record {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Payload(..) => Kind::Payload,
            Self::Signature(_) => Kind::Signature,
            Self::Votes(..) => Kind::Votes,
            Self::Floor(_) => Kind::Floor,
            Self::Promotion => Kind::Promotion,
        }
    }

    pub(crate) fn summary(&self) -> Option<&Summary> {
        match self {
            Self::Payload(_, summary) | Self::Signature(summary) => Some(summary),
            Self::Votes(..) | Self::Floor(_) | Self::Promotion => None,
        }
    }

    /// The stored bytes up to the body, which follows as it is.
    pub(crate) fn encode_head(&self) -> Result<Vec<u8>> {
        let head = match self {
            Self::Payload(pool, summary) => Head::Payload {
                is_known: *pool == Pool::Known,
                data: Data::of(&summary.data),
                gaps: gaps_between(&summary.participants),
                body_len: summary.body_len,
            },
            Self::Signature(summary) => Head::Signature {
                data: Data::of(&summary.data),
                validator: summary.participants.lowest().get(),
                body_len: summary.body_len,
            },
            Self::Votes(pool, data, voters) => Head::Votes {
                is_known: *pool == Pool::Known,
                data: Data::of(data),
                gaps: gaps_between(voters),
            },
            Self::Floor(floor) => Head::Floor {
                current: floor.current.get(),
                oldest: floor.oldest.get(),
                finalized: floor.finalized.map(Slot::get),
            },
            Self::Promotion => Head::Promotion,
        };
        postcard::to_extend(&head, vec![FORMAT])
            .map_err(|error| ErrorKind::InvalidInput.because(error.to_string()))
    }

    /// Reads a record of the given kind, and its body. Only the body shares `stored`'s buffer.
    pub(crate) fn decode(kind: Kind, stored: &Bytes) -> Result<(Self, Bytes)> {
        let (head, body) = match stored.split_first() {
            Some((&FORMAT, rest)) => postcard::take_from_bytes(rest)
                .map_err(|error| corrupt(format!("it does not decode: {error}")))?,
            Some((format, _)) => {
                return Err(corrupt(format!(
                    "it is in format {format}, and only {FORMAT} is known"
                )));
            }
            None => return Err(corrupt("it is empty")),
        };
        let record = Self::from_head(head).map_err(|error| corrupt(error.message()))?;
        if record.kind() != kind {
            return Err(corrupt(format!("it belongs among the {}", record.kind().group())));
        }
        if body.len() != record.summary().map_or(0, |summary| summary.body_len) {
            return Err(corrupt("it is not as long as it says"));
        }
        Ok((record, stored.slice_ref(body)))
    }

    fn from_head(head: Head<'_>) -> Result<Self> {
        let pool = |is_known| if is_known { Pool::Known } else { Pool::New };
        Ok(match head {
            Head::Payload { is_known, data, gaps, body_len } => {
                let participants = participants_from(&gaps)?;
                Self::Payload(
                    pool(is_known),
                    Summary { data: data.owned()?, participants, body_len },
                )
            }
            Head::Signature { data, validator, body_len } => {
                let participants = ValidatorIndex::from(validator).into();
                Self::Signature(Summary { data: data.owned()?, participants, body_len })
            }
            Head::Votes { is_known, data, gaps } => {
                Self::Votes(pool(is_known), data.owned()?, participants_from(&gaps)?)
            }
            Head::Floor { current, oldest, finalized } => Self::Floor(Floor {
                current: current.into(),
                oldest: oldest.into(),
                finalized: finalized.map(Slot::from),
            }),
            Head::Promotion => Self::Promotion,
        })
    }
}

impl<'a> Data<'a> {
    fn of(data: &'a AttestationData) -> Self {
        Self {
            root: data.root().to_bytes(),
            slot: data.slot().get(),
            target_slot: data.target_slot().get(),
            encoded: data.encoded(),
        }
    }

    fn owned(self) -> Result<AttestationData> {
        AttestationData::new(self.root, self.slot, self.target_slot, self.encoded)
    }
}

/// Each index less the one before, so that a dense set takes a byte for each validator.
fn gaps_between(participants: &Participants) -> Vec<u64> {
    let mut last = 0;
    participants.iter().map(|next| next.get() - std::mem::replace(&mut last, next.get())).collect()
}

fn participants_from(gaps: &[u64]) -> Result<Participants> {
    let mut last = 0_u64;
    let indices = gaps.iter().map(|&gap| last.checked_add(gap).inspect(|&next| last = next));
    let indices: Option<Vec<_>> = indices.collect();
    Participants::new(indices.ok_or_else(|| corrupt("a validator index overflows"))?)
}

fn corrupt(why: impl Into<std::sync::Arc<str>>) -> kvbag_core::Error {
    ErrorKind::Corrupt.because(why)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn any_record(rng: &mut StdRng) -> Record {
        let mut number = || rng.random::<u64>() >> rng.random_range(0..64);
        let encoded = vec![1; number() as usize % 200];
        let data = AttestationData::new([9; 32], number(), number(), encoded).unwrap();
        let participants = Participants::new([number(), number(), number()]).unwrap();
        let pool = [Pool::New, Pool::Known][number() as usize % 2];
        let body_len = number() as usize % 50;
        match rng.random_range(0..5) {
            0 => Record::Payload(pool, Summary { data, participants, body_len }),
            1 => Record::Signature(Summary {
                data,
                participants: participants.highest().into(),
                body_len,
            }),
            2 => Record::Votes(pool, data, participants),
            3 => Record::Floor(
                Floor::at(data.slot(), 64).raised_to(Floor::finalized(data.target_slot())),
            ),
            _ => Record::Promotion,
        }
    }

    fn stored(record: &Record) -> Vec<u8> {
        let body = vec![7; record.summary().map_or(0, |summary| summary.body_len)];
        [record.encode_head().unwrap(), body].concat()
    }

    #[test]
    fn a_record_reads_back_whole_and_no_part_of_it_does() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..300 {
            let record = any_record(&mut rng);
            let bytes = Bytes::from(stored(&record));
            assert_eq!(Record::decode(record.kind(), &bytes).unwrap().0, record);
            for len in 0..bytes.len() {
                let error = Record::decode(record.kind(), &bytes.slice(..len)).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Corrupt);
            }
        }
    }

    #[test]
    fn damaged_bytes_are_corrupt_or_a_record_no_larger_than_they_are() {
        let mut rng = StdRng::seed_from_u64(2);
        for _ in 0..20_000 {
            let record = any_record(&mut rng);
            let mut bytes = stored(&record);
            let at = rng.random_range(0..bytes.len());
            let noise =
                if rng.random() { vec![0xff; rng.random_range(1..10)] } else { vec![rng.random()] };
            bytes.splice(at..=at, noise);
            let len = bytes.len() as u64;
            match Record::decode(record.kind(), &bytes.into()) {
                Ok((read, _)) => assert!(read.summary().is_none_or(|it| it.bytes() <= 8 * len)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Corrupt),
            }
        }
    }
}
