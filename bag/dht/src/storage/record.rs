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
    let instance = member.try_into().map_err(|_| unreadable(resource, "has no instance id"))?;
    decode(resource.instance(u64::from_be_bytes(instance)), entry)
}

pub(super) fn decode(name: ItemName, entry: Entry) -> Result<Item> {
    let expires_at =
        entry.expires_at().ok_or_else(|| unreadable(name.resource(), "has no expiry"))?;
    let (revision, value) = split(name.resource(), entry.into_value())?;
    Ok(Item { name, value, expires_at, revision })
}

pub(super) fn split(resource: &Resource, mut record: Bytes) -> Result<(Revision, Bytes)> {
    match (record.try_get_u8(), record.try_get_u64()) {
        (Ok(FORMAT), Ok(revision)) => Ok((Revision(revision), record)),
        (Ok(FORMAT) | Err(_), _) => Err(unreadable(resource, "is cut short")),
        (Ok(other), _) => Err(unreadable(resource, &format!("has the unknown format {other}"))),
    }
}

fn unreadable(resource: &Resource, why: &str) -> Error {
    ErrorKind::Corrupt.because(format!("a record of {resource:?} {why}"))
}
