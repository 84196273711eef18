//! Leases and records on PostgreSQL, both on loopback and through a relay that adds latency.
//!
//! ```sh
//! scripts/with-postgres cargo bench --all-features --bench postgres [-- NAME]
//! ```
//!
//! `NAME` picks the measures whose names contain it. Under `cargo test`, each runs briefly.
//!
//! The sides of a ratio take turns in short slices, so that drift in the machine's speed falls on both.

mod common;
#[path = "postgres/growth.rs"]
mod growth;
#[path = "postgres/measure.rs"]
mod measure;
#[path = "postgres/plain_sql.rs"]
mod plain_sql;
#[path = "postgres/processes.rs"]
mod processes;
#[path = "postgres/queue.rs"]
mod queue;
#[path = "postgres/relay.rs"]
mod relay;
#[path = "postgres/round_trips.rs"]
mod round_trips;
#[path = "../tests/support/postgres.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod server;

const MEASURES: &[(&str, fn())] = &[
    ("round_trips", round_trips::of_each_operation),
    ("hot_record", round_trips::of_many_tasks_on_one_record),
    ("scaling", processes::eight_over_one),
    ("upsert", plain_sql::put_beside_an_upsert),
    ("hand_off", plain_sql::hand_off_beside_an_advisory_lock),
    ("queue", queue::beside_skip_locked),
    ("ceilings", processes::ceilings),
    // This comes last, since the server goes on to vacuum the rows that it makes.
    ("reservations", growth::with_many_reservations),
];

fn main() {
    if let Some(args) = common::Helper::args() {
        return processes::work(&args);
    }
    if std::env::var_os("LEASEHOLD_TEST_POSTGRES").is_none() {
        return println!("skipped: this needs scripts/with-postgres");
    }
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let picked: Vec<_> = MEASURES.iter().filter(|(name, _)| name.contains(&filter)).collect();
    if picked.is_empty() {
        let names: Vec<_> = MEASURES.iter().map(|(name, _)| *name).collect();
        println!("no measure matches {filter:?}; there are {}", names.join(", "));
    }
    for (name, measure) in picked {
        println!("{name}");
        measure();
    }
}
