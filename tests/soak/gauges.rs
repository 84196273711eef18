//! What is measured, and how far each may drift.

use std::fs;
use std::path::Path;

use crate::churn::WIDTH;

/// The second database, which is beside the first.
pub const LAYERS: &str = "layers.db";

pub struct Gauge {
    pub name: &'static str,
    /// Is given the first database's file. The two have a folder to themselves.
    pub read: fn(&Path) -> u64,
    /// The same for a run of any length, so a long one finds smaller leaks.
    pub slack: u64,
}

pub const GAUGES: [Gauge; 14] = [
    // SQLite's page caches and the allocator's free lists fill slowly.
    Gauge { name: "resident KiB", read: |_| status("VmRSS:"), slack: 2560 },
    // The pool for blocking work grows to a thread for each hook that is due at one time.
    Gauge { name: "threads", read: |_| status("Threads:"), slack: WIDTH as u64 + 8 },
    Gauge { name: "threads of the crate outside that pool", read: |_| own_threads(), slack: 0 },
    Gauge { name: "descriptors", read: |_| descriptors(false), slack: 0 },
    // Reclaiming reads in the background, so each handle may at any time open more of its eight readers.
    Gauge { name: "descriptors of the layers", read: |_| descriptors(true), slack: 32 },
    // The reasons for the last 1,024 lost leases add 200 KiB over the first thousand passes.
    Gauge { name: "database KiB", read: pages_in_kibibytes, slack: 256 },
    // The log keeps the length of its longest stretch between two checkpoints.
    Gauge { name: "log KiB", read: |db| kibibytes(&db.with_extension("db-wal")), slack: 4096 },
    Gauge { name: "side files", read: |db| entries_below(db.parent().unwrap()), slack: 0 },
    // The histories of these collections take thousands of passes to fill, so rows are counted, not pages.
    Gauge { name: "records of the layers", read: |db| in_layers(db, RECORDS), slack: 2 },
    Gauge { name: "their KiB", read: |db| in_layers(db, RECORD_BYTES) >> 10, slack: 4 },
    Gauge {
        name: "index entries",
        read: |db| in_layers(db, "count(*) FROM leasehold_entries"),
        slack: 2,
    },
    Gauge {
        name: "retry keys",
        read: |db| in_layers(db, "count(*) FROM leasehold_receipts"),
        slack: 4,
    },
    Gauge { name: "grants and waiters", read: |db| in_layers(db, LIVE_LEASES), slack: 2 },
    Gauge { name: "rows of history past their bounds", read: |db| in_layers(db, EXCESS), slack: 0 },
];

const RECORDS: &str = "count(value) FROM leasehold_records";
const RECORD_BYTES: &str =
    "(SELECT sum(length(value) + coalesce(length(entries), 0)) FROM leasehold_records)
    + sum(length(name) + length(settings)) FROM leasehold_collections";
const LIVE_LEASES: &str = "count(*) FROM leasehold_leases WHERE row NOT LIKE '{\"lost\"%'";
/// A collection keeps 11,000 changes, and what is left of a deleted record goes with its last change. The
/// lease table keeps 1,024 losses, and a log as long as itself.
const EXCESS: &str = "
    (SELECT coalesce(sum(max(0, changes - 11000)), 0)
        FROM (SELECT count(*) AS changes FROM leasehold_changes GROUP BY collection))
    + (SELECT count(*) FROM leasehold_records JOIN leasehold_collections ON name = collection
        WHERE value IS NULL AND version <= floor)
    + (SELECT max(0, count(*) - 1100) FROM leasehold_leases)
    + (SELECT max(0, count(*) - 1100) FROM leasehold_lease_log)";

pub fn query(database: &Path, sql: &str) -> u64 {
    rusqlite::Connection::open(database).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

fn in_layers(first: &Path, selection: &str) -> u64 {
    query(&first.with_file_name(LAYERS), &format!("SELECT {selection}"))
}

/// The file's own length follows this in jumps, at each checkpoint.
fn pages_in_kibibytes(database: &Path) -> u64 {
    let size = "SELECT page_count * page_size / 1024 FROM pragma_page_count, pragma_page_size";
    query(database, size)
}

fn status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn own_threads() -> u64 {
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    // One may end while they are being counted.
    let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
    // A gate's thread starts whenever two handles first meet.
    let is_counted = |name: &str| !["leasehold-io", "leasehold-gate"].contains(&name);
    names.filter(|name| name.starts_with("leasehold") && is_counted(name.trim())).count() as u64
}

fn kibibytes(file: &Path) -> u64 {
    fs::metadata(file).unwrap().len() >> 10
}

fn descriptors(of_layers: bool) -> u64 {
    let files =
        fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|it| fs::read_link(it.path()));
    files.filter(|file| file.to_string_lossy().contains(LAYERS) == of_layers).count() as u64
}

fn entries_below(folder: &Path) -> u64 {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { entries_below(&path) } else { 1 }).sum()
}
