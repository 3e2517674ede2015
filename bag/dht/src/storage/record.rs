//! The stored format. A resource is a group named by its key, and an item is a member named by its
//! instance id. The entry's own expiry is the item's.

use bytes::{Buf, Bytes};
use kvbag_core::{Entry, Error, ErrorKind, Result};

use crate::{InstanceId, Item, ItemName, Resource, item::Revision};

const FORMAT: u8 = 1;

/// The format and the revision, which come before the value.
pub(super) const HEADER_LEN: usize = 9;

pub(super) fn member(instance: InstanceId) -> [u8; 8] {
    instance.get().to_be_bytes()
}

pub(super) fn encode(item: &Item) -> Vec<u8> {
    [&[FORMAT][..], &item.revision.0.to_be_bytes(), &item.value].concat()
}

pub(super) fn decode_member(resource: &Resource, member: &[u8], entry: Entry) -> Result<Item> {
    let instance = member.try_into().map_err(|_| corrupt(resource, "has no instance id"))?;
    decode(resource.instance(u64::from_be_bytes(instance)), entry)
}

pub(super) fn decode(name: ItemName, entry: Entry) -> Result<Item> {
    let expires_at = entry.expires_at().ok_or_else(|| corrupt(name.resource(), "has no expiry"))?;
    let (revision, value) = split(name.resource(), entry.into_value())?;
    Ok(Item { name, value, expires_at, revision })
}

fn split(resource: &Resource, mut record: Bytes) -> Result<(Revision, Bytes)> {
    match (record.try_get_u8(), record.try_get_u64()) {
        (Ok(FORMAT), Ok(revision)) => Ok((Revision(revision), record)),
        (Ok(FORMAT) | Err(_), _) => Err(corrupt(resource, "is cut short")),
        (Ok(other), _) => Err(corrupt(resource, &format!("has the unknown format {other}"))),
    }
}

fn corrupt(resource: &Resource, why: &str) -> Error {
    ErrorKind::Corrupt.because(format!("a record of {resource:?} {why}"))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// No public call shows a revision, so the test on the backends cannot check it.
    #[test]
    fn the_revisions_of_format_1_are_read() {
        let resource = Resource::new("n", "r").unwrap();
        let lines = include_str!("../../tests/fixtures/items-1.txt").lines().skip(1);
        let records = lines.map(|line| hex::decode(line.rsplit(' ').next().unwrap()).unwrap());
        let revisions = records.map(|record| split(&resource, record.into()).unwrap().0.0);
        let time = 1_800_000_000_000_000_000;
        assert_eq!(Vec::from_iter(revisions), [time + 7, time + 256, time + 512, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_record_is_corrupt_or_encodes_to_itself(
            format in 0..3u8,
            rest in prop::collection::vec(any::<u8>(), 0..24),
        ) {
            let (record, resource) = ([&[format][..], &rest].concat(), Resource::new("n", "r")?);
            match split(&resource, record.clone().into()) {
                Ok((revision, value)) => {
                    let (name, expires_at) = (resource.instance(0), std::time::UNIX_EPOCH);
                    prop_assert_eq!(encode(&Item { name, value, expires_at, revision }), record);
                }
                Err(error) => {
                    prop_assert_eq!(error.kind(), ErrorKind::Corrupt);
                    prop_assert!(format != FORMAT || record.len() < HEADER_LEN);
                }
            }
        }

        #[test]
        fn any_group_name_is_foreign_or_a_resource_with_that_key(
            len in 0..6u8,
            rest in prop::collection::vec(100..140u8, 0..8),
        ) {
            let key = [&[len][..], &rest].concat();
            if let Some(resource) = Resource::from_key(&key) {
                prop_assert_eq!(resource.key(), &key);
                prop_assert_eq!([resource.namespace().as_bytes(), resource.id()].concat(), rest);
            }
        }
    }
}
