//! A process that is alive by its heartbeat, as behind a pooler, and so outlasts its connections.

use leasehold::{Code, Database};

use crate::cluster::Cluster;
use crate::support::postgres::{Schema, Sql, with_params};
use crate::support::{Task, code, eventually};
use crate::{notes, open};

fn open_pooled(url: &str) -> Database {
    open(&with_params(url, "pooling=transaction"))
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_lease_that_the_server_has_lost_is_not_revived_by_a_later_grant_of_its_fence() {
    let schema = Schema::new();
    let db = open_pooled(&schema.url());
    let lost = db.locks().exclusive("a").wait().unwrap();
    // This is what a failover to a standby that lags leaves.
    schema.sql().run(&format!(
        "DELETE FROM leasehold_requests; DELETE FROM leasehold_claims;
         ALTER TABLE leasehold_requests ALTER id RESTART {}",
        lost.fence().get()
    ));

    let later = db.locks().exclusive("b").wait().unwrap();
    assert_eq!(code(notes(&db).put("a", &String::new()).under(&lost).wait()), Code::LeaseLost);
    drop(lost);
    later.renew().wait().unwrap();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_release_is_made_although_connecting_again_is_slow() {
    let cluster = Cluster::start();
    let (db, other) = (open_pooled(&cluster.url), open(&cluster.url));
    let lease = db.locks().exclusive("k").wait().unwrap();
    Sql::connect(&cluster.url).run("ALTER SYSTEM SET pre_auth_delay = 1");
    cluster.pg_ctl(&["restart", "-m", "fast"]);

    drop(lease);
    notes(&db).put("a", &String::new()).wait().unwrap();
    assert_eq!(other.locks().holders().wait().unwrap(), []);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_dead_waiter_that_is_in_nobodys_way_is_cleared_away() {
    let schema = Schema::new();
    let (db, sql) = (open_pooled(&schema.url()), schema.sql());
    let _held = db.locks().exclusive("k").wait().unwrap();
    let _waiter = Task::pending(db.locks().exclusive("k"));
    let pass_over_and_kill = "UPDATE leasehold_requests
        SET state = 'passed_over', due = NULL, process = 1, bound_to = 1 WHERE state = 'asleep' RETURNING id";
    eventually("the request is queued", || !sql.run(pass_over_and_kill).is_empty());

    eventually("its row is removed", || {
        sql.run("SELECT state FROM leasehold_requests") == ["held"]
    });
}
