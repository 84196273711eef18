//! Tools that the test programs share.
#![allow(dead_code, unused_imports, unused_macros, reason = "each test program uses a part")]

mod child;
mod executors;
mod gate;
mod io_threads;
mod place;
mod polling;
#[cfg(feature = "postgres")]
pub mod postgres;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use self::child::{Child, Role, child_role};
pub use self::executors::Spawner;
pub(crate) use self::executors::on_every_executor;
pub use self::gate::{Gate, never, parked};
pub use self::io_threads::with_two_io_threads;
pub use self::place::Place;
pub(crate) use self::place::{on_every_backend, on_shared_backends};
pub use self::polling::{Task, waker_calling};

/// Longer than anything that works takes. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The code of a call that must have failed.
#[track_caller]
pub fn code<T: Debug>(result: leasehold::Result<T>) -> leasehold::Code {
    result.expect_err("the call should have failed").code()
}

/// Waits for a state that another thread or process reaches without announcing it.
#[track_caller]
pub fn eventually(what: &str, mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(ms(1));
    }
}

/// Releases a kernel lock. Closing the file would not do, since a child that another test is spawning
/// shares the handle.
pub fn unlock(file: &std::fs::File) {
    // Under Wine this reports a failure although it has worked.
    assert!(file.unlock().is_ok() || cfg!(windows));
}

/// The variables that Cargo sets for a test. A build that the test starts has to go without them,
/// since some build scripts run again when they change.
pub fn cargo_test_variables() -> impl Iterator<Item = std::ffi::OsString> {
    std::env::vars_os().map(|(name, _)| name).filter(|name| {
        let name = name.to_string_lossy();
        name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
    })
}

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed, contextualize_config};
    let rng_seed = RngSeed::Fixed(0x1ea5e);
    contextualize_config(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}

/// A database on the system clock for each backend that needs no server.
pub fn live_databases() -> Vec<(leasehold::Database, Place)> {
    let places = [Place::memory()].into_iter().chain(cfg!(feature = "sqlite").then(Place::sqlite));
    places.map(|place| (place.open_with(leasehold::Clock::system()), place)).collect()
}
