//! A put and a hand-off on loopback, beside the plain SQL that does the least for each.

use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use leasehold::Database;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Statement};

use crate::common::{filled, keys, task};
use crate::measure::{blocking_lease, median, path_key, sized, time_each};
use crate::server::Schema;

/// One connection with prepared statements, driven by its caller's thread.
pub struct Plain {
    client: Client,
    runtime: Runtime,
}

impl Plain {
    pub fn connect(url: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
        runtime.spawn(connection);
        Self { client, runtime }
    }

    pub fn prepare(&self, sql: &str) -> Statement {
        self.runtime.block_on(self.client.prepare(sql)).unwrap()
    }

    pub fn row(&self, statement: &Statement) -> tokio_postgres::Row {
        self.runtime.block_on(self.client.query_one(statement, &[])).unwrap()
    }

    pub fn run(&self, statement: &Statement, params: &[&(dyn ToSql + Sync)]) {
        self.runtime.block_on(self.client.execute(statement, params)).unwrap();
    }
}

pub fn put_beside_an_upsert() {
    let (schema, ids) = (Schema::new(), keys(sized(10_000, 100)));
    let tasks = filled(&Database::open(schema.url()).wait().unwrap(), &ids);

    schema.sql().run(r#"CREATE TABLE plain (id text COLLATE "C" PRIMARY KEY, value text)"#);
    let plain = Plain::connect(&schema.url());
    let json = |votes| serde_json::to_string(&task(votes)).unwrap();
    plain.run(&plain.prepare("INSERT INTO plain SELECT unnest($1::text[]), $2"), &[&ids, &json(0)]);
    let upsert = plain
        .prepare("INSERT INTO plain VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET value = $2");

    let slice = |write: &dyn Fn(&str, u64)| {
        time_each(sized(200, 5), |_| {
            write(&ids[fastrand::usize(..ids.len())], fastrand::u64(..1 << 32))
        })
    };
    let ours = |id: &str, votes| drop(tasks.put(id, &task(votes)).wait().unwrap());
    let theirs = |id: &str, votes| plain.run(&upsert, &[&id, &json(votes)]);
    let (ours, theirs) = (0..sized(15, 1)).map(|_| (slice(&ours), slice(&theirs))).unzip();
    let [ours, theirs] = [ours, theirs].map(median);
    println!(
        "  put: {ours:.2?}, prepared upsert {theirs:.2?}, ratio {:.2} (target: at least 0.7)",
        theirs.div_duration_f64(ours),
    );
}

pub fn hand_off_beside_an_advisory_lock() {
    let schema = Schema::new();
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
    for _ in 0..sized(300, 3) {
        let lease = |side: usize| blocking_lease(&locks[side], &path_key(0));
        times[0].push(hand_off(lease, |_, lease| drop(lease)));
        times[1].push(hand_off(lock, |side, ()| unlock(side)));
        times[2].push(hand_off(|side| (lock(side), fence(side)), |side, _| unlock(side)));
    }
    let [ours, bare, fenced] = times.map(median);
    println!(
        "  hand-off: {ours:.2?}, advisory lock {bare:.2?}, {:.1} times as long (target: at most 3)",
        ours.div_duration_f64(bare),
    );
    println!(
        "  an advisory lock that also commits a fence: {fenced:.2?}, so a lease takes {:.1} times as long",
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
