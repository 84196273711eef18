//! Eight workers on a queue, beside plain `FOR UPDATE SKIP LOCKED`.

use std::thread;
use std::time::{Duration, Instant};

use leasehold::Database;

use crate::common::{push_jobs, sized};
use crate::measure::{LONG_TIMEOUT, median};
use crate::plain_sql::Plain;
use crate::server::Schema;

const WORKERS: usize = 8;

pub fn beside_skip_locked() {
    let (schema, each) = (Schema::new(), sized(100, 2));
    let db = Database::open(schema.url()).wait().unwrap();
    let queue = db.queue::<String, ()>("jobs");
    schema.sql().run(
        "CREATE TABLE plain (id bigserial PRIMARY KEY, state text, payload text);
         CREATE INDEX ON plain (id) WHERE state = 'waiting'",
    );
    let connections = [(); WORKERS].map(|()| {
        let plain = Plain::connect(&schema.url());
        let take = plain.prepare(
            "UPDATE plain SET state = 'running' WHERE id = (
                 SELECT id FROM plain WHERE state = 'waiting' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
             RETURNING id, payload",
        );
        (take, plain.prepare("UPDATE plain SET state = 'done' WHERE id = $1"), plain)
    });

    let timed = |job: &(dyn Fn(usize) + Sync)| -> Duration {
        let start = Instant::now();
        thread::scope(|scope| {
            (0..WORKERS)
                .for_each(|worker| drop(scope.spawn(move || (0..each).for_each(|_| job(worker)))));
        });
        start.elapsed() / (WORKERS * each) as u32
    };
    let round = |_| {
        push_jobs(&db, WORKERS * each);
        let jobs = WORKERS * each;
        schema.sql().run(&format!(
            "INSERT INTO plain (state, payload) SELECT 'waiting', repeat('x', 100) FROM generate_series(1, {jobs})"
        ));
        let ours = timed(&|_| {
            queue.take().timeout(LONG_TIMEOUT).wait().unwrap().complete(&()).wait().unwrap()
        });
        let theirs = timed(&|worker| {
            let (take, finish, plain) = &connections[worker];
            plain.run(finish, &[&plain.row(take).get::<_, i64>(0)]);
        });
        (ours, theirs)
    };
    let (ours, theirs) = (0..sized(5, 1)).map(round).unzip();
    let [ours, theirs] = [ours, theirs].map(median);
    println!(
        "  a job: {ours:.2?}, SKIP LOCKED {theirs:.2?}, ratio {:.2} (target: at least 0.6)",
        theirs.div_duration_f64(ours),
    );
}
