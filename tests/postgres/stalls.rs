//! A server or a client that stops answering.

use leasehold::{Code, Database};

use crate::relay::Relay;
use crate::support::postgres::Schema;
use crate::support::{Child, child_role, code, ms};
use crate::{await_blocked, note, notes, open};

#[test]
#[ignore = "needs scripts/with-postgres"]
fn every_call_ends_at_its_deadline_while_the_server_is_frozen() {
    let schema = Schema::new();
    let relay = Relay::to(&schema.url());
    let db = open(&relay.url);
    let lease = db.locks().exclusive("a").wait().unwrap();
    let version = notes(&db).put("a", &"kept".into()).wait().unwrap().version;

    relay.freeze();
    let (notes, soon) = (notes(&db), ms(100));
    assert_eq!(code(notes.get("a").timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(notes.list().timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(notes.changed(version).timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(smol::block_on(notes.get("a").timeout(soon).into_future())), Code::TimedOut);
    assert_eq!(code(notes.get("a").cancel_on(async {}).wait()), Code::Cancelled);
    assert_eq!(code(notes.put("a", &"never".into()).timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(lease.renew().timeout(soon).wait()), Code::TimedOut);
    assert_eq!(code(db.locks().exclusive("b").timeout(soon).wait()), Code::Busy);
    assert_eq!(code(Database::open(&relay.url).timeout(soon).wait()), Code::TimedOut);

    relay.resume();
    notes.put("b", &"later".into()).wait().unwrap();
    assert_eq!(note(&db, "a").unwrap(), "kept");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_client_that_is_stopped_inside_a_transaction_stalls_nobody_for_long_and_cannot_write() {
    if let Some(role) = child_role() {
        let db = open(&role.args[0]);
        let lease =
            db.locks().exclusive("a").ttl(ms(3_000)).keep_alive(ms(600_000)).wait().unwrap();
        notes(&db).put("a", &"first".into()).under(&lease).wait().unwrap();
        role.say("ready");
        role.hear();
        let stopped = notes(&db).put("a", &"stopped".into()).under(&lease).wait();
        role.say(stopped.is_ok());
        role.say(code(notes(&db).put("a", &"late".into()).under(&lease).wait()));
        return;
    }
    let schema = Schema::new();
    let (db, sql) = (open(&schema.url()), schema.sql());
    let mut child = Child::spawn([schema.url()]);
    assert_eq!(child.hear(), "ready");

    // The child gets its collection and the lease table, and is held up just after.
    sql.run("BEGIN; LOCK leasehold_collections");
    child.say("write");
    await_blocked(&schema);
    child.stop();
    sql.run("COMMIT");

    let lease = db.locks().exclusive("a").wait().unwrap();
    notes(&db).put("a", &"successor".into()).under(&lease).wait().unwrap();
    child.resume();
    assert_eq!([child.hear(), child.hear()], ["false", "lease_lost"]);
    assert_eq!(note(&db, "a").unwrap(), "successor");
    child.join();
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_blocking_call_works_inside_any_tokio_runtime() {
    let url = Schema::new().url();
    let work = async move || {
        let db = open(&url);
        let lease = db.locks().exclusive("a").wait().unwrap();
        // More reads than tokio lets a task make without yielding.
        for _ in 0..150 {
            notes(&db).get("a").wait().unwrap();
        }
        notes(&db).put("a", &"inside".into()).under(&lease).wait().unwrap();
        assert_eq!(notes(&db).list().wait().unwrap().records[0].value, "inside");
        drop(lease);
        db.close().wait().unwrap();
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work.clone()());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(async move { work().await })).unwrap();
}
