//! Reads lines of "WORKERS JOBS_EACH", and answers each with the nanoseconds that the workers took.

use std::time::Instant;
use std::{env, io, thread};

use honker::{Database, EnqueueOpts, QueueOpts};

fn main() {
    let db = Database::open(env::args().nth(1).unwrap()).unwrap();
    // Its default does not sync a commit. Its larger cache and log stay.
    db.with_conn(|connection| connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")).unwrap();
    let (queue, payload) = (db.queue("jobs", QueueOpts::default()), "x".repeat(100));
    for line in io::stdin().lines().map(Result::unwrap) {
        let (workers, each) = line.split_once(' ').unwrap();
        let [workers, each]: [usize; 2] = [workers, each].map(|number| number.parse().unwrap());
        let transaction = db.transaction().unwrap();
        for _ in 0..workers * each {
            queue.enqueue_tx(&transaction, &payload, EnqueueOpts::default()).unwrap();
        }
        transaction.commit().unwrap();

        let start = Instant::now();
        // The workers share one connection, so none waits in SQLite's busy handler.
        thread::scope(|scope| {
            for _ in 0..workers {
                scope.spawn(|| {
                    for _ in 0..each {
                        let job = queue.claim_one("worker").unwrap().unwrap();
                        job.payload_as::<String>().unwrap();
                        assert!(job.ack().unwrap());
                    }
                });
            }
        });
        println!("{}", start.elapsed().as_nanos());
    }
}
