//! The time and the peak memory of dumping, restoring and checking a million records with one index.
//! Each step is a process of its own. Run it under `scripts/with-postgres`.

mod common;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/postgres.rs"]
mod server;

use std::fs::{self, File};
use std::time::{Duration, Instant};

use common::{Helper, folder, keys, sized, task};
use leasehold::Database;

fn main() {
    if let Some(args) = Helper::args() {
        return step(&args[0], &args[1], &args[2]);
    }
    let (folder, count) = (folder(), sized(1_000_000, 100));
    let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
    let (file, dump) = (path("state.db"), path("dump.jsonl"));
    let writing = fill(&file, count);
    println!("writing {count} records to SQLite in batches: {writing:.1?}");

    let measure = |backend, location: &str, steps: &[&str]| {
        for step in steps {
            let (started, mut helper) = (Instant::now(), Helper::spawn(&[step, location, &dump]));
            let (peak, took) = (helper.answer(), started.elapsed());
            let ratio = took.div_duration_f64(writing);
            println!(
                "{step} on {backend}: {took:.1?}, or {ratio:.2} of that, with a peak of {peak}"
            );
        }
    };
    for steps in [&["dump"][..], &["restore", "check"]] {
        measure("SQLite", &file, steps);
        fs::remove_file(&file).unwrap();
    }
    if std::env::var_os("LEASEHOLD_TEST_POSTGRES").is_some() {
        measure("PostgreSQL", &server::Schema::new().url(), &["restore", "check", "dump"]);
    }
    println!("the dump has {} bytes", fs::metadata(dump).unwrap().len());
}

fn fill(path: &str, count: usize) -> Duration {
    let (db, ids) = (Database::open(path).wait().unwrap(), keys(count));
    let (tasks, started) = (db.collection("tasks"), Instant::now());
    tasks.index("by_votes", ["/votes"]).wait().unwrap();
    for ids in ids.chunks(5_000) {
        let batch =
            (0..).zip(ids).fold(db.batch(), |batch, (n, id)| batch.put(&tasks, id, &task(n)));
        batch.timeout(Duration::MAX).wait().unwrap();
    }
    drop(tasks);
    db.close().wait().unwrap();
    started.elapsed()
}

fn step(step: &str, location: &str, dump: &str) {
    let open = || Database::builder().read_only(true).open(location).wait().unwrap();
    let endless = Duration::MAX;
    match step {
        "dump" => _ = open().dump(File::create(dump).unwrap()).timeout(endless).wait().unwrap(),
        "check" => assert_eq!(open().check().timeout(endless).wait().unwrap().findings, []),
        _ => {
            _ = Database::restore(location, File::open(dump).unwrap())
                .timeout(endless)
                .wait()
                .unwrap()
        }
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    println!(
        "{}",
        status.lines().find_map(|it| it.strip_prefix("VmHWM:")).unwrap_or("unknown").trim()
    );
}
