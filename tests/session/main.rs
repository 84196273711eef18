//! The session registry.

mod endings;
mod executors;
mod handles;
mod inits;
mod model;
#[path = "../support/mod.rs"]
mod support;

use std::sync::mpsc::{self, Receiver};

use leasehold::session::{CloseReason, Closed, SessionRegistryBuilder};
use leasehold::{Clock, Session, SessionId, SessionRegistry};

type Builder = SessionRegistryBuilder<u32>;

/// A registry on a clock that stands still, and what its hook has been given.
struct Rig {
    sessions: SessionRegistry<u32>,
    clock: Clock,
    closed: Receiver<Closed<u32>>,
}

impl Rig {
    fn new(configure: impl FnOnce(Builder) -> Builder) -> Self {
        let (clock, (log, closed)) = (Clock::manual(), mpsc::channel());
        let builder = SessionRegistry::builder().clock(clock.clone());
        let sessions = configure(builder.on_close(move |closed| drop(log.send(closed)))).build();
        Self { sessions, clock, closed }
    }

    fn named(&self, name: &str, value: u32) -> Session<u32> {
        self.sessions.get_or_init_blocking(name, || Ok(value)).wait().unwrap()
    }

    fn open(&self, owner: &str, value: u32) -> SessionId {
        Session::id(&self.sessions.open(owner, value).unwrap()).clone()
    }

    /// Waits for `count` hooks, without calling the registry, and sorts them by value.
    #[track_caller]
    fn closed(&self, count: usize) -> Vec<(u32, CloseReason)> {
        let next = |_| self.closed.recv_timeout(support::PATIENCE).expect("a hook should run");
        let mut closed: Vec<_> = (0..count).map(next).map(|c| (c.value, c.reason)).collect();
        closed.sort_by_key(|&(value, _)| value);
        closed
    }
}

#[test]
fn handles_and_guards_can_cross_threads() {
    fn shared<T: Send + Sync + Clone>() {}
    shared::<(SessionRegistry<String>, Session<String>, SessionId)>();
}

#[test]
fn a_hit_allocates_nothing() {
    let rig = Rig::new(|b| b.idle(support::secs(60)).capacity(9).clock(Clock::system()));
    let (_, handle) = (rig.named("k", 1), rig.open("ada", 2));
    let heap = allocation_counter::measure(|| {
        assert_eq!(*rig.sessions.get_or_init("k", support::never).wait().unwrap(), 1);
        assert_eq!(*rig.sessions.resume("ada", &handle).unwrap(), 2);
    });
    assert_eq!(heap.count_total, 0);
}
