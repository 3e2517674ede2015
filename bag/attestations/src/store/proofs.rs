//! Reads that load proofs or signatures. Each gives the index as it was at one moment.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use kvbag_core::{ErrorKind, Result, store::runtime::cooperate};

use super::{AttestationStore, Writer};
use crate::{
    AttestationData, Payload, Pool, Root, ValidatorIndex,
    index::{Index, Item},
    record::{Kind, RecordId, Summary},
};

/// How often a read races the writers before it makes them wait.
const UNLOCKED_ROUNDS: usize = 3;

impl AttestationStore {
    /// The payloads in a pool, oldest first. This loads every proof in it.
    pub async fn payloads(&self, pool: Pool) -> Result<Vec<Payload>> {
        self.load_payloads(|index| index.payloads(pool).items().cloned().collect()).await
    }

    /// The payloads for one root, oldest first.
    pub async fn payloads_for_root(
        &self,
        pool: Pool,
        root: impl Into<Root>,
    ) -> Result<Vec<Payload>> {
        let root = root.into();
        self.load_payloads(|index| index.payloads(pool).items_of(root).cloned().collect()).await
    }

    /// The payloads in which one validator takes part, oldest first.
    pub async fn payloads_for_validator(
        &self,
        pool: Pool,
        validator: impl Into<ValidatorIndex>,
    ) -> Result<Vec<Payload>> {
        let validator = validator.into();
        self.load_payloads(|index| index.payloads(pool).items_with(validator).cloned().collect())
            .await
    }

    /// [`payloads`](Self::payloads), grouped by root.
    pub async fn payloads_by_root(&self, pool: Pool) -> Result<BTreeMap<Root, Vec<Payload>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for payload in self.payloads(pool).await? {
            groups.entry(payload.data().root()).or_default().push(payload);
        }
        Ok(groups)
    }

    /// [`payloads`](Self::payloads), grouped by participant. They share one copy of each proof.
    pub async fn payloads_by_validator(
        &self,
        pool: Pool,
    ) -> Result<BTreeMap<ValidatorIndex, Vec<Payload>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for payload in self.payloads(pool).await? {
            for validator in payload.participants().iter() {
                groups.entry(validator).or_default().push(payload.clone());
            }
        }
        Ok(groups)
    }

    /// The gossip signatures on `root`, in validator order.
    pub async fn signatures(&self, root: impl Into<Root>) -> Result<Vec<(ValidatorIndex, Bytes)>> {
        let root = root.into();
        let select = |index: &Index| index.signatures_of(root).cloned().collect();
        let loaded = self.load(Kind::Signature, select).await?;
        Ok(loaded
            .into_iter()
            .map(|(it, signature)| (it.participants.lowest(), signature))
            .collect())
    }

    /// Every gossip signature as it was at one moment, grouped as by
    /// [`signed_data`](Self::signed_data) and [`signatures`](Self::signatures).
    pub async fn all_signatures(
        &self,
    ) -> Result<Vec<(AttestationData, Vec<(ValidatorIndex, Bytes)>)>> {
        let select = |index: &Index| {
            let roots = index.signatures().data().map(AttestationData::root);
            roots.flat_map(|root| index.signatures_of(root)).cloned().collect()
        };
        let loaded = self.load(Kind::Signature, select).await?;
        let groups = loaded.chunk_by(|a, b| a.0.data.root() == b.0.data.root()).map(|group| {
            let signatures =
                group.iter().map(|(it, body)| (it.participants.lowest(), body.clone()));
            (group[0].0.data.clone(), signatures.collect())
        });
        Ok(groups.collect())
    }

    async fn load_payloads(&self, select: impl Fn(&Index) -> Vec<Item>) -> Result<Vec<Payload>> {
        let loaded = self.load(Kind::Payload, select).await?;
        Ok(loaded
            .into_iter()
            .map(|(it, proof)| Payload::new(it.data, it.participants, proof))
            .collect())
    }

    /// A body may go between the look at the index and the read. Leaving it out would also miss
    /// the proof that replaced it, so the index is asked again.
    async fn load(
        &self,
        kind: Kind,
        select: impl Fn(&Index) -> Vec<Item>,
    ) -> Result<Vec<(Summary, Bytes)>> {
        let mut bodies = HashMap::new();
        let (mut rounds, mut _turn) = (0, None);
        loop {
            cooperate(1).await;
            self.0.expect_open()?;
            let items = select(&self.0.index.read());
            self.fetch(kind, &items, &mut bodies).await?;
            let with_body = |item: Item| Some((item.summary, bodies.get(&item.id)?.clone()));
            if let Some(loaded) = items.into_iter().map(with_body).collect() {
                return Ok(loaded);
            }
            rounds += 1;
            if rounds == UNLOCKED_ROUNDS {
                _turn = Some(Writer::wait(&self.0).await);
            }
        }
    }

    /// Adds the bodies that are still missing. An item whose record is lost leaves the index.
    async fn fetch(
        &self,
        kind: Kind,
        items: &[Item],
        bodies: &mut HashMap<RecordId, Bytes>,
    ) -> Result<()> {
        let missing: Vec<_> = items.iter().filter(|item| !bodies.contains_key(&item.id)).collect();
        let ids: Vec<_> = missing.iter().map(|item| item.id).collect();
        for (item, answer) in missing.into_iter().zip(self.0.storage.bodies(kind, &ids).await) {
            let why = match answer {
                Ok(Some(body)) => {
                    bodies.insert(item.id, body);
                    continue;
                }
                Ok(None) if !self.0.index.read().is_needed(item.id) => continue,
                Ok(None) => "the store beneath no longer has it".to_owned(),
                Err(error) if error.kind() == ErrorKind::Corrupt && self.0.config.drops_corrupt => {
                    error.to_string()
                }
                Err(error) => return Err(error),
            };
            tracing::warn!(record = %item.id, why, "an attestation record is lost");
            self.0.index.write().forget(item);
        }
        Ok(())
    }
}
