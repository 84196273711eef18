//! Each stated limit, from at the limit and from far above it, under a cap on memory and CPU time.
//!
//! The first byte past each limit is tried with the tests of its own primitive.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod at_the_limit;
mod cap;
mod far_above;
mod numbers;
