//! Writes and hand-offs on PostgreSQL, beside the plain SQL that does the least for each.
//!
//! ```sh
//! scripts/with-postgres cargo bench --all-features --bench postgres
//! ```
//!
//! Under `cargo test`, it runs once and briefly.
//!
//! The two sides take turns in short slices, so that drift in the machine's speed falls on both.

#[path = "../tests/support/postgres.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod server;

use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use leasehold::Database;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Statement};

use self::server::Schema;

const RECORDS: usize = 10_000;
const WRITERS: usize = 4;

/// One connection with prepared statements, driven by its caller's thread.
struct Plain {
    client: Client,
    runtime: Runtime,
}

impl Plain {
    fn connect(url: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
        runtime.spawn(connection);
        Self { client, runtime }
    }

    fn prepare(&self, sql: &str) -> Statement {
        self.runtime.block_on(self.client.prepare(sql)).unwrap()
    }

    fn run(&self, statement: &Statement, params: &[&(dyn ToSql + Sync)]) {
        self.runtime.block_on(self.client.execute(statement, params)).unwrap();
    }
}

type Writer = Box<dyn Fn(&str, &String) + Sync>;

fn main() {
    if std::env::var_os("LEASEHOLD_TEST_POSTGRES").is_none() {
        return println!("skipped: this needs scripts/with-postgres");
    }
    let slices = if std::env::args().any(|arg| arg == "--bench") { 15 } else { 1 };
    let schema = Schema::new();
    writes(&schema, slices);
    hand_offs(&schema, slices * 20);
}

fn id(number: usize) -> String {
    format!("{:036}", number.wrapping_mul(7_919) % RECORDS)
}

fn writes(schema: &Schema, slices: usize) {
    let (url, value) = (schema.url(), "x".repeat(200));
    let db = Database::open(&url).wait().unwrap();
    let ours: [Writer; WRITERS] = std::array::from_fn(|writer| {
        let notes = db.collection::<String>(format!("notes-{writer}"));
        (0..RECORDS).fold(db.batch(), |batch, n| batch.put(&notes, id(n), &value)).wait().unwrap();
        Box::new(move |id: &str, value: &String| drop(notes.put(id, value).wait().unwrap()))
            as Writer
    });
    let theirs: [Writer; WRITERS] = std::array::from_fn(|writer| {
        schema.sql().run(&format!(
            "CREATE TABLE plain_{writer} (id text COLLATE \"C\" PRIMARY KEY, value text);
             INSERT INTO plain_{writer}
             SELECT lpad(n::text, 36, '0'), '{value}' FROM generate_series(0, {RECORDS} - 1) AS n"
        ));
        let plain = Plain::connect(&url);
        let upsert = plain.prepare(&format!(
            "INSERT INTO plain_{writer} VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET value = $2"
        ));
        Box::new(move |id: &str, value: &String| plain.run(&upsert, &[&id, value])) as Writer
    });

    let [one, several] = [1, WRITERS].map(|count| {
        let (ours, theirs) = (0..slices)
            .map(|slice| {
                (time(&ours[..count], slice, &value), time(&theirs[..count], slice, &value))
            })
            .unzip();
        [median(ours), median(theirs)]
    });
    let ratio = |[ours, theirs]: [Duration; 2]| theirs.div_duration_f64(ours);
    println!(
        "write: {:.2?}, upsert {:.2?}, ratio {:.2} (target: at least 0.7)",
        one[0],
        one[1],
        ratio(one)
    );
    println!(
        "{WRITERS} writers on as many collections: {:.2?} a write, upserts {:.2?}, ratio {:.2}; \
         {:.2} times one writer's throughput (1 if they queued), upserts {:.2}",
        several[0],
        several[1],
        ratio(several),
        one[0].div_duration_f64(several[0]),
        one[1].div_duration_f64(several[1]),
    );
}

/// The time that passes for each write while these writers all run.
fn time(writers: &[Writer], slice: usize, value: &String) -> Duration {
    const WRITES: usize = 200;
    let start = Instant::now();
    thread::scope(|scope| {
        for write in writers {
            scope.spawn(move || (0..WRITES).for_each(|n| write(&id(slice * WRITES + n), value)));
        }
    });
    start.elapsed() / (WRITES * writers.len()) as u32
}

fn hand_offs(schema: &Schema, count: usize) {
    let url = schema.url();
    schema.sql().run("CREATE TABLE fence AS SELECT 0::int8 AS last");
    let locks = [(); 2].map(|()| Database::open(&url).wait().unwrap().locks());
    let plain = [(); 2].map(|()| {
        let plain = Plain::connect(&url);
        let statements = [
            "SELECT pg_advisory_lock(1)",
            "SELECT pg_advisory_unlock(1)",
            "UPDATE fence SET last = last + 1 RETURNING last",
        ]
        .map(|sql| plain.prepare(sql));
        (plain, statements)
    });
    let [lock, unlock, fence] = [0, 1, 2].map(|statement| {
        let plain = &plain;
        move |side: usize| plain[side].0.run(&plain[side].1[statement], &[])
    });

    let mut times = [(); 3].map(|()| Vec::new());
    for _ in 0..count {
        let lease = |side: usize| locks[side].exclusive("key").wait().unwrap();
        times[0].push(hand_off(lease, |_, lease| drop(lease)));
        times[1].push(hand_off(lock, |side, ()| unlock(side)));
        times[2].push(hand_off(|side| (lock(side), fence(side)), |side, _| unlock(side)));
    }
    let [ours, bare, fenced] = times.map(median);
    println!(
        "hand-off: {ours:.2?}, advisory lock {bare:.2?}, {:.1} times as long (target: at most 3)",
        ours.div_duration_f64(bare),
    );
    println!(
        "an advisory lock that also commits a fence: {fenced:.2?}, so a lease takes {:.1} times as long",
        ours.div_duration_f64(fenced),
    );
}

/// The time from one side's release to the grant to the other, which was waiting.
fn hand_off<G>(acquire: impl Fn(usize) -> G + Sync, release: impl Fn(usize, G) + Sync) -> Duration {
    let (guard, (sender, granted)) = (acquire(0), channel());
    thread::scope(|scope| {
        scope.spawn(|| {
            let guard = acquire(1);
            sender.send(Instant::now()).unwrap();
            release(1, guard);
        });
        // Time for the other side to join the queue.
        thread::sleep(Duration::from_millis(10));
        let released = Instant::now();
        release(0, guard);
        granted.recv().unwrap().duration_since(released)
    })
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
