//! Expiry, eviction, closing and shutdown.

use std::sync::{Arc, Barrier, OnceLock};
use std::time::Duration;

use leasehold::session::CloseReason::{Closed, Evicted, Idle, MaxAge, Shutdown};
use leasehold::{Clock, Code, SessionRegistry};

use crate::Rig;
use crate::support::{Task, code, eventually, ms, parked, secs};

#[test]
fn a_session_in_use_outstays_its_idle_time_which_starts_at_release() {
    let rig = Rig::new(|b| b.idle(secs(10)));
    let session = rig.named("k", 1);
    rig.clock.advance(secs(100));
    assert_eq!(rig.sessions.get("k").as_deref(), Some(&1));
    let last_user = session.clone();
    drop(session);
    rig.clock.advance(secs(105));
    drop(last_user);

    rig.clock.advance(secs(10) - ms(1));
    assert_eq!(rig.sessions.stats().live, 1);
    rig.clock.advance(ms(1));
    assert_eq!(rig.closed(1), [(1, Idle)]);
}

#[test]
fn at_its_maximum_age_a_busy_session_takes_no_new_user_and_closes_after_the_last() {
    let rig = Rig::new(|b| b.max_age(secs(10)));
    let handle = rig.open("ada", 1);
    let session = rig.sessions.resume("ada", &handle).unwrap();
    rig.clock.advance(secs(10));
    assert_eq!(code(rig.sessions.resume("ada", &handle)), Code::Expired);
    assert_eq!((*session, rig.sessions.stats().closing), (1, 1));
    drop(session);
    assert_eq!(rig.closed(1), [(1, MaxAge)]);
}

#[test]
fn sessions_abandoned_in_every_state_are_closed_with_no_further_call() {
    let rig = Rig::new(|b| b.idle(secs(10)));
    let _never_used = (rig.named("named", 1).to_string(), rig.open("ada", 2));
    let long_in_use = rig.named("busy", 3);
    let half_closed = rig.named("half closed", 4);
    drop(Task::pending(rig.sessions.remove("half closed")));
    let (_gate, init) = parked();
    drop(Task::pending(rig.sessions.get_or_init("half made", init)));

    rig.clock.advance(secs(10));
    assert_eq!(rig.closed(2), [(1, Idle), (2, Idle)]);
    drop((long_in_use, half_closed));
    rig.clock.advance(secs(10));
    assert_eq!(rig.closed(2), [(3, Idle), (4, Closed)]);
    eventually("the hooks have returned", || rig.sessions.stats().closed == 4);
    let stats = rig.sessions.stats();
    assert_eq!((stats.live, stats.starting, stats.closing), (0, 0, 0));
}

#[test]
fn the_system_clock_expires_sessions_too_even_with_no_idle_time() {
    for idle in [ms(0), ms(5)] {
        let rig = Rig::new(|b| b.idle(idle).clock(Clock::system()));
        let session = rig.named("k", 1);
        assert_eq!(*rig.named("k", 2), 1);
        drop(session);
        assert_eq!(rig.closed(1), [(1, Idle)]);
    }
}

#[test]
fn the_longest_durations_mean_never() {
    let rig = Rig::new(|b| b.idle(Duration::MAX).max_age(Duration::MAX));
    rig.open("ada", 1);
    rig.clock.advance(Duration::MAX);
    assert_eq!(rig.sessions.list("ada")[0].expires_in_ms, None);
}

#[test]
fn a_full_registry_evicts_the_longest_idle_even_with_a_frozen_clock_and_never_one_in_use() {
    let rig = Rig::new(|b| b.capacity(3));
    let _in_use = rig.named("a", 1);
    drop((rig.named("b", 2), rig.named("c", 3)));
    rig.sessions.get("b");
    let _d = rig.named("d", 4);
    assert_eq!(rig.closed(1), [(3, Evicted)]);
    let _e = rig.named("e", 5);
    assert_eq!(rig.closed(1), [(2, Evicted)]);
    assert_eq!(code(rig.sessions.open("ada", 6)), Code::LimitExceeded);
}

#[test]
fn a_name_stays_taken_and_its_removal_waits_until_the_hook_returns() {
    let steps = Arc::new(Barrier::new(2));
    let in_hook = Arc::clone(&steps);
    let rig = Rig::new(|b| {
        b.on_close(move |closed| {
            if closed.value == 1 {
                in_hook.wait();
                in_hook.wait();
            }
        })
    });
    rig.named("k", 1);
    let mut removing = Task::pending(rig.sessions.remove("k"));
    steps.wait();
    let next = Task::pending(rig.sessions.get_or_init("k", async || Ok(2)));
    assert!(removing.poll().is_pending());
    rig.named("other", 3);
    rig.sessions.remove("other").wait().unwrap();

    steps.wait();
    removing.finish().unwrap();
    assert_eq!(*next.finish().unwrap(), 2);
}

#[test]
fn a_close_that_times_out_behind_a_user_still_happens() {
    let rig = Rig::new(|b| b);
    let handle = rig.open("ada", 1);
    let session = rig.sessions.resume("ada", &handle).unwrap();
    assert_eq!(code(rig.sessions.close("ada", &handle).timeout(secs(0)).wait()), Code::TimedOut);
    assert_eq!(code(rig.sessions.resume("ada", &handle)), Code::NotFound);
    let again = Task::pending(rig.sessions.close("ada", &handle));
    drop(session);
    assert_eq!(code(again.finish()), Code::NotFound);
    assert_eq!(rig.closed.try_recv().unwrap().reason, Closed);
}

#[test]
fn a_repeated_removal_spares_the_session_that_takes_the_name_next() {
    let rig = Rig::new(|b| b);
    let session = rig.named("k", 1);
    let [first, repeated] = [(); 2].map(|()| Task::pending(rig.sessions.remove("k")));
    drop(session);
    first.finish().unwrap();
    rig.named("k", 2);
    assert_eq!(code(repeated.finish()), Code::NotFound);
    assert_eq!(rig.sessions.get("k").as_deref(), Some(&2));
}

#[test]
fn a_hook_that_panics_frees_the_name() {
    let rig = Rig::new(|b| b.on_close(|_| panic!("broken hook")));
    rig.named("k", 1);
    rig.sessions.remove("k").wait().unwrap();
    assert_eq!(*rig.named("k", 2), 2);
}

#[test]
fn a_hook_may_call_the_registry_and_wait() {
    static SESSIONS: OnceLock<SessionRegistry<u32>> = OnceLock::new();
    let rig = Rig::new(|b| {
        b.on_close(|closed| {
            if closed.id.as_str() == "parent" {
                SESSIONS.get().unwrap().remove("child").wait().unwrap();
            }
        })
    });
    SESSIONS.set(rig.sessions.clone()).unwrap();
    drop((rig.named("parent", 1), rig.named("child", 2)));
    rig.sessions.remove("parent").wait().unwrap();
    assert_eq!(rig.sessions.stats().closed, 2);
}

#[test]
fn shutdown_refuses_every_call_and_waits_for_the_last_user() {
    let rig = Rig::new(|b| b);
    let (session, handle) = (rig.named("k", 1), rig.open("ada", 2));
    let mut shutdown = Task::pending(rig.sessions.shutdown());
    assert_eq!(rig.closed(1), [(2, Shutdown)]);
    assert_eq!(code(rig.sessions.open("ada", 3)), Code::Closed);
    assert_eq!(code(rig.sessions.resume("ada", &handle)), Code::Closed);
    assert!(shutdown.poll().is_pending());
    drop(session);
    shutdown.finish().unwrap();
    assert_eq!(rig.closed.try_recv().unwrap().value, 1);
}

#[test]
fn dropping_the_registry_closes_its_sessions_and_frees_its_hook() {
    let rig = Rig::new(|b| b.idle(secs(10)));
    let (session, _) = (rig.named("k", 1), rig.open("ada", 2));
    drop(rig.sessions);
    assert_eq!((rig.closed.recv().unwrap().value, *session), (2, 1));
    drop(session);
    // The channel ends only when the hook, and so the whole registry, has been dropped.
    assert_eq!(rig.closed.iter().map(|closed| closed.reason).collect::<Vec<_>>(), [Shutdown]);
}
