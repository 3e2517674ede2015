//! The `bag` command.

fn main() {}
