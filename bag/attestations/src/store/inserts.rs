//! Putting payloads, signatures and votes in.

use kvbag_core::{ErrorKind, Result};

use super::{AttestationStore, Writer};
use crate::{
    AttestationData, Inserted, Participants, Payload, Pool, ValidatorIndex,
    format::MAX_VOTERS_PER_RECORD,
    record::{Record, Summary},
};

impl AttestationStore {
    /// Counts a payload's votes in `pool`, then stores its proof there, once.
    ///
    /// It is [`Covered`](Inserted::Covered) if a proof for the same root, in this pool or the known
    /// one, has all its participants. Otherwise it replaces those that it covers, in this pool and
    /// the new one, and evicts the oldest as the cap demands.
    ///
    /// The answer is about the proof. The votes count unless it is [`TooNew`](Inserted::TooNew).
    pub async fn insert_payload(&self, pool: Pool, payload: &Payload) -> Result<Inserted> {
        let (data, participants, proof) = (payload.data(), payload.participants(), payload.proof());
        let summary = Summary {
            data: data.clone(),
            participants: participants.clone(),
            body_len: proof.len(),
        };
        let record = Record::Payload(pool, summary);
        self.check_len(&record, "proof", proof)?;
        let Some(mut writer) = self.writer_for(data, participants).await? else {
            return Ok(Inserted::TooNew);
        };
        self.count_votes(&mut writer, pool, data, participants).await?;
        self.keep(&mut writer, record, proof).await
    }

    /// Stores a gossip signature for aggregation, evicting the oldest as the cap demands. It is not
    /// a vote. A validator's second signature on one root is [`Covered`](Inserted::Covered).
    pub async fn insert_signature(
        &self,
        data: &AttestationData,
        validator: impl Into<ValidatorIndex>,
        signature: impl AsRef<[u8]>,
    ) -> Result<Inserted> {
        let (signer, signature) = (Participants::from(validator.into()), signature.as_ref());
        let summary =
            Summary { data: data.clone(), participants: signer.clone(), body_len: signature.len() };
        let record = Record::Signature(summary);
        self.check_len(&record, "signature", signature)?;
        let Some(mut writer) = self.writer_for(data, &signer).await? else {
            return Ok(Inserted::TooNew);
        };
        self.keep(&mut writer, record, signature).await
    }

    /// Counts votes that come with no proof, such as a block's.
    ///
    /// The higher slot wins, and in one slot the larger root. A new vote must beat the known one
    /// too. The answer is [`Covered`](Inserted::Covered) if no vote changes. No vote is too old.
    ///
    /// If the store beneath is full, proofs and signatures are given up to make room. With none
    /// left the call fails with [`Full`](ErrorKind::Full), so that no vote is lost unnoticed.
    pub async fn insert_votes(
        &self,
        pool: Pool,
        data: &AttestationData,
        voters: &Participants,
    ) -> Result<Inserted> {
        let Some(mut writer) = self.writer_for(data, voters).await? else {
            return Ok(Inserted::TooNew);
        };
        let changed = self.count_votes(&mut writer, pool, data, voters).await?;
        Ok(if changed == 0 { Inserted::Covered } else { Inserted::Stored })
    }

    fn check_len(&self, record: &Record, what: &str, body: &[u8]) -> Result<()> {
        let max_record_len = self.0.journal.max_record_len(record.kind());
        let len = record.encode_head()?.len() + body.len();
        if len > max_record_len {
            return Err(ErrorKind::InvalidInput.because(format!(
                "with its data and participants this {what} takes {len} bytes, and the bag's cap \
                 on values is {max_record_len}"
            )));
        }
        Ok(())
    }

    /// Checks what all inserts have in common. `None` if the slot is too far ahead.
    async fn writer_for(
        &self,
        data: &AttestationData,
        validators: &Participants,
    ) -> Result<Option<Writer<'_>>> {
        let (highest, max) = (validators.highest(), self.0.config.max_validators);
        if highest.get() >= max {
            return Err(ErrorKind::InvalidInput.because(format!(
                "there is no validator {highest} among {max}; `with_max_validators` allows more"
            )));
        }
        let writer = self.writer().await?;
        let index = self.0.index.read();
        if index.data(data.root()).is_some_and(|held| held != data) {
            return Err(ErrorKind::InvalidInput
                .because(format!("the root {} already names other data", data.root())));
        }
        let lead = data.slot().get().saturating_sub(index.floor().current.get());
        Ok((lead <= self.0.config.max_lead).then_some(writer))
    }

    /// Returns how many validators' votes changed.
    async fn count_votes(
        &self,
        writer: &mut Writer<'_>,
        pool: Pool,
        data: &AttestationData,
        voters: &Participants,
    ) -> Result<usize> {
        let winners: Vec<_> = {
            let index = self.0.index.read();
            voters.iter().filter(|&voter| index.votes().would_win(pool, voter, data)).collect()
        };
        for voters in winners.chunks(MAX_VOTERS_PER_RECORD) {
            let voters = Participants::new(voters.iter().copied())?;
            writer.commit_vital(Record::Votes(pool, data.clone(), voters)).await?;
        }
        Ok(winners.len())
    }

    async fn keep(&self, writer: &mut Writer<'_>, record: Record, body: &[u8]) -> Result<Inserted> {
        let verdict = self.0.index.read().judge(&record);
        if verdict != Inserted::Stored {
            return Ok(verdict);
        }
        match writer.commit(record, body).await {
            Ok(_) => Ok(Inserted::Stored),
            Err(error) if error.kind() == ErrorKind::Full => Ok(Inserted::Full),
            Err(error) => Err(error),
        }
    }
}
