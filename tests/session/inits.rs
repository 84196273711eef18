//! A named session is initialised once.

use std::panic::{AssertUnwindSafe, catch_unwind};

use leasehold::session::CloseReason;
use leasehold::{Code, Error};

use crate::Rig;
use crate::support::{Task, code, never, parked, secs};

#[test]
fn a_hundred_callers_share_one_value_which_is_closed_once() {
    let rig = Rig::new(|b| b);
    let (gate, init) = parked();
    let first = Task::pending(rig.sessions.get_or_init("k", init));
    let wait = |_| Task::pending(rig.sessions.get_or_init("k", never));
    let others: Vec<_> = (0..98).map(wait).collect();
    // This one has missed, and has not yet looked for an initialiser to wait for.
    let late = rig.sessions.get_or_init("k", never).into_future();

    gate.open(Ok(7));
    assert_eq!(*first.finish().unwrap(), 7);
    assert_eq!(*futures::executor::block_on(late).unwrap(), 7);
    assert!(others.into_iter().all(|other| *other.finish().unwrap() == 7));
    rig.sessions.shutdown().wait().unwrap();
    assert_eq!(rig.closed.try_iter().map(|closed| closed.value).collect::<Vec<_>>(), [7]);
    let stats = rig.sessions.stats();
    assert_eq!((stats.misses, stats.waited, stats.double_inits_prevented), (100, 98, 99));
    assert_eq!((stats.created, stats.closed), (1, 1));
}

#[test]
fn a_waiter_takes_the_name_and_the_room_of_an_initialiser_that_is_dropped_fails_or_panics() {
    for fate in ["dropped", "fails", "panics"] {
        let rig = Rig::new(|b| b.capacity(1));
        let (gate, init) = parked();
        let first = Task::pending(rig.sessions.get_or_init("k", init));
        let second = Task::pending(rig.sessions.get_or_init("k", async || Ok(2)));
        match fate {
            "dropped" => drop(first),
            "panics" => {
                drop(gate);
                assert!(catch_unwind(AssertUnwindSafe(|| first.finish())).is_err());
            }
            _ => {
                gate.open(Err(Error::other("no browser")));
                assert_eq!(code(first.finish()), Code::Other);
            }
        }
        assert_eq!((*second.finish().unwrap(), rig.sessions.stats().starting), (2, 0), "{fate}");
    }
}

#[test]
fn waiters_for_an_initialiser_that_is_never_polled_time_out_and_other_names_go_on() {
    let rig = Rig::new(|b| b);
    let (_gate, init) = parked();
    let _stuck = Task::pending(rig.sessions.get_or_init("k", init));
    let waiter = Task::pending(rig.sessions.get_or_init("k", never));
    assert_eq!(*rig.named("other", 1), 1);
    rig.clock.advance(secs(30));
    assert_eq!(code(waiter.finish()), Code::TimedOut);
}

#[test]
fn an_initialiser_that_asks_for_its_own_name_gets_an_error() {
    let rig = Rig::new(|b| b);
    let sessions = &rig.sessions;
    let init = async || Ok(*sessions.get_or_init("k", never).await?);
    let outer = Task::pending(sessions.get_or_init("k", init));
    rig.clock.advance(secs(30));
    assert_eq!(code(outer.finish()), Code::TimedOut);
    assert_eq!(*rig.named("k", 1), 1);
}

#[test]
fn an_initialiser_counts_towards_the_capacity_and_none_runs_without_room() {
    let rig = Rig::new(|b| b.capacity(1));
    let (_gate, init) = parked();
    let _starting = Task::pending(rig.sessions.get_or_init("a", init));
    assert_eq!(code(rig.sessions.get_or_init("b", never).wait()), Code::LimitExceeded);
    assert_eq!(code(rig.sessions.open("ada", 1)), Code::LimitExceeded);
}

#[test]
fn removing_a_name_that_is_being_initialised_closes_what_is_made() {
    let rig = Rig::new(|b| b);
    let (gate, init) = parked();
    let starting = Task::pending(rig.sessions.get_or_init("k", init));
    let removing = Task::pending(rig.sessions.remove("k"));
    gate.open(Ok(1));
    starting.finish().unwrap();
    removing.finish().unwrap();
    assert_eq!(rig.closed(1), [(1, CloseReason::Closed)]);
    assert_eq!(code(rig.sessions.remove("k").wait()), Code::NotFound);
}

#[test]
fn a_value_that_is_made_during_shutdown_is_closed_before_shutdown_completes() {
    let rig = Rig::new(|b| b);
    let (gate, init) = parked();
    let starting = Task::pending(rig.sessions.get_or_init("k", init));
    let shutdown = Task::pending(rig.sessions.shutdown());
    assert_eq!(code(rig.sessions.get_or_init("k", never).wait()), Code::Closed);
    gate.open(Ok(1));
    assert_eq!(code(starting.finish()), Code::Closed);
    shutdown.finish().unwrap();
    assert_eq!(rig.closed.try_recv().unwrap().reason, CloseReason::Shutdown);
}
