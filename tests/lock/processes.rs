//! Real processes that race, die and stop.

use std::time::Duration;

use leasehold::{Claim, Clock, LockManager};

use crate::support::{Child, Place, child_role, eventually, ms, on_shared_backends, secs};
use crate::{is_free, queue, reserve};

on_shared_backends!(
    exactly_one_process_wins_an_expired_lease,
    a_killed_holder_loses_its_leases_and_pins_and_keeps_its_reservations,
    a_killed_waiter_loses_its_place,
    a_child_that_outlives_a_holder_keeps_nothing_held,
);
#[cfg(unix)]
on_shared_backends!(a_stopped_waiter_is_passed_over, a_stopped_holder_cannot_write_when_it_wakes);

/// Far longer than any test runs, so that nothing here is freed by its TTL.
const LONG: Duration = secs(3600);

fn live(place: &Place) -> LockManager {
    place.open_with(Clock::system()).locks()
}

fn started(place: &Place) -> Child {
    let mut child = place.spawn("");
    assert_eq!(child.hear(), "ready");
    child
}

fn exactly_one_process_wins_an_expired_lease(place: Place) {
    if let Some(role) = child_role() {
        let locks = role.open().locks();
        role.say("ready");
        role.hear();
        let lease = locks.exclusive("k").ttl(LONG).timeout(secs(2)).wait();
        role.say(lease.as_ref().map_or_else(|error| error.code().to_string(), |_| "won".into()));
        role.hear();
        return;
    }
    let locks = live(&place);
    let mut racers: Vec<_> = (0..6).map(|_| started(&place)).collect();
    let _expiring = locks.exclusive("k").ttl(ms(1)).wait().unwrap();
    racers.iter_mut().for_each(|racer| racer.say("go"));

    let mut outcomes: Vec<_> = racers.iter_mut().map(Child::hear).collect();
    outcomes.sort();
    assert_eq!(outcomes, ["busy", "busy", "busy", "busy", "busy", "won"]);
}

fn a_killed_holder_loses_its_leases_and_pins_and_keeps_its_reservations(place: Place) {
    if let Some(role) = child_role() {
        let locks = role.open().locks();
        let _lease = locks.exclusive("leased").ttl(LONG).wait().unwrap();
        let _ = reserve(&locks, "reserved");
        let pinned = reserve(&locks, "pinned");
        let work = move || {
            role.say("ready");
            Ok(role.hear())
        };
        locks.fenced(pinned.id(), work).timeout(LONG).wait().unwrap();
        return;
    }
    let (locks, holder) = (live(&place), started(&place));
    let pinned = locks.conflicts([Claim::shared("pinned")]).wait().unwrap()[0].fence;
    locks.revoke(pinned, "").wait().unwrap();
    let waiters = ["leased", "pinned"].map(|key| queue(&locks, locks.exclusive(key)));

    holder.kill();
    let _granted = waiters.map(|waiter| waiter.finish().unwrap());
    assert!(!is_free(&locks, Claim::shared("reserved")));
}

/// The child's part in the tests of waiters.
fn wait_for_the_key(role: &crate::support::Role) {
    let locks = role.open().locks();
    role.say("ready");
    let lease = locks.exclusive("k").timeout(LONG).wait().unwrap();
    role.say(lease.fence());
}

fn a_killed_waiter_loses_its_place(place: Place) {
    if let Some(role) = child_role() {
        return wait_for_the_key(&role);
    }
    let locks = live(&place);
    let _reader = locks.shared("k").ttl(LONG).wait().unwrap();
    let writer = started(&place);
    eventually("the child queues", || locks.waiters().wait().unwrap().len() == 1);
    let behind = queue(&locks, locks.shared("k"));

    writer.kill();
    drop(behind.finish().unwrap());
}

#[cfg(unix)]
fn a_stopped_waiter_is_passed_over(place: Place) {
    if let Some(role) = child_role() {
        return wait_for_the_key(&role);
    }
    let locks = live(&place);
    let held = locks.exclusive("k").ttl(LONG).wait().unwrap();
    let mut sleeper = started(&place);
    eventually("the child queues", || locks.waiters().wait().unwrap().len() == 1);
    let behind = queue(&locks, locks.exclusive("k"));

    stop_outside_a_transaction(&sleeper, &locks);
    drop(held);
    let second = behind.finish().unwrap();
    let fence = second.fence();
    sleeper.resume();
    drop(second);
    assert!(sleeper.hear().parse::<u64>().unwrap() > fence.get());
}

/// With a rollback journal, a process that is stopped while it looks for changes blocks writers.
/// That is a stated limit, and not what these tests are about.
#[cfg(unix)]
pub fn stop_outside_a_transaction(child: &Child, locks: &LockManager) {
    eventually("the child is stopped between transactions", || {
        child.stop();
        let is_clear = locks.holders().timeout(ms(500)).wait().is_ok();
        if !is_clear {
            child.resume();
        }
        is_clear
    });
}

#[cfg(unix)]
fn a_stopped_holder_cannot_write_when_it_wakes(place: Place) {
    use leasehold::Code;

    use crate::support::code;
    if let Some(role) = child_role() {
        let db = role.open();
        let lease = db.locks().exclusive("k").ttl(ms(300)).keep_alive(LONG).wait().unwrap();
        role.say("ready");
        role.hear();
        return role
            .say(code(db.collection("c").put("k", &"stale".to_owned()).under(&lease).wait()));
    }
    let (db, mut holder) = (place.open_with(Clock::system()), started(&place));
    stop_outside_a_transaction(&holder, &db.locks());
    let lease = db.locks().exclusive("k").wait().unwrap();
    let records = db.collection::<String>("c");
    records.put("k", &"fresh".into()).under(&lease).wait().unwrap();

    holder.resume();
    holder.say("write");
    assert_eq!(holder.hear(), Code::LeaseLost.to_string());
    assert_eq!(records.get("k").wait().unwrap().unwrap().value, "fresh");
}

fn a_child_that_outlives_a_holder_keeps_nothing_held(place: Place) {
    if let Some(role) = child_role() {
        let _lease = role.open().locks().exclusive("k").ttl(LONG).wait().unwrap();
        // It shares this process's input, so it lives until the parent closes that.
        let program = if cfg!(windows) { "cmd" } else { "cat" };
        let mut survivor = std::process::Command::new(program)
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        role.say("ready");
        survivor.wait().unwrap();
        return;
    }
    let (locks, mut holder) = (live(&place), started(&place));
    let _keeps_the_survivor_alive = holder.take_input();
    let waiter = queue(&locks, locks.exclusive("k"));
    // This kills it. On Windows the survivor has its output too, so that is not read to the end.
    drop(holder);
    drop(waiter.finish().unwrap());
}
