//! What the workspace's tests share: backends to run on, servers and faults.

mod matrix;
mod place;

pub use matrix::Matrix;
pub use place::{Backend, Place};
