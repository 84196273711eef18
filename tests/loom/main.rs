//! loom models of the shipped code, through its public API. `scripts/loom` runs them.
#![cfg(all(leasehold_loom, feature = "loom"))]

mod cache;
mod limit;
mod lock;
mod queue;
mod session;
mod snapshot;
mod store;
mod transaction;

/// Explores every interleaving of `scenario` with up to three preemptions, or as many as
/// `LOOM_MAX_PREEMPTIONS` says.
fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.max_branches = 10_000;
    builder.check(scenario);
}

/// Runs `here` on this thread and `there` on another, and gives both results.
fn race<A, B: Send + 'static>(
    here: impl FnOnce() -> A,
    there: impl FnOnce() -> B + Send + 'static,
) -> (A, B) {
    let there = loom::thread::spawn(there);
    (here(), there.join().unwrap())
}
