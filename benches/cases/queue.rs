//! The work queue on SQLite, beside honker.

use std::cell::LazyCell;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use criterion::Criterion;
use leasehold::Database;
use tokio::runtime::Runtime;

use super::TASKS;
use crate::common::{Helper, add_finished_jobs, folder, is_measuring, push_jobs, sized};

pub fn run(criterion: &mut Criterion) {
    let (folder, runtime) = (folder(), Runtime::new().unwrap());
    let ours = LazyCell::new(|| {
        let db = Database::open(folder.path().join("ours.db")).wait().unwrap();
        add_finished_jobs(&db, sized(100_000, 10));
        (db.queue::<String, ()>("jobs"), db)
    });
    let mut honker = None;

    // One iteration is a job for each worker.
    for (case, workers) in [("queue_one", 1), ("queue_64", TASKS)] {
        criterion.bench_function(&format!("{case}/leasehold"), |bencher| {
            let (queue, db) = &*ours;
            bencher.iter_custom(|each| {
                push_jobs(db, workers * each as usize);
                let start = Instant::now();
                if workers == 1 {
                    (0..each)
                        .for_each(|_| queue.take().wait().unwrap().complete(&()).wait().unwrap());
                    return start.elapsed();
                }
                let workers = (0..workers).map(|_| {
                    let queue = queue.clone();
                    runtime.spawn(async move {
                        for _ in 0..each {
                            queue.take().await.unwrap().complete(&()).await.unwrap();
                        }
                    })
                });
                runtime.block_on(futures::future::try_join_all(workers)).unwrap();
                start.elapsed()
            });
        });
        // Its build takes minutes, and checks nothing of ours.
        if is_measuring() {
            criterion.bench_function(&format!("{case}/honker"), |bencher| {
                let honker = honker.get_or_insert_with(|| start_honker(folder.path()));
                bencher.iter_custom(|each| {
                    honker.say(&format!("{workers} {each}"));
                    Duration::from_nanos(honker.answer().parse().unwrap())
                });
            });
        }
    }
}

fn start_honker(folder: &Path) -> Helper {
    let mut run = Command::new(env!("CARGO"));
    run.args(["run", "--quiet", "--release", "--manifest-path"])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/honker/Cargo.toml"))
        .args(["--target-dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/honker")])
        .arg(folder.join("honker.db"));
    Helper::of(run)
}
