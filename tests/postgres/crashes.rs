//! A server that is restarted or crashes.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use leasehold::{Claim, Clock, Code, Database, Result};

use crate::cluster::Cluster;
use crate::relay::{BAIT, Relay, Trap};
use crate::support::postgres::Schema;
use crate::support::{Task, code, eventually, secs};
use crate::{Stop, note, notes, open};

/// Appends to a list by a plain read and a put, which only the lease keeps from losing entries.
fn append(db: &Database, entry: u64) -> Result<()> {
    let lists = db.collection::<Vec<(u64, u64)>>("lists");
    let lease = db.locks().exclusive("list").wait()?;
    let mut list = lists.get("list").wait()?.map(|record| record.value).unwrap_or_default();
    list.push((lease.fence().get(), entry));
    lists.put("list", &list).under(&lease).wait().map(drop)
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn restarts_and_crashes_lose_nothing_acknowledged_and_never_make_two_writers() {
    let cluster = Cluster::start();
    let dbs = [(); 3].map(|()| open(&cluster.url));
    let (stop, progress) = (AtomicBool::new(false), [(); 3].map(|()| AtomicUsize::new(0)));
    let work = |worker: usize| {
        let (db, mut appended, mut votes) = (&dbs[worker], Vec::new(), 0);
        let passing = |error: leasehold::Error| {
            let expected = [Code::Storage, Code::OutcomeUnknown, Code::LeaseLost];
            assert!(expected.contains(&error.code()), "{error}");
            thread::yield_now();
        };
        for entry in (worker as u64..).step_by(3).take_while(|_| !stop.load(SeqCst)) {
            if append(db, entry).map_err(passing).is_ok() {
                appended.push(entry);
                progress[worker].fetch_add(1, SeqCst);
            }
            let counts = db.collection::<u64>("counts");
            let vote =
                || counts.update("votes", |n| *n += 1).or_insert(&0).retry_key(entry.to_string());
            eventually("a vote is settled", || vote().wait().map_err(passing).is_ok());
            votes += 1;
        }
        (appended, votes)
    };

    let results = thread::scope(|scope| {
        let stopper = Stop(&stop);
        let workers = [0, 1, 2].map(|worker| scope.spawn(move || work(worker)));
        let await_progress = || {
            for count in &progress {
                let from = count.load(SeqCst);
                eventually("every process works again", || count.load(SeqCst) >= from + 3);
            }
        };
        for mode in ["fast", "immediate", "immediate"] {
            await_progress();
            cluster.pg_ctl(&["restart", "-m", mode]);
        }
        await_progress();
        drop(stopper);
        workers.map(|worker| worker.join().unwrap())
    });

    let db = open(&cluster.url);
    let list = db.collection::<Vec<(u64, u64)>>("lists").get("list").wait().unwrap().unwrap().value;
    assert!(list.is_sorted_by(|a, b| a.0 < b.0), "fences do not rise: {list:?}");
    let stored: BTreeSet<_> = list.iter().map(|(_, entry)| entry).collect();
    assert!(results.iter().flat_map(|(appended, _)| appended).all(|entry| stored.contains(entry)));
    let votes = db.collection::<u64>("counts").get("votes").wait().unwrap().unwrap().value;
    assert_eq!(votes, results.iter().map(|(_, votes)| votes).sum::<u64>());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn calls_fail_while_the_server_is_down_and_the_first_after_it_is_back_succeed() {
    let cluster = Cluster::start();
    let (db, idle) = (open(&cluster.url), open(&cluster.url));
    let lease = db.locks().exclusive("a").ttl(Duration::MAX).wait().unwrap();
    let held = db.locks().reserve([Claim::exclusive("b")]).ttl(Duration::MAX).wait().unwrap();
    notes(&db).put("a", &"kept".into()).wait().unwrap();
    assert_eq!(note(&idle, "a").unwrap(), "kept");

    cluster.pg_ctl(&["stop", "-m", "immediate"]);
    assert_eq!(code(notes(&db).get("a").wait()), Code::Storage);
    assert_eq!(code(notes(&db).put("a", &"lost".into()).wait()), Code::Storage);
    assert_eq!(code(db.locks().exclusive("c").wait()), Code::Storage);
    assert_eq!(code(Database::open(&cluster.url).wait()), Code::Storage);

    cluster.pg_ctl(&["start"]);
    assert_eq!(note(&idle, "a").unwrap(), "kept");
    assert_eq!(code(notes(&db).put("a", &"late".into()).under(&lease).wait()), Code::LeaseLost);
    notes(&db).put("b", &"reserved".into()).under(&held).wait().unwrap();
    assert!(idle.locks().exclusive("a").wait().unwrap().fence() > held.fence());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn every_commit_is_synced_unless_a_crash_would_have_the_same_effect() {
    let (schema, clock) = (Schema::new(), Clock::manual());
    let (url, sql) = (schema.url(), schema.sql());
    let relay = Relay::to(&url);
    let db = Database::builder().clock(clock.clone()).open(&relay.url).wait().unwrap();
    sql.run(
        "CREATE TABLE commits (place serial, id bigint UNIQUE, synced text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO commits (id, synced)
            VALUES (txid_current(), current_setting('synchronous_commit')) ON CONFLICT DO NOTHING;
            RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON leasehold_requests
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
         CREATE CONSTRAINT TRIGGER note AFTER INSERT ON leasehold_records
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let assert_synced = |expected: &[&str]| {
        let commits = || sql.run("SELECT synced FROM commits ORDER BY place");
        eventually("the calls commit", || commits().len() >= expected.len());
        assert_eq!(commits(), expected);
        sql.run("DELETE FROM commits");
    };
    let lease = || db.locks().exclusive("a").ttl(Duration::MAX).wait().unwrap();

    notes(&db).put("a", &"kept".into()).wait().unwrap();
    assert_synced(&["on"]);

    drop(lease());
    assert_synced(&["on", "off"]);

    let _held = db.locks().reserve([Claim::exclusive("b")]).ttl(secs(1)).wait().unwrap();
    let beside_an_expiry = lease();
    clock.advance(secs(2));
    drop(beside_an_expiry);
    assert_synced(&["on", "on", "on"]);

    relay.set(Trap::Delay);
    let abandoned = Task::pending(db.locks().reserve([Claim::exclusive(BAIT)]));
    relay.await_delay();
    drop(abandoned);
    relay.resume();
    assert_synced(&["on", "on"]);
}
