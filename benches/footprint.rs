//! What the crate costs once the work is over: the lock table's memory, and wake-ups while idle.

mod common;

use std::time::Duration;
use std::{fs, thread};

use common::{folder, is_measuring, keys};
use leasehold::{Claim, Database, LockManager, SessionRegistry};

const HOUR: Duration = Duration::from_secs(3600);

fn main() {
    let (keys, span) = if is_measuring() { (keys(1_000_000), 3000) } else { (keys(1000), 10) };
    for (name, folder) in [("roots", ""), ("keys in one folder", "src/")] {
        let mut locks = None;
        let kept = allocation_counter::measure(|| {
            let locks = locks.insert(LockManager::new());
            let hold = |key| locks.exclusive(format!("{folder}{key}")).ttl(HOUR).wait().unwrap();
            drop(keys.iter().map(hold).collect::<Vec<_>>());
        });
        let (count, kib) = (keys.len(), kept.bytes_current >> 10);
        println!("lock table after holding {count} {name} at once: {kib} KiB (target: under 1024)");
    }
    if cfg!(target_os = "linux") {
        idle(&keys[..1000], Duration::from_millis(span));
    }
}

fn idle(names: &[String], span: Duration) {
    let folder = folder();
    let locks = Database::open(folder.path().join("state.db")).wait().unwrap().locks();
    let sessions = SessionRegistry::builder().capacity(names.len()).idle(HOUR).build();
    for name in names {
        drop(sessions.get_or_init_blocking(name, || Ok(())).wait().unwrap());
        let _ = locks.reserve([Claim::exclusive(name)]).ttl(HOUR).wait().unwrap();
    }
    // Lets the pool thread that opened the database end.
    thread::sleep(span / 3);
    let before = sleeps_of_other_threads();
    thread::sleep(span);
    let woken = sleeps_of_other_threads().saturating_sub(before);
    println!(
        "wake-ups in {span:?} with {} sessions and reservations: {woken} (target: 0)",
        names.len()
    );
}

fn sleeps_of_other_threads() -> u64 {
    let threads = fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap);
    let others = threads.filter(|thread| thread.file_name() != *std::process::id().to_string());
    let sleeps = others.filter_map(|thread| {
        let status = fs::read_to_string(thread.path().join("status")).ok()?;
        status.lines().find_map(|line| {
            line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u64>().ok()
        })
    });
    sleeps.sum()
}
