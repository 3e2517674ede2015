//! `dump` and `restore`, and the format between them.

mod batch;
mod decode;
mod format;
mod reader;
mod restore;
mod save;
#[cfg(test)]
mod tests;

pub(crate) use restore::Restore;
pub(crate) use save::Dump;
