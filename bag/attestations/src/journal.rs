//! The records as the bags hold them, behind the claims that make this their only writer.

use bytes::Bytes;
use kvbag_core::{Bag, Claim, Error, ErrorKind, Group, Result, Ttl, store::ScanOptions};

use crate::{
    AttestationConfig,
    record::{Kind, Record, RecordId},
};

pub(crate) struct Journal {
    /// One for each [`Kind`], in its order.
    groups: Vec<Group>,
    claims: Vec<Claim>,
}

/// What was stored when the journal was opened.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) records: Vec<(RecordId, Record)>,
    /// How many corrupt records were deleted.
    pub(crate) dropped: u64,
}

impl Journal {
    pub(crate) async fn open(bag: &Bag, config: &AttestationConfig) -> Result<(Self, Contents)> {
        let home = |kind| -> &Bag {
            config.payload_bag.as_ref().filter(|_| kind == Kind::Payload).unwrap_or(bag)
        };
        let groups = Kind::ALL.into_iter().map(|kind| home(kind).group(kind.group()));
        let groups = groups.collect::<Result<_>>()?;
        let mut claims = vec![bag.claim(config.claim_options).await?];
        if let Some(bag) = &config.payload_bag {
            claims.push(bag.claim(config.claim_options).await.map_err(|error| {
                let why = error.message();
                error.kind().because(format!(
                    "the payload bag, which must not be the main one, cannot be claimed: {why}"
                ))
            })?);
        }
        let journal = Self { groups, claims };
        let mut contents = Contents::default();
        for kind in Kind::ALL {
            journal.load(kind, config.drops_corrupt, &mut contents).await?;
        }
        if config.payload_bag.is_some() {
            // Payloads from a run without their own bag would lie outside every cap.
            journal.ensure_claims().await?;
            bag.group(Kind::Payload.group())?.clear().await?;
        }
        Ok((journal, contents))
    }

    /// Reads a page at a time and keeps no body, so that opening takes little memory.
    async fn load(&self, kind: Kind, drops_corrupt: bool, contents: &mut Contents) -> Result<()> {
        let mut options = ScanOptions::default();
        loop {
            let page = self.group(kind).scan_page(&options).await?;
            for listed in page.items() {
                let read = RecordId::parse(kind, listed.name())
                    .and_then(|id| Ok((id, Record::decode(kind, listed.entry()?.value())?.0)));
                match read.map_err(|error| unreadable(kind, listed.name(), error)) {
                    Ok(record) => contents.records.push(record),
                    Err(error) if drops_corrupt && error.kind() == ErrorKind::Corrupt => {
                        tracing::warn!(%error, "dropping a corrupt record");
                        self.ensure_claims().await?;
                        self.group(kind).delete(listed.name()).await?;
                        contents.dropped += 1;
                    }
                    Err(error) => return Err(error),
                }
            }
            match page.next() {
                Some(cursor) => options = options.with_cursor(cursor.clone()),
                None => return Ok(()),
            }
        }
    }

    pub(crate) fn max_record_len(&self, kind: Kind) -> usize {
        self.group(kind).capabilities().max_value_len()
    }

    pub(crate) async fn put(&self, id: RecordId, stored: &[u8]) -> Result<()> {
        self.ensure_claims().await?;
        self.group(id.kind).set(id.member(), stored, Ttl::Forever).await.map(drop)
    }

    pub(crate) async fn delete(&self, kind: Kind, ids: &[RecordId]) -> Result<()> {
        self.ensure_claims().await?;
        let members: Vec<_> = ids.iter().map(|id| id.member()).collect();
        self.group(kind).delete_many(members).await.into_iter().try_for_each(|done| done.map(drop))
    }

    /// The proof or signature in each record, or `None` for a record that is gone.
    pub(crate) async fn bodies(&self, kind: Kind, ids: &[RecordId]) -> Vec<Result<Option<Bytes>>> {
        let members: Vec<_> = ids.iter().map(|id| id.member()).collect();
        let answers = self.group(kind).get_many(members.clone()).await;
        let mut bodies = Vec::with_capacity(ids.len());
        for (member, mut answer) in members.into_iter().zip(answers) {
            if matches!(answer, Ok(None)) {
                // The caller's handle may read stale, and a miss has to be certain.
                let entry = self.group(kind).entry(member).await;
                answer = entry.map(|entry| entry.map(|entry| entry.into_value()));
            }
            let body = answer.and_then(|stored| {
                stored.map(|stored| Ok(Record::decode(kind, &stored)?.1)).transpose()
            });
            bodies.push(body.map_err(|error| unreadable(kind, &member, error)));
        }
        bodies
    }

    /// Releases every claim, even if one fails.
    pub(crate) async fn release(&self) -> Result<()> {
        let mut outcome = Ok(());
        for claim in self.claims.iter().rev() {
            outcome = outcome.and(claim.release().await);
        }
        outcome
    }

    pub(crate) async fn ensure_claims(&self) -> Result<()> {
        for claim in &self.claims {
            claim.ensure().await?;
        }
        Ok(())
    }

    fn group(&self, kind: Kind) -> &Group {
        &self.groups[kind as usize]
    }
}

/// Names the record, if the fault is its own.
fn unreadable(kind: Kind, member: &[u8], error: Error) -> Error {
    if error.kind() != ErrorKind::Corrupt {
        return error;
    }
    ErrorKind::Corrupt.because(format!(
        "the attestation record {}/{} cannot be read, as {}; `dropping_corrupt_records` deletes it",
        kind.group(),
        hex::encode(member),
        error.message()
    ))
}
