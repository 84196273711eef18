//! What the benchmark programs share.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, io};

use leasehold::{Collection, Database};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const HELPER: &str = "LEASEHOLD_BENCH_HELPER";

/// False under `cargo test --benches`, which only has to show that a benchmark runs.
pub fn is_measuring() -> bool {
    env::args().any(|arg| arg == "--bench")
}

/// `full` under `cargo bench`, and `brief` under `cargo test`.
pub fn sized<T>(full: T, brief: T) -> T {
    if is_measuring() { full } else { brief }
}

/// Distinct keys of 36 characters, shaped like UUIDs.
pub fn keys(count: usize) -> Vec<String> {
    (0..count as u64)
        .map(|n| {
            let mixed = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            format!("{:08x}-{:04x}-4000-8000-{n:012x}", mixed >> 32, mixed as u16)
        })
        .collect()
}

/// A folder on the disk that holds `target`. The system's own may be in memory, where a sync is free.
pub fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A record of about 200 bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    title: String,
    notes: String,
    pub votes: u64,
}

pub fn task(votes: u64) -> Task {
    Task { title: "t".repeat(40), notes: "n".repeat(125), votes }
}

/// A collection with a task under each id.
pub fn filled(db: &Database, ids: &[String]) -> Collection<Task> {
    let tasks = db.collection("tasks");
    ids.iter().fold(db.batch(), |batch, id| batch.put(&tasks, id, &task(0))).wait().unwrap();
    tasks
}

/// Adds jobs of 100 bytes to the queue `jobs`.
pub fn push_jobs(db: &Database, count: usize) {
    let (queue, payload) = (db.queue::<String, ()>("jobs"), "x".repeat(100));
    queue.stats().wait().unwrap();
    for first in (0..count).step_by(10_000) {
        let push = db.transact_blocking(|tx| {
            (first..count.min(first + 10_000))
                .try_for_each(|_| queue.push(&payload).inside(tx).wait().map(drop))
        });
        push.wait().unwrap();
    }
}

/// Adds finished jobs to the queue `jobs`, which has no other: one that is really run, and copies of
/// its record.
pub fn add_finished_jobs(db: &Database, count: usize) {
    push_jobs(db, 1);
    db.queue::<String, ()>("jobs").take().wait().unwrap().complete(&()).wait().unwrap();
    let records = db.collection::<serde_json::Value>("leasehold-queue-1/jobs");
    let mut done = records.list().wait().unwrap().records.remove(0).value;
    for (place, ids) in keys(count - 1).chunks(10_000).enumerate() {
        let copy = |batch: leasehold::store::Batch, (n, id): (usize, &String)| {
            done["order"] = serde_json::json!([0, place * 10_000 + n]);
            batch.put(&records, id, &done).expires_in(std::time::Duration::from_secs(7 * 24 * 3600))
        };
        ids.iter().enumerate().fold(db.batch(), copy).wait().unwrap();
    }
}

/// The store as one would write it by hand on rusqlite, with our durability, cache and log.
pub struct Plain(pub Connection);

impl Plain {
    pub fn open(path: &Path) -> Self {
        let connection = Connection::open(path).unwrap();
        connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
        connection
            .execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                 PRAGMA cache_size = -8192;
                 PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 16777216;
                 CREATE TABLE IF NOT EXISTS tasks (id TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID",
            )
            .unwrap();
        Self(connection)
    }

    pub fn filled(path: &Path, ids: &[String]) -> Self {
        let plain = Self::open(path);
        let transaction = plain.0.unchecked_transaction().unwrap();
        ids.iter().for_each(|id| plain.put(id, &task(0)));
        transaction.commit().unwrap();
        plain
    }

    pub fn get(&self, id: &str) -> Task {
        let mut select = self.0.prepare_cached("SELECT value FROM tasks WHERE id = ?1").unwrap();
        select
            .query_row([id], |row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?).unwrap()))
            .unwrap()
    }

    pub fn put(&self, id: &str, task: &Task) {
        let upsert = "INSERT INTO tasks VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET value = ?2";
        self.0
            .prepare_cached(upsert)
            .unwrap()
            .execute([id, &serde_json::to_string(task).unwrap()])
            .unwrap();
    }
}

/// A second copy of this program, which answers lines and ends when this is dropped.
pub struct Helper(Child, BufReader<ChildStdout>);

impl Helper {
    pub fn spawn(args: &[&str]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(HELPER, args.join("\n"));
        Self::of(command)
    }

    /// Another program that answers lines.
    pub fn of(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    /// The arguments, if this process is a helper.
    pub fn args() -> Option<Vec<String>> {
        env::var(HELPER).ok().map(|args| args.lines().map(String::from).collect())
    }

    /// In a helper, waits for the next [`prompt`](Self::prompt). False once there will be none.
    pub fn is_prompted() -> bool {
        io::stdin().lines().next().is_some()
    }

    pub fn prompt(&mut self) {
        self.say("");
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn answer(&mut self) -> String {
        (&mut self.1).lines().next().unwrap().unwrap()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // This closes its input first.
        self.0.wait().unwrap();
    }
}
