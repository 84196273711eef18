//! The lease table against a model that states each rule in the plainest way, with no index.

use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use leasehold::{Claim, Code, Fence, Lease, LockManager, Reservation};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

use crate::flush;
use crate::support::{Place, Task, ms, seeded};

const KEYS: [&str; 7] = ["a", "a/x", "a/x/1", "a/y", "a.b", "b", "c"];

#[derive(Clone, Debug)]
struct Ask {
    claims: Vec<(&'static str, bool)>,
    reserves: bool,
    ttl: u64,
}

#[derive(Clone, Debug)]
enum Op {
    Ask { ask: Ask, queues: bool, manager: usize },
    Poll(Index),
    Cancel(Index),
    Release(Index),
    Drop(Index),
    Renew(Index),
    Revoke(Index),
    Advance(u64),
}

fn op() -> impl Strategy<Value = Op> {
    let claims = prop::collection::vec((select(&KEYS[..]), any::<bool>()), 1..3);
    let ask = (claims, prop::bool::weighted(0.3), 1..8u64)
        .prop_map(|(claims, reserves, ttl)| Ask { claims, reserves, ttl: ttl * 500 });
    prop_oneof![
        6 => (ask, prop::bool::weighted(0.8), 0..2usize).prop_map(|(ask, queues, manager)| Op::Ask { ask, queues, manager }),
        5 => any::<Index>().prop_map(Op::Poll),
        1 => any::<Index>().prop_map(Op::Cancel),
        2 => any::<Index>().prop_map(Op::Release),
        1 => any::<Index>().prop_map(Op::Drop),
        1 => any::<Index>().prop_map(Op::Renew),
        1 => any::<Index>().prop_map(Op::Revoke),
        2 => (1..4u64).prop_map(|steps| Op::Advance(steps * 500)),
    ]
}

/// Mostly writers of two keys who take their turns, and so stay out of the table for long.
fn op_on_hot_keys() -> impl Strategy<Value = Op> {
    let ask = (select(&["a", "b"][..]), 1..8u64).prop_map(|(key, ttl)| Ask {
        claims: vec![(key, true)],
        reserves: false,
        ttl: ttl * 500,
    });
    prop_oneof![
        4 => ask.prop_map(|ask| Op::Ask { ask, queues: true, manager: 0 }),
        8 => any::<Index>().prop_map(Op::Poll),
        4 => any::<Index>().prop_map(Op::Drop),
        1 => Just(Op::Advance(500)),
        1 => op(),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Asleep,
    Called { until: u64 },
    PassedOver,
    Held { until: u64 },
}

/// Every request that is queued or held, in the order of queueing or of grant.
#[derive(Default)]
struct Model {
    entries: Vec<(usize, Ask, State)>,
    now: u64,
}

fn conflict(a: &Ask, b: &Ask) -> bool {
    let below =
        |inner: &str, outer: &str| inner == outer || inner.starts_with(&format!("{outer}/"));
    a.claims.iter().any(|&(a, a_writes)| {
        b.claims.iter().any(|&(b, b_writes)| (a_writes || b_writes) && (below(a, b) || below(b, a)))
    })
}

impl Model {
    fn holders(&self) -> impl Iterator<Item = (usize, &Ask)> {
        let held = self.entries.iter().filter(|(.., state)| matches!(state, State::Held { .. }));
        held.map(|(name, ask, _)| (*name, ask))
    }

    fn is_free(&self, ask: &Ask, place: usize) -> bool {
        let holds_back = |(_, earlier, state): &(usize, Ask, State)| {
            matches!(state, State::Asleep | State::Called { .. })
                && conflict(earlier, ask)
                && !self.holders().any(|(_, held)| held.reserves && conflict(held, earlier))
        };
        !self.holders().any(|(_, held)| conflict(held, ask))
            && !self.entries[..place].iter().any(holds_back)
    }

    fn place(&self, name: usize) -> Option<usize> {
        self.entries.iter().position(|entry| entry.0 == name)
    }

    fn grant(&mut self, name: usize, ask: Ask) {
        let until = self.now + ask.ttl;
        self.entries.push((name, ask, State::Held { until }));
    }

    fn remove(&mut self, name: usize) -> bool {
        self.place(name).map(|place| self.entries.remove(place)).is_some()
    }

    /// Calls whoever is free, and applies what is due in the order in which it fell due.
    fn settle(&mut self) {
        loop {
            for place in 0..self.entries.len() {
                if self.entries[place].2 == State::Asleep
                    && self.is_free(&self.entries[place].1, place)
                {
                    self.entries[place].2 = State::Called { until: self.now + 1000 };
                }
            }
            let due = self.entries.iter().enumerate().filter_map(|(place, entry)| match entry.2 {
                State::Called { until } | State::Held { until } if until <= self.now => {
                    Some((until, place))
                }
                _ => None,
            });
            let Some((_, place)) = due.min() else { return };
            match self.entries[place].2 {
                State::Held { .. } => drop(self.entries.remove(place)),
                _ => self.entries[place].2 = State::PassedOver,
            }
        }
    }
}

enum Grant {
    Lease(Lease),
    Reservation(Reservation),
}

impl Grant {
    fn fence(&self) -> Fence {
        match self {
            Self::Lease(lease) => lease.fence(),
            Self::Reservation(reservation) => reservation.fence(),
        }
    }
}

type Asking = Task<BoxFuture<'static, leasehold::Result<Grant>>>;

struct Run {
    place: Place,
    managers: [LockManager; 2],
    model: Model,
    waiting: Vec<(usize, usize, Asking)>,
    /// Kept after they end, to be used in vain.
    granted: Vec<(usize, Grant)>,
    history: Vec<(Ask, Fence)>,
}

impl Run {
    fn apply(&mut self, name: usize, op: Op) {
        let locks = self.managers[name % 2].clone();
        match op {
            Op::Ask { ask, queues, manager } => self.ask(name, ask, queues, manager),
            Op::Advance(millis) => {
                self.place.clock.advance(ms(millis));
                self.model.now += millis;
            }
            Op::Poll(pick) if !self.waiting.is_empty() => self.poll(pick.index(self.waiting.len())),
            Op::Cancel(pick) if !self.waiting.is_empty() => {
                let (name, manager, _) = self.waiting.remove(pick.index(self.waiting.len()));
                flush(&self.managers[manager]);
                self.model.remove(name);
            }
            Op::Release(pick) if !self.granted.is_empty() => {
                let (name, grant) = self.granted.remove(pick.index(self.granted.len()));
                let released = match grant {
                    Grant::Lease(lease) => lease.release().wait(),
                    Grant::Reservation(held) => locks.release(held.id()).wait(),
                };
                assert_eq!(released.is_ok(), self.model.remove(name));
            }
            Op::Drop(pick) if !self.granted.is_empty() => {
                if let (name, Grant::Lease(lease)) =
                    self.granted.remove(pick.index(self.granted.len()))
                {
                    drop(lease);
                    self.managers.iter().for_each(flush);
                    self.model.remove(name);
                }
            }
            Op::Revoke(pick) if !self.granted.is_empty() => {
                let (name, grant) = pick.get(&self.granted);
                assert_eq!(
                    locks.revoke(grant.fence(), "").wait().is_ok(),
                    self.model.remove(*name)
                );
            }
            Op::Renew(pick) if !self.granted.is_empty() => {
                let (name, grant) = pick.get(&self.granted);
                let renewed = match grant {
                    Grant::Lease(lease) => lease.renew().wait(),
                    Grant::Reservation(held) => locks.renew(held.id()).wait(),
                };
                let expected = self.model.place(*name).map(|place| {
                    let (_, ask, state) = &mut self.model.entries[place];
                    *state = State::Held { until: self.model.now + ask.ttl };
                    ms(ask.ttl)
                });
                assert_eq!(renewed.ok(), expected);
            }
            _ => {}
        }
        self.model.settle();
        self.compare(&locks, name);
    }

    fn ask(&mut self, name: usize, ask: Ask, queues: bool, manager: usize) {
        let locks = &self.managers[manager];
        let claims = ask
            .claims
            .iter()
            .map(|&(key, writes)| if writes { Claim::exclusive(key) } else { Claim::shared(key) });
        let (owner, ttl, timeout) =
            (name.to_string(), ms(ask.ttl), if queues { Duration::MAX } else { Duration::ZERO });
        let mut task = Task::new(if ask.reserves {
            locks
                .reserve(claims)
                .owner(owner)
                .ttl(ttl)
                .timeout(timeout)
                .into_future()
                .map_ok(Grant::Reservation)
                .boxed()
        } else {
            locks
                .acquire(claims)
                .owner(owner)
                .ttl(ttl)
                .timeout(timeout)
                .into_future()
                .map_ok(Grant::Lease)
                .boxed()
        });
        let is_free = self.model.is_free(&ask, self.model.entries.len());
        match step(locks, &mut task) {
            Poll::Ready(Ok(grant)) if is_free => self.record(name, ask, grant),
            Poll::Ready(Err(error)) if !is_free && !queues => assert_eq!(error.code(), Code::Busy),
            Poll::Pending if !is_free && queues => {
                self.model.entries.push((name, ask, State::Asleep));
                self.waiting.push((name, manager, task));
            }
            other => panic!("free: {is_free}, but {:?}", other.map_ok(|grant| grant.fence())),
        }
    }

    fn poll(&mut self, pick: usize) {
        let (name, manager, task) = &mut self.waiting[pick];
        let (name, place) = (*name, self.model.place(*name).unwrap());
        let (_, ask, state) = self.model.entries[place].clone();
        if state != State::Asleep {
            task.wait_until_woken();
        }
        let polled = step(&self.managers[*manager], task);
        assert_eq!(polled.is_ready(), self.model.is_free(&ask, place));
        match polled {
            Poll::Pending => self.model.entries[place].2 = State::Asleep,
            Poll::Ready(grant) => {
                self.waiting.remove(pick);
                self.model.remove(name);
                self.record(name, ask, grant.unwrap());
            }
        }
    }

    fn record(&mut self, name: usize, ask: Ask, grant: Grant) {
        for (earlier, fence) in &self.history {
            assert!(if conflict(earlier, &ask) {
                grant.fence() > *fence
            } else {
                grant.fence() != *fence
            });
        }
        self.history.push((ask.clone(), grant.fence()));
        self.granted.push((name, grant));
        self.model.grant(name, ask);
    }

    /// Listing the holders moves every uncontended lease into the table, so it is done only at times.
    fn compare(&self, locks: &LockManager, step: usize) {
        let name = |owner: Option<String>| owner.unwrap().parse::<usize>().unwrap();
        let waiters = locks.waiters().wait().unwrap().into_iter().map(|waiter| name(waiter.owner));
        assert!(waiters.eq(self.waiting.iter().map(|waiting| waiting.0)));
        if step % 16 == 15 {
            let mut holders: Vec<_> = locks
                .holders()
                .wait()
                .unwrap()
                .into_iter()
                .map(|holder| name(holder.owner))
                .collect();
            let mut expected: Vec<_> = self.model.holders().map(|(name, _)| name).collect();
            holders.sort_unstable();
            expected.sort_unstable();
            assert_eq!(holders, expected);
        }
    }
}

/// Polls a task through one transaction.
fn step(locks: &LockManager, task: &mut Asking) -> Poll<leasehold::Result<Grant>> {
    let polled = task.poll();
    flush(locks);
    if polled.is_ready() { polled } else { task.poll() }
}

fn check(cases: u32, op: impl Strategy<Value = Op>, new_place: fn() -> Place) {
    let result = TestRunner::new(seeded(cases)).run(&prop::collection::vec(op, 1..64), |ops| {
        let place = new_place();
        let managers = [place.open().locks(), place.open().locks()];
        let (waiting, granted, history) = Default::default();
        let mut run = Run { place, managers, model: Model::default(), waiting, granted, history };
        ops.into_iter().enumerate().for_each(|(name, op)| run.apply(name, op));
        Ok(())
    });
    result.unwrap();
}

#[test]
fn the_table_in_memory_follows_the_model() {
    check(2000, op(), Place::memory);
}

#[test]
fn hot_keys_in_memory_follow_the_model() {
    check(2000, op_on_hot_keys(), Place::memory);
}

#[test]
#[cfg(feature = "sqlite")]
fn two_replicas_on_sqlite_follow_the_model() {
    check(48, op(), Place::sqlite);
}
