//! The time from a release in one process to the grant in another.

use std::fs::File;
use std::thread;
use std::time::{Duration, SystemTime};

use criterion::{Criterion, SamplingMode};
use leasehold::{Database, LockManager};

use crate::common::{Helper, folder};

enum Lock {
    Leasehold(LockManager),
    Polled(String),
}

impl Lock {
    fn open(kind: &str, path: &str) -> Self {
        match kind {
            "leasehold" => Self::Leasehold(Database::open(path).wait().unwrap().locks()),
            _ => Self::Polled(path.to_owned()),
        }
    }

    fn take(&self) -> Box<dyn Send> {
        match self {
            Self::Leasehold(locks) => Box::new(locks.exclusive("key").wait().unwrap()),
            Self::Polled(path) => {
                let file = File::create(path).unwrap();
                while file.try_lock().is_err() {
                    thread::sleep(Duration::from_millis(10));
                }
                Box::new(file)
            }
        }
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

pub fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("lease_handoff");
    // Criterion counts only the hand-offs, and each comes after a hold ten times as long.
    group.sampling_mode(SamplingMode::Flat).warm_up_time(Duration::from_millis(50));
    group.measurement_time(Duration::from_millis(600));
    for kind in ["leasehold", "poll_10ms"] {
        let folder = folder();
        let path = folder.path().join("state.db").to_str().unwrap().to_owned();
        let (lock, mut holder) = (Lock::open(kind, &path), Helper::spawn(&[kind, &path]));
        let mut handoff = || {
            holder.prompt();
            holder.answer();
            let _held = lock.take();
            let granted_at = now();
            granted_at - Duration::from_nanos(holder.answer().parse().unwrap())
        };
        group.bench_function(kind, |bencher| {
            bencher.iter_custom(|calls| (0..calls).map(|_| handoff()).sum())
        });
    }
    group.finish();
}

/// The other process. It holds for 5 to 15 ms, so that a release falls anywhere between two polls.
pub fn hold(args: &[String]) {
    let lock = Lock::open(&args[0], &args[1]);
    while Helper::is_prompted() {
        let held = lock.take();
        println!("held");
        thread::sleep(Duration::from_micros(fastrand::u64(5_000..15_000)));
        let released_at = now();
        drop(held);
        println!("{}", released_at.as_nanos());
    }
}
