//! How many round trips and connections the crate's calls take.

use futures::future::join_all;
use leasehold::{Claim, Code, Database, Version};

use crate::cluster::Cluster;
use crate::relay::Relay;
use crate::support::postgres::{Schema, Sql, with_params};
use crate::support::{Task, code, eventually, ms};
use crate::{await_blocked, note, notes, open};

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_put_a_read_a_grant_and_a_release_each_take_one_round_trip() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (db, other) = (open(&relay.url), open(&schema.url()));
    let (locks, notes) = (db.locks(), notes(&db));
    // These make the two connections.
    let _first = locks.exclusive("first").wait().unwrap();
    notes.len().wait().unwrap();
    // What another process has changed meanwhile costs nothing more.
    let _others = other.locks().exclusive("src/other").wait().unwrap();
    relay.take_round_trips();

    notes.put("a", &"plain".into()).wait().unwrap();
    assert_eq!(relay.take_round_trips(), 1, "a put");
    notes.get("a").wait().unwrap();
    assert_eq!(relay.take_round_trips(), 1, "a read");
    let lease = locks.exclusive("src/a").wait().unwrap();
    assert_eq!(relay.take_round_trips(), 1, "a grant");
    notes.put("a", &"fenced".into()).under(&lease).retry_key("call-1").wait().unwrap();
    assert_eq!(relay.take_round_trips(), 1, "a put under a lease, with a retry key");
    lease.renew().wait().unwrap();
    assert_eq!(relay.take_round_trips(), 1, "a renewal");
    lease.release().wait().unwrap();
    assert_eq!(relay.take_round_trips(), 1, "a release");
    let _held = locks.reserve([Claim::exclusive("src/a"), Claim::shared("docs")]).wait().unwrap();
    assert_eq!(relay.take_round_trips(), 1, "a reservation");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn many_tasks_on_one_record_lose_nothing_and_take_at_most_two_round_trips_for_an_update() {
    const TASKS: usize = 64;
    const ROUNDS: usize = 10;
    let relay = Relay::to(&Schema::new().url());
    let counts = open(&relay.url).collection::<usize>("counts");
    counts.put("a", &0).wait().unwrap();
    relay.take_round_trips();

    let task = async |_| {
        let mut seen = Vec::new();
        for _ in 0..ROUNDS {
            seen.push(counts.update("a", |n| *n += 1).await.unwrap().value);
        }
        seen
    };
    let mut seen = smol::block_on(join_all((0..TASKS).map(task))).concat();
    let round_trips = relay.take_round_trips();

    seen.sort_unstable();
    assert!(seen.into_iter().eq(1..=TASKS * ROUNDS));
    assert_eq!(counts.get("a").wait().unwrap().unwrap().value, TASKS * ROUNDS);
    assert!(round_trips <= 2 * TASKS * ROUNDS, "{round_trips} round trips");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_read_that_times_out_affects_only_itself() {
    const POOL: usize = 3;
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (db, sql) = (open(&with_params(&relay.url, &format!("pool_size={POOL}"))), schema.sql());
    let lease = db.locks().exclusive("a").wait().unwrap();
    notes(&db).put("a", &"kept".into()).wait().unwrap();
    let use_every_connection = || {
        sql.run("BEGIN; LOCK leasehold_records");
        let reads = [(); POOL].map(|()| Task::pending(notes(&db).get("a")));
        await_blocked(&schema, POOL);
        sql.run("COMMIT");
        reads.map(|read| read.finish().unwrap().unwrap().value)
    };
    use_every_connection();
    let connections = relay.connections_made();

    sql.run("BEGIN; LOCK leasehold_records");
    let hasty = Task::pending(notes(&db).get("a").timeout(ms(500)));
    let patient = Task::pending(notes(&db).get("a"));
    await_blocked(&schema, 2);
    assert_eq!(code(hasty.finish()), Code::TimedOut);
    lease.renew().wait().unwrap();
    // The server gives up the read that nobody waits for, and it is not made again.
    await_blocked(&schema, 1);
    sql.run("COMMIT");
    assert_eq!(patient.finish().unwrap().unwrap().value, "kept");

    assert_eq!(use_every_connection(), ["kept"; POOL]);
    notes(&db).put("a", &"still held".into()).under(&lease).wait().unwrap();
    assert_eq!(relay.connections_made(), connections);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn polls_of_changed_that_find_nothing_do_not_reconnect() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let (db, other) = (open(&with_params(&relay.url, "pool_size=2")), open(&schema.url()));
    let counts = other.collection::<u32>("counts");

    for poll in 0..20 {
        // Every other poll runs out of time while its read is on the way.
        if poll % 2 == 1 {
            relay.stop_reading();
        }
        counts.put("a", &poll).wait().unwrap();
        assert_eq!(code(notes(&db).changed(Version::ZERO).timeout(ms(30)).wait()), Code::TimedOut);
        relay.resume();
    }
    notes(&other).put("a", &"news".into()).wait().unwrap();
    assert_eq!(notes(&db).changed(Version::ZERO).wait().unwrap().changes.len(), 1);
    assert!(relay.connections_made() <= 1 + 2, "{}", relay.connections_made());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_connection_that_takes_longer_to_make_than_its_caller_waits_is_kept() {
    let relay = Relay::to(&Schema::new().url());
    let db = open(&with_params(&relay.url, "pool_size=2"));

    relay.stop_reading();
    for _ in 0..5 {
        assert_eq!(code(notes(&db).get("a").timeout(ms(300)).wait()), Code::TimedOut);
    }
    relay.resume();
    assert_eq!(note(&db, "a"), None);
    assert!(relay.connections_made() <= 2, "{}", relay.connections_made());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn many_callers_share_a_bounded_pool() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let db = open(&with_params(&relay.url, "pool_size=3"));
    std::thread::scope(|scope| {
        for caller in 0..24 {
            let counts = db.collection::<u32>(format!("counts-{caller}"));
            scope.spawn(move || {
                for round in 1..=5 {
                    let counted = counts.update("a", |n| *n += 1).or_insert(&0).wait().unwrap();
                    assert_eq!(counted.value, round);
                }
            });
        }
    });
    assert!(relay.connections_made() <= 1 + 3, "{}", relay.connections_made());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn more_readers_than_the_server_has_connections_all_succeed_and_idle_connections_close() {
    let cluster = Cluster::start();
    Sql::connect(&cluster.url).run("ALTER SYSTEM SET max_connections = 100");
    cluster.pg_ctl(&["restart", "-m", "fast"]);
    let [locker, observer] = [(); 2].map(|()| Sql::connect(&cluster.url));
    let await_connections = |what, reached: fn(usize) -> bool| {
        // The server's pause keeps this from spinning through the connections' idle time.
        let others = "SELECT pid FROM pg_sleep(0.05), pg_stat_activity
            WHERE backend_type = 'client backend'";
        eventually(what, || reached(observer.run(others).len() - 2));
    };
    let first = open(&cluster.url);
    drop(first.locks().exclusive("a").wait().unwrap());
    notes(&first).put("a", &"kept".into()).wait().unwrap();

    // No read can finish, so each handle opens while those before it use all that they could get.
    locker.run("BEGIN; LOCK leasehold_records");
    let mut reads = Vec::new();
    let _dbs = [(); 30].map(|()| {
        let db = open(&cluster.url);
        reads.extend([(); 16].map(|()| Task::pending(notes(&db).get("a"))));
        db
    });
    locker.run("COMMIT");
    for read in reads {
        assert_eq!(read.finish().unwrap().unwrap().value, "kept");
    }

    await_connections("the pools close their connections", |count| count <= 1);
    await_connections("the connection for leases closes", |count| count == 0);
    let lease = first.locks().exclusive("a").wait().unwrap();
    notes(&first).put("a", &"awake again".into()).under(&lease).wait().unwrap();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn callers_wait_for_a_connection_when_the_server_refuses_more() {
    let schema = Schema::new();
    let (name, sql) = (schema.name(), schema.sql());
    notes(&open(&schema.url())).put("a", &"kept".into()).wait().unwrap();
    sql.run(&format!(
        "CREATE ROLE {name} LOGIN PASSWORD 'secret' CONNECTION LIMIT 1;
         GRANT USAGE ON SCHEMA {name} TO {name}; GRANT SELECT ON ALL TABLES IN SCHEMA {name} TO {name}"
    ));
    let url = with_params(&schema.url(), &format!("user={name}&password=secret"));
    let (relay, late_relay) = (Relay::to(&url), Relay::to(&url));
    let db = open(&relay.url);

    sql.run("BEGIN; LOCK leasehold_records");
    let reads = [(); 16].map(|()| Task::pending(notes(&db).get("a")));
    let latecomer = Task::pending(Database::open(&late_relay.url));
    eventually("the pool tries to grow", || relay.connections_made() > 1);
    eventually("the latecomer asks again", || late_relay.connections_made() > 1);
    sql.run("COMMIT");
    for read in reads {
        assert_eq!(read.finish().unwrap().unwrap().value, "kept");
    }
    db.close().wait().unwrap();
    assert_eq!(note(&latecomer.finish().unwrap(), "a").unwrap(), "kept");
}
