//! A primary that is lost, and a synchronous standby that is promoted in its place.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use leasehold::database::Durability;
use leasehold::{Claim, Code, Database, Reservation, Result, Version};

use crate::cluster::Cluster;
use crate::support::postgres::{Sql, with_params};
use crate::support::{Task, code, eventually, secs};
use crate::{Stop, open};

/// Far longer than any test runs.
const LONG: Duration = secs(3600);

struct Pair {
    primary: Cluster,
    standby: Cluster,
}

impl Pair {
    fn start() -> Self {
        let primary = Cluster::start();
        let standby = Cluster::standby_of(&primary);
        // A restart, unlike a reload, is known to have reached every process of the server.
        Sql::connect(&primary.url).run("ALTER SYSTEM SET synchronous_standby_names = '*'");
        primary.pg_ctl(&["restart", "-m", "fast"]);
        let sql = Sql::connect(&primary.url);
        eventually("the standby is synchronous", || {
            sql.run("SELECT sync_state FROM pg_stat_replication") == ["sync"]
        });
        Self { primary, standby }
    }

    /// Names both servers. The standby comes first, so that it has to be passed over.
    fn url(&self) -> String {
        let address = |url: &str| url.split(['@', '/']).nth(3).unwrap().to_owned();
        let (primary, standby) = (address(&self.primary.url), address(&self.standby.url));
        self.primary.url.replace(&primary, &format!("{standby},{primary}"))
    }

    fn fail_over(&self) {
        self.primary.pg_ctl(&["stop", "-m", "immediate"]);
        self.standby.pg_ctl(&["promote"]);
    }
}

/// What one worker has been told was done.
#[derive(Default)]
struct Acknowledged {
    entries: Vec<String>,
    records: Vec<(String, u64)>,
    reservations: Vec<(String, Reservation)>,
    fences: Vec<u64>,
}

impl Acknowledged {
    fn make_calls(&mut self, db: &Database, name: String) -> Result<()> {
        let record = db.collection("records").insert(&name, &0).wait()?;
        self.records.push((name.clone(), record.version.get()));

        let reservation = db.locks().reserve([Claim::exclusive(&name)]).ttl(LONG).wait()?;
        self.fences.push(reservation.fence().get());
        self.reservations.push((name.clone(), reservation));

        // Only the lease keeps this plain read and put from losing entries.
        let lease = db.locks().exclusive("list").ttl(LONG).wait()?;
        self.fences.push(lease.fence().get());
        let mut list = list(db)?;
        list.push((lease.fence().get(), name.clone()));
        db.collection("lists").put("list", &list).under(&lease).wait()?;
        self.entries.push(name);
        Ok(())
    }
}

fn list(db: &Database) -> Result<Vec<(u64, String)>> {
    let record = db.collection("lists").get("list").wait()?;
    Ok(record.map(|record| record.value).unwrap_or_default())
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_promotion_under_load_loses_nothing_acknowledged_and_repeats_no_fence() {
    let pair = Pair::start();
    let dbs = [(); 3].map(|()| open(&pair.url()));
    let (stop, progress) = (AtomicBool::new(false), [(); 3].map(|()| AtomicUsize::new(0)));
    let work = |worker: usize| {
        let mut acknowledged = Acknowledged::default();
        for round in (0..).take_while(|_| !stop.load(SeqCst)) {
            match acknowledged.make_calls(&dbs[worker], format!("{worker}-{round}")) {
                Ok(()) => drop(progress[worker].fetch_add(1, SeqCst)),
                Err(error) => {
                    let expected = [Code::Storage, Code::OutcomeUnknown, Code::LeaseLost];
                    assert!(expected.contains(&error.code()), "{error}");
                    thread::yield_now();
                }
            }
        }
        acknowledged
    };
    let let_each_work = || {
        for rounds in &progress {
            let goal = rounds.load(SeqCst) + 10;
            eventually("a worker's calls succeed", || rounds.load(SeqCst) >= goal);
        }
    };
    let workers = thread::scope(|scope| {
        let stop = Stop(&stop);
        let workers = [0, 1, 2].map(|worker| scope.spawn(move || work(worker)));
        let_each_work();
        pair.fail_over();
        let_each_work();
        drop(stop);
        workers.map(|worker| worker.join().unwrap())
    });

    let db = open(&pair.url());
    let (list, records) = (list(&db).unwrap(), db.collection::<u32>("records"));
    assert!(list.is_sorted_by(|earlier, later| earlier.0 < later.0), "{list:?}");
    let mut fences = BTreeSet::new();
    for worker in workers {
        for name in worker.entries {
            assert!(list.iter().any(|entry| entry.1 == name), "the entry {name} is lost");
        }
        for (id, version) in worker.records {
            let stored = records.get(&id).wait().unwrap().map(|record| record.version.get());
            assert_eq!(stored, Some(version), "the record {id}");
        }
        for (key, reservation) in worker.reservations {
            assert_eq!(code(db.locks().shared(key).timeout(Duration::ZERO).wait()), Code::Busy);
            db.locks().renew(reservation.id()).wait().unwrap();
        }
        assert!(worker.fences.is_sorted(), "{:?}", worker.fences);
        assert!(worker.fences.into_iter().all(|fence| fences.insert(fence)));
    }
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_promotion_ends_leases_and_keeps_reservations_and_retry_keys() {
    let pair = Pair::start();
    let db = open(&pair.url());
    let counts = db.collection::<u32>("counts");
    let add_one = || counts.update("n", |n| *n += 1).or_insert(&0).retry_key("once").wait();
    let first = add_one().unwrap();
    let reservation = db.locks().reserve([Claim::exclusive("reserved")]).ttl(LONG).wait().unwrap();
    let lease = db.locks().exclusive("leased").ttl(LONG).wait().unwrap();

    pair.fail_over();
    let successor = open(&pair.url()).locks().exclusive("leased").wait().unwrap();
    assert!(successor.fence() > lease.fence());
    assert_eq!(code(counts.put("stale", &0).under(&lease).wait()), Code::LeaseLost);
    assert_eq!(add_one().unwrap(), first);
    counts.put("fresh", &0).under(&reservation).wait().unwrap();
}

/// Under load a healthy standby is hardly ever behind, so only this shows that a call waits for it.
#[test]
#[ignore = "needs scripts/with-postgres"]
fn nothing_is_acknowledged_that_the_standby_lacks() {
    let pair = Pair::start();
    let dbs = [(); 3].map(|()| open(&pair.url()));
    pair.standby.pg_ctl(&["stop", "-m", "fast"]);

    let calls: [fn(&Database) -> Result<()>; 3] = [
        |db| db.collection("records").put("a", &0).timeout(LONG).wait().map(drop),
        |db| db.locks().reserve([Claim::exclusive("reserved")]).timeout(LONG).wait().map(drop),
        |db| db.locks().exclusive("leased").timeout(LONG).wait().map(drop),
    ];
    let callers: Vec<_> =
        calls.into_iter().zip(dbs).map(|(call, db)| thread::spawn(move || call(&db))).collect();
    let sql = Sql::connect(&pair.primary.url);
    eventually("every call waits for the standby", || {
        assert!(!callers.iter().any(|caller| caller.is_finished()));
        sql.run("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'").len() == 3
    });
    pair.standby.pg_ctl(&["start"]);
    callers.into_iter().for_each(|caller| caller.join().unwrap().unwrap());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_commit_that_stops_waiting_for_the_standby_is_not_acknowledged() {
    let pair = Pair::start();
    let quiet = with_params(&pair.url(), "options=-cclient_min_messages%3Derror");
    let (db, sql) = (open(&quiet), Sql::connect(&pair.primary.url));
    pair.standby.pg_ctl(&["stop", "-m", "fast"]);

    let put = Task::pending(db.collection("records").put("a", &0).timeout(LONG));
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("the commit waits for the standby", || !sql.run(cancel).is_empty());
    assert_eq!(code(put.finish()), Code::OutcomeUnknown);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn an_update_whose_notification_outwaits_the_roles_lock_timeout_is_applied_once() {
    let pair = Pair::start();
    let impatient = with_params(&pair.url(), "options=-clock_timeout%3D10");
    let db = Database::builder().durability(Durability::Relaxed).open(&impatient).wait().unwrap();
    let (votes, sql) = (db.collection::<u64>("votes"), Sql::connect(&pair.primary.url));
    let version = votes.put("a", &0).wait().unwrap().version;
    let _watcher = Task::pending(db.collection::<u64>("other").changed(Version::ZERO));
    let watchers = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'";
    eventually("the feed is watched", || !sql.run(watchers).is_empty());
    pair.standby.pg_ctl(&["stop", "-m", "fast"]);

    let is_any = |condition: &str| {
        !sql.run(&format!("SELECT 1 FROM pg_stat_activity WHERE {condition}")).is_empty()
    };
    thread::scope(|scope| {
        // While this waits for the standby, it holds the lock that every notification takes.
        scope.spawn(|| Sql::connect(&pair.primary.url).run("CREATE TABLE other (); NOTIFY other"));
        eventually("the other commit waits", || is_any("wait_event = 'SyncRep'"));
        let update = scope.spawn(|| votes.update("a", |votes| *votes += 1).wait());
        let has_outwaited = "wait_event = 'object' AND now() - query_start > '100 ms'";
        let is_repeated = || votes.get("a").wait().unwrap().unwrap().value > 1;
        eventually("the update waits", || is_any(has_outwaited) || is_repeated());
        pair.standby.pg_ctl(&["start"]);
        let record = update.join().unwrap().unwrap();
        assert_eq!((record.value, record.version.get()), (1, version.get() + 1));
    });
}
