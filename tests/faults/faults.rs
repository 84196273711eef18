//! Real processes use leases, records, transactions, indexes, sessions, permits and files while they are killed, stopped and resumed, and the
//! history of their calls is checked against the crate's promise.
//!
//! Each such round is followed by one on the work queue, which `jobs` describes.
//!
//! A seed fixes each thread's workload and the order of the faults, though not the scheduling. As a
//! test this runs one round on each backend. `scripts/faults` runs many.
//!
//! It is processes that fail here. `power` has the power cuts and the failures of a disk.
#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod check;
mod client;
mod history;
mod jobs;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod power;
mod round;
mod totals;
mod workload;

use std::env;
use std::time::Instant;

use self::support::{Place, child_role, secs};
use self::totals::Totals;

#[test]
fn the_promise_holds_on_sqlite() {
    run_rounds("sqlite", Place::sqlite);
}

#[test]
fn the_promise_holds_on_sqlite_rollback() {
    run_rounds("sqlite_rollback", Place::sqlite_rollback);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs scripts/with-postgres"]
fn the_promise_holds_on_postgres() {
    let backend = if support::postgres::pooler_url().is_some() { "pooler" } else { "postgres" };
    run_rounds(backend, Place::postgres);
}

fn run_rounds(backend: &str, place: fn() -> Place) {
    if let Some(role) = child_role() {
        return if role.part() == jobs::PART { jobs::work(&role) } else { round::work(&role) };
    }
    let (began, span) = (Instant::now(), secs(setting("LEASEHOLD_FAULTS_SECONDS")));
    let mut totals = Totals::default();
    for seed in setting("LEASEHOLD_FAULTS_SEED").. {
        totals.absorb(round::run(&place(), seed));
        totals.absorb(jobs::run(&place(), seed));
        if began.elapsed() >= span {
            break;
        }
    }
    println!("totals for {backend}:{totals}");
    // A history in which nothing worked would pass every check.
    let calls = [
        "grants",
        "reads",
        "store_writes",
        "file_writes",
        "transfers",
        "sums",
        "names",
        "session_calls",
        "permit_calls",
    ];
    for name in
        ["kills".into(), "stops".into()].into_iter().chain(calls.map(|it| format!("ok.{it}")))
    {
        assert!(totals.get(&name) > 0, "the run has no {name}");
    }
}

fn setting(name: &str) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    env::var(name).map_or(0, parse)
}
