//! How many round trips one process needs for its work, as the relay counts them.

use std::thread;
use std::time::{Duration, Instant};

use futures::future::join_all;
use leasehold::Database;

use crate::common::{filled, keys, task};
use crate::measure::{LONG_TIMEOUT, blocking_lease, median, path_key, sized};
use crate::relay::{LATENCY, Relay};
use crate::server::{Schema, Sql};

pub fn of_each_operation() {
    let (relay, count) = (Relay::to(&Schema::new().url()), sized(200, 3));
    let db = Database::open(relay.url()).wait().unwrap();
    let ids = keys(count);
    let (tasks, locks) = (filled(&db, &ids), db.locks());
    let grant = |n| blocking_lease(&locks, &path_key(n));
    // Leases take a connection out of the pool, and the read opens another. Neither is to be counted.
    grant(0).release().wait().unwrap();
    tasks.get(&ids[0]).wait().unwrap();

    let report_paced =
        |name: &str, target: &str, pause: Duration, operation: &mut dyn FnMut(usize)| {
            let before = relay.round_trips();
            let time = |n| {
                let start = Instant::now();
                operation(n);
                let elapsed = start.elapsed();
                thread::sleep(pause);
                elapsed
            };
            let time = median((0..count).map(time).collect());
            // What an operation leaves to the background counts too.
            thread::sleep(10 * LATENCY);
            let each = (relay.round_trips() - before) as f64 / count as f64;
            println!("  {name}: {each:.2} round trips ({target}), {time:.2?}");
        };
    let report = |name: &str, target: &str, operation: &mut dyn FnMut(usize)| {
        report_paced(name, target, Duration::ZERO, operation);
    };
    let plain = Sql::connect(relay.url());
    report("a plain SELECT 1", "the relay's own check: 1", &mut |_| drop(plain.run("SELECT 1")));
    report("put", "target: 1", &mut |n| drop(tasks.put(&ids[n], &task(1)).wait().unwrap()));
    report("get", "target: 1", &mut |n| drop(tasks.get(&ids[n]).wait().unwrap().unwrap()));
    report("update", "target: 2", &mut |n| {
        tasks.update(&ids[n], |task| task.votes += 1).wait().unwrap();
    });
    let mut leases = Vec::new();
    report("grant", "target: 1", &mut |n| leases.push(grant(n)));
    report("renewal", "target: 1", &mut |n| {
        leases[n].renew().wait().unwrap();
    });
    report("release", "target: 1", &mut |_| leases.pop().unwrap().release().wait().unwrap());
    let mut grant_and_drop = |n| drop(grant(n));
    report_paced("grant and drop", "target: 2", 6 * LATENCY, &mut grant_and_drop);
    // Without a pause, a dropped lease's release can travel with the next grant.
    report("grant and drop, back to back", "target: at most 2", &mut grant_and_drop);
}

pub fn of_many_tasks_on_one_record() {
    const TASKS: u64 = 64;
    let (relay, updates_each) = (Relay::to(&Schema::new().url()), sized(16, 1));
    let db = Database::open(relay.url()).wait().unwrap();
    let tasks = filled(&db, &["hot".to_owned()]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let update_from_all = |count: u64| {
        let spawn = |_| {
            let tasks = tasks.clone();
            runtime.spawn(async move {
                for _ in 0..count {
                    let update = tasks.update("hot", |task| task.votes += 1);
                    update.timeout(LONG_TIMEOUT).await.unwrap();
                }
            })
        };
        runtime.block_on(join_all((0..TASKS).map(spawn))).into_iter().for_each(Result::unwrap);
    };
    // This opens the connections.
    update_from_all(1);

    let (before, start) = (relay.round_trips(), Instant::now());
    update_from_all(updates_each);
    let (round_trips, elapsed) = (relay.round_trips() - before, start.elapsed());
    assert_eq!(tasks.get("hot").wait().unwrap().unwrap().value.votes, TASKS * (updates_each + 1));
    let updates = (TASKS * updates_each) as f64;
    println!(
        "  {TASKS} tasks on one record: {:.2} updates for each round trip, {:.0} a second",
        updates / round_trips as f64,
        updates / elapsed.as_secs_f64(),
    );
}
