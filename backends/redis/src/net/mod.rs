//! Gets a command to the right server at most once.
//!
//! The driver's own reconnecting and cluster clients resend a write after a dropped connection,
//! so only its plain multiplexed connection is used. A command goes out again only when it was
//! never sent, or when a server has answered that it did not run it.

#[cfg(test)]
mod any_reply;
mod batch;
mod discovery;
mod failure;
mod layout;
mod link;
mod node;
mod recovery;
mod request;
mod router;

#[cfg(test)]
pub(crate) use any_reply::any_reply;
pub(crate) use failure::{Failure, read_reply, unexpected_reply};
pub(crate) use layout::{Layout, Slot};
pub(crate) use node::Node;
pub(crate) use request::{Access, Operation, Request, Script};
pub(crate) use router::Router;
