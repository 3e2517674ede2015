//! The programs are in `examples/`. This library only runs the README's code as a test.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
