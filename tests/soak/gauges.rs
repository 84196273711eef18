//! What is measured, and how far each may drift.

use std::fs;
use std::path::Path;

use crate::churn::WIDTH;

pub struct Gauge {
    pub name: &'static str,
    /// Is given the database's file, which has a folder to itself.
    pub read: fn(&Path) -> u64,
    /// The same for a run of any length, so a long one finds smaller leaks.
    pub slack: u64,
}

pub const GAUGES: [Gauge; 7] = [
    // SQLite's page caches and the allocator's free lists fill slowly.
    Gauge { name: "resident KiB", read: |_| status("VmRSS:"), slack: 2560 },
    // The pool for blocking work grows to a thread for each hook that is due at one time.
    Gauge { name: "threads", read: |_| status("Threads:"), slack: WIDTH as u64 + 8 },
    Gauge { name: "threads of the crate outside that pool", read: |_| own_threads(), slack: 0 },
    Gauge { name: "descriptors", read: |_| entries("/proc/self/fd".as_ref()), slack: 0 },
    // The reasons for the last 1,024 lost leases add 200 KiB over the first thousand passes.
    Gauge { name: "database KiB", read: pages_in_kibibytes, slack: 256 },
    // The log keeps the length of its longest stretch between two checkpoints.
    Gauge { name: "log KiB", read: |db| kibibytes(&db.with_extension("db-wal")), slack: 4096 },
    Gauge { name: "side files", read: |db| entries_below(db.parent().unwrap()), slack: 0 },
];

/// The file's own length follows this in jumps, at each checkpoint.
fn pages_in_kibibytes(database: &Path) -> u64 {
    let size = "SELECT page_count * page_size / 1024 FROM pragma_page_count, pragma_page_size";
    rusqlite::Connection::open(database).unwrap().query_row(size, [], |row| row.get(0)).unwrap()
}

fn status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn own_threads() -> u64 {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    // One may end while they are being counted.
    let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
    names.filter(|name| name.starts_with("leasehold") && name.trim() != "leasehold-io").count()
        as u64
}

fn kibibytes(file: &Path) -> u64 {
    fs::metadata(file).unwrap().len() >> 10
}

fn entries(folder: &Path) -> u64 {
    fs::read_dir(folder).unwrap().count() as u64
}

fn entries_below(folder: &Path) -> u64 {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { entries_below(&path) } else { 1 }).sum()
}
