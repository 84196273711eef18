//! Processes write to one SQLite file as fast as they can.
//!
//! How long is the slowest commit, and how much throughput is left with ten times the processes?

mod common;

use std::path::Path;
use std::time::{Duration, Instant};

use common::{Helper, Plain, folder, is_measuring, keys, task};
use leasehold::Database;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// What one process did.
#[derive(Serialize, Deserialize)]
struct Tally {
    commits: u32,
    slowest: Duration,
    cpu: Duration,
}

/// What all the processes did.
struct Outcome {
    per_second: f64,
    slowest: Duration,
}

fn main() {
    if let Some(args) = Helper::args() {
        let span = Duration::from_millis(args[2].parse().unwrap());
        return write(&args[0], Path::new(&args[1]), span);
    }
    let [ours, theirs] = ["leasehold", "rusqlite"].map(|kind| race(kind, 4).slowest);
    let ratio = theirs.div_duration_f64(ours);
    println!("slowest commit, rusqlite's over ours: {ratio:.1} (target: at least 5)");

    let [few, many] = [5, 50].map(|processes| race("leasehold", processes).per_second);
    println!("throughput of 50 processes over 5: {:.2} (target: at least 0.5)", many / few);
}

fn race(kind: &str, processes: usize) -> Outcome {
    let folder = folder();
    let path = folder.path().join("state.db");
    let millis = if is_measuring() { "3000" } else { "50" };
    // One at a time, since plain rusqlite cannot set a file up from several processes at once.
    let start_one = |_| {
        let mut writer = Helper::spawn(&[kind, path.to_str().unwrap(), millis]);
        writer.answer();
        writer
    };
    let mut writers: Vec<_> = (0..processes).map(start_one).collect();

    let start = Instant::now();
    writers.iter_mut().for_each(Helper::prompt);
    let tallies: Vec<Tally> =
        writers.iter_mut().map(|writer| serde_json::from_str(&writer.answer()).unwrap()).collect();
    let elapsed = start.elapsed();

    let commits = || tallies.iter().map(|tally| tally.commits);
    let total: u32 = commits().sum();
    let per_second = f64::from(total) / elapsed.as_secs_f64();
    let cpu = tallies.iter().map(|tally| tally.cpu).sum::<Duration>() / total;
    let slowest = tallies.iter().map(|tally| tally.slowest).max().unwrap();
    println!(
        "{kind}, {processes} processes: {per_second:.0} writes a second, {cpu:.0?} of CPU for each, \
         worst wait {slowest:.1?}, {} to {} writes by one process",
        commits().min().unwrap(),
        commits().max().unwrap(),
    );
    Outcome { per_second, slowest }
}

fn write(kind: &str, path: &Path, span: Duration) {
    type Put = Box<dyn Fn(&str, u64)>;
    let put: Put = if kind == "leasehold" {
        let tasks = Database::open(path).wait().unwrap().collection("tasks");
        Box::new(move |id, serial| drop(tasks.put(id, &task(serial)).wait().unwrap()))
    } else {
        let plain = Plain::open(path);
        Box::new(move |id, serial| plain.put(id, &task(serial)))
    };
    let ids = keys(10_000);
    println!("ready");
    Helper::is_prompted();

    let (start, cpu_before) = (Instant::now(), cpu_time());
    let (mut commits, mut slowest) = (0, Duration::ZERO);
    while commits == 0 || start.elapsed() < span {
        let commit = Instant::now();
        put(&ids[fastrand::usize(..ids.len())], fastrand::u64(..1 << 32));
        (commits, slowest) = (commits + 1, slowest.max(commit.elapsed()));
    }
    let tally = Tally { commits, slowest, cpu: cpu_time() - cpu_before };
    println!("{}", serde_json::to_string(&tally).unwrap());
    // Closing the database would get in the way of the processes that are still writing.
    Helper::is_prompted();
}

/// The time that all of this process's threads have run, in the kernel too.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}
