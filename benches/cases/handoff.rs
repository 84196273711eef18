//! The time from a release in one process to the grant in another, on SQLite.
//!
//! The release and the grant are a synced commit each, so two synced puts are the floor.

use std::thread;
use std::time::{Duration, SystemTime};

use criterion::{Criterion, SamplingMode};
use leasehold::Database;

use crate::common::{Helper, folder, task};

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

pub fn run(criterion: &mut Criterion) {
    let folder = folder();
    let path = folder.path().join("state.db");
    let db = Database::open(&path).wait().unwrap();
    let mut group = criterion.benchmark_group("lease_handoff");

    let (tasks, mut serial) = (db.collection("tasks"), 0);
    group.bench_function("two_commits", |bencher| {
        bencher.iter(|| {
            // Each write has a new value, since SQLite skips one that changes nothing.
            serial += 1;
            ["a", "b"].map(|id| tasks.put(id, &task(serial)).wait().unwrap())
        });
    });

    let (locks, mut holder) = (db.locks(), Helper::spawn(&[path.to_str().unwrap()]));
    let mut handoff = || {
        holder.prompt();
        holder.answer();
        let _held = locks.exclusive("key").wait().unwrap();
        let granted_at = now();
        granted_at - Duration::from_nanos(holder.answer().parse().unwrap())
    };
    // The time that criterion allots includes the holds, so this is room for 40 hand-offs.
    group.sampling_mode(SamplingMode::Flat).measurement_time(Duration::from_secs(8));
    group.bench_function("leasehold", |bencher| {
        bencher.iter_custom(|calls| (0..calls).map(|_| handoff()).sum())
    });
    group.finish();
}

/// The other process. It holds for 200 to 220 ms, so that the waiter has settled into its wait, and
/// a release falls anywhere between two of its polls.
pub fn hold(args: &[String]) {
    let locks = Database::open(&args[0]).wait().unwrap().locks();
    while Helper::is_prompted() {
        let held = locks.exclusive("key").wait().unwrap();
        println!("held");
        thread::sleep(Duration::from_micros(fastrand::u64(200_000..220_000)));
        let released_at = now();
        drop(held);
        println!("{}", released_at.as_nanos());
    }
}
