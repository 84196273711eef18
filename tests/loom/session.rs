//! Races in the session registry. Each hook and each sweep is a thread of the model.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use leasehold::session::SessionRegistryBuilder;
use leasehold::{Clock, Code, Result, Session, SessionRegistry};

use crate::{model, race};

type Sessions = SessionRegistry<u32>;

/// The values that the hook has been given. It is not loom's, so it orders nothing.
type Log = Arc<Mutex<Vec<u32>>>;

fn registries(
    configure: impl FnOnce(SessionRegistryBuilder<u32>) -> SessionRegistryBuilder<u32>,
) -> (Sessions, Sessions, Log) {
    let log = Log::default();
    let closed = Arc::clone(&log);
    let builder = Sessions::builder().on_close(move |c| closed.lock().unwrap().push(c.value));
    let sessions = configure(builder.clock(Clock::manual())).build();
    (sessions.clone(), sessions, log)
}

fn init(sessions: &Sessions, name: &str, value: u32) -> Result<Session<u32>> {
    sessions.get_or_init_blocking(name, || Ok(value)).wait()
}

#[test]
fn init_against_init_makes_one_value() {
    model(|| {
        let (sessions, other, _) = registries(|b| b);
        let there = move || *init(&other, "k", 2).unwrap();
        let (a, b) = race(|| *init(&sessions, "k", 1).unwrap(), there);
        assert_eq!((a, sessions.stats().created), (b, 1));
    });
}

#[test]
fn init_against_cancel_takes_over_the_name_and_the_room() {
    model(|| {
        let (sessions, other, _) = registries(|b| b.capacity(1));
        let mut first = Box::pin(sessions.get_or_init("k", pending).into_future());
        assert!(first.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!(race(|| drop(first), move || *init(&other, "k", 2).unwrap()).1, 2);
    });
}

#[test]
fn init_against_remove_starts_only_after_the_hook() {
    model(|| {
        let (sessions, other, log) = registries(|b| b);
        init(&sessions, "k", 1).unwrap();
        let hooks_so_far = || Ok(10 + log.lock().unwrap().len() as u32);
        let here = || *sessions.get_or_init_blocking("k", hooks_so_far).wait().unwrap();
        let (value, _) = race(here, move || other.remove("k").wait().unwrap());
        assert!(value == 1 || value == 11, "two values lived under one name");
    });
}

#[test]
fn init_against_shutdown_closes_whatever_was_made() {
    model(|| {
        let (sessions, other, log) = registries(|b| b);
        let shut_down = || {
            sessions.shutdown().wait().unwrap();
            log.lock().unwrap().len() as u64
        };
        let (closed, _) = race(shut_down, move || init(&other, "k", 1).is_ok());
        assert_eq!(closed, sessions.stats().created);
    });
}

#[test]
fn get_against_evict_keeps_the_session_that_it_got() {
    model(|| {
        let (sessions, other, _) = registries(|b| b.capacity(1));
        init(&sessions, "k", 1).unwrap();
        let (held, opened) = race(|| sessions.get("k"), move || other.open("ada", 2).is_ok());
        assert_ne!(held.is_some(), opened);
    });
}

#[test]
fn init_against_open_shares_out_the_last_room() {
    model(|| {
        let (sessions, other, _) = registries(|b| b.capacity(1));
        let (a, b) = race(|| init(&sessions, "k", 1), move || other.open("ada", 2));
        assert_ne!(a.is_ok(), b.is_ok());
    });
}

#[test]
fn close_against_close_succeeds_once_and_both_follow_the_hook() {
    model(|| {
        let (sessions, other, log) = registries(|b| b);
        init(&sessions, "k", 1).unwrap();
        let remove = move |sessions: &Sessions| {
            let result = sessions.remove("k").wait().map_err(|error| error.code());
            assert_eq!(*log.lock().unwrap(), [1]);
            result
        };
        let there = remove.clone();
        let (a, b) = race(|| remove(&sessions), move || there(&other));
        assert_eq!((a.or(b), a.and(b)), (Ok(()), Err(Code::NotFound)));
    });
}

#[test]
fn release_against_close_runs_the_hook_after_the_user() {
    model(|| {
        let (sessions, _, log) = registries(|b| b);
        let (session, seen) = (init(&sessions, "k", 1).unwrap(), Arc::clone(&log));
        let user = move || {
            assert!(seen.lock().unwrap().is_empty());
            drop(session);
        };
        race(|| sessions.remove("k").wait().unwrap(), user);
        assert_eq!(*log.lock().unwrap(), [1]);
    });
}

#[test]
fn release_against_expiry_gets_its_full_idle_time() {
    model(|| {
        let (clock, idle) = (Clock::manual(), Duration::from_secs(10));
        let (sessions, _, _) = registries(|b| b.idle(idle).clock(clock.clone()));
        let session = init(&sessions, "k", 1).unwrap();
        clock.advance(idle);
        drop(session);
        assert!(sessions.get("k").is_some());
    });
}
