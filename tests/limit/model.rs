//! The limiter and the pool against plain lists that restate their documented rules.

use std::collections::BTreeSet;
use std::task::Poll;
use std::time::Duration;

use leasehold::limit::{Permit, Pooled};
use leasehold::request::RequestFuture;
use leasehold::{Code, Limiter};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::pool::{counted, lend};
use crate::support::{Task, code, secs, seeded};
use crate::{assert_idle, manual};

#[derive(Clone, Debug)]
enum Op {
    Acquire(u8),
    Release(Index),
    Poll(Index),
    Abandon(Index),
    Second,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Queued,
    /// With the seconds left to take it.
    Offered(u64),
    PassedOver,
    Displaced,
}

struct Call {
    owner: u8,
    stage: Stage,
    patience: u64,
    task: Task<RequestFuture<'static, Permit>>,
}

struct Model {
    total: usize,
    per_owner: usize,
    queue: usize,
    held: Vec<(u8, Permit)>,
    calls: Vec<Call>,
    rota: Vec<u8>,
}

impl Model {
    fn users(&self) -> impl Iterator<Item = u8> {
        let offered = self.calls.iter().filter(|call| matches!(call.stage, Stage::Offered(_)));
        self.held.iter().map(|&(owner, _)| owner).chain(offered.map(|call| call.owner))
    }

    fn waiting(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| matches!(call.stage, Stage::Queued | Stage::PassedOver))
    }

    fn line(&self, owner: u8) -> usize {
        self.waiting().filter(|call| call.owner == owner).count()
    }

    fn below_cap(&self, owner: u8) -> bool {
        self.users().filter(|&user| user == owner).count() < self.per_owner
    }

    fn first_queued(&self, owner: u8) -> Option<usize> {
        self.calls.iter().position(|call| (call.owner, call.stage) == (owner, Stage::Queued))
    }

    fn review(&mut self, owner: u8) {
        if !self.below_cap(owner) || self.first_queued(owner).is_none() {
            self.rota.retain(|&other| other != owner);
        } else if !self.rota.contains(&owner) {
            self.rota.push(owner);
        }
    }

    fn offer(&mut self) {
        while self.users().count() < self.total && !self.rota.is_empty() {
            let owner = self.rota.remove(0);
            let first = self.first_queued(owner).unwrap();
            self.calls[first].stage = Stage::Offered(self.calls[first].patience);
            self.review(owner);
        }
    }

    fn acquire(&mut self, limiter: &Limiter, owner: u8) {
        let request = limiter.acquire(owner.to_string());
        if self.users().count() < self.total && self.below_cap(owner) {
            return self.held.push((owner, request.timeout(Duration::ZERO).wait().unwrap()));
        }
        let full = self.waiting().count() >= self.queue;
        let longest = self.waiting().map(|call| self.line(call.owner)).max().unwrap_or(0);
        let mut task = Task::new(request.timeout(Duration::MAX));
        if full && longest < self.line(owner) + 2 {
            return assert_eq!(task.poll().map(code), Poll::Ready(Code::LimitExceeded));
        }
        assert!(task.poll().is_pending());
        if full {
            self.displace(limiter, longest);
        }
        self.calls.push(Call { owner, stage: Stage::Queued, patience: 1, task });
        self.review(owner);
    }

    /// Which of several longest lines loses is unspecified, so this finds out.
    fn displace(&mut self, limiter: &Limiter, longest: usize) {
        let waits = |call: &Call| matches!(call.stage, Stage::Queued | Stage::PassedOver);
        let lasts: Vec<usize> = (0..OWNERS)
            .filter(|&owner| self.line(owner) == longest)
            .filter_map(|owner| self.calls.iter().rposition(|c| c.owner == owner && waits(c)))
            .collect();
        let (awake, asleep): (Vec<_>, Vec<_>) =
            lasts.into_iter().partition(|&last| self.calls[last].stage == Stage::Queued);
        let woken = awake.into_iter().find(|&last| self.calls[last].task.is_woken());
        if let Some(loser) = woken {
            self.calls[loser].stage = Stage::Displaced;
            return self.review(self.calls[loser].owner);
        }
        // A call that was passed over is not woken again. Dropping it shows if it was still queued.
        let asleep: BTreeSet<usize> = asleep.into_iter().collect();
        let found = asleep.into_iter().rev().any(|last| {
            let before = limiter.stats().waiting;
            self.calls.remove(last);
            limiter.stats().waiting == before
        });
        assert!(found, "no longest line lost its last call");
    }

    fn poll(&mut self, index: usize) {
        let owner = self.calls[index].owner;
        if self.calls[index].stage == Stage::PassedOver {
            self.calls[index].stage = Stage::Queued;
            self.review(owner);
            self.offer();
        }
        match (self.calls[index].stage, self.calls[index].task.poll()) {
            (Stage::Queued, Poll::Pending) => return,
            (Stage::Offered(_), Poll::Ready(Ok(permit))) => self.held.push((owner, permit)),
            (Stage::Displaced, Poll::Ready(result)) => {
                assert_eq!(code(result), Code::LimitExceeded)
            }
            mismatch => panic!("{mismatch:?}"),
        }
        self.calls.remove(index);
    }

    fn second(&mut self) {
        for index in 0..self.calls.len() {
            let call = &mut self.calls[index];
            match call.stage {
                Stage::Offered(1) => {
                    (call.stage, call.patience) = (Stage::PassedOver, call.patience * 2)
                }
                Stage::Offered(left) => call.stage = Stage::Offered(left - 1),
                _ => continue,
            }
            let owner = call.owner;
            self.review(owner);
        }
    }
}

const OWNERS: u8 = 4;

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        6 => (0..OWNERS).prop_map(Op::Acquire),
        3 => any::<Index>().prop_map(Op::Release),
        4 => any::<Index>().prop_map(Op::Poll),
        1 => any::<Index>().prop_map(Op::Abandon),
        1 => Just(Op::Second),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_limiter_follows_its_rules(
        (total, per_owner, queue) in (1..4_usize, 1..4_usize, 0..8_usize),
        ops in prop::collection::vec(op(), 0..120),
    ) {
        let (limiter, clock) = manual(Limiter::builder().total(total).per_owner(per_owner).queue(queue));
        let mut model = Model { total, per_owner, queue, held: vec![], calls: vec![], rota: vec![] };
        for op in ops {
            let (held, calls) = (model.held.len(), model.calls.len());
            match op {
                Op::Acquire(owner) => model.acquire(&limiter, owner),
                Op::Release(which) if held > 0 => {
                    let owner = model.held.remove(which.index(held)).0;
                    model.review(owner);
                }
                Op::Poll(which) if calls > 0 => model.poll(which.index(calls)),
                Op::Abandon(which) if calls > 0 => {
                    let owner = model.calls.remove(which.index(calls)).owner;
                    model.review(owner);
                }
                Op::Second => {
                    clock.advance(secs(1));
                    model.second();
                }
                _ => {}
            }
            model.offer();

            for call in &model.calls {
                prop_assert_eq!(call.task.is_woken(), call.stage != Stage::Queued);
            }
            let owners: BTreeSet<_> = model.users().chain(model.waiting().map(|call| call.owner)).collect();
            let stats = limiter.stats();
            prop_assert_eq!(
                (stats.in_use as usize, stats.waiting as usize, stats.owners as usize),
                (model.users().count(), model.waiting().count(), owners.len())
            );
        }
        drop(model);
        assert_idle(limiter.stats());
    }

    #[test]
    fn a_pool_lends_like_a_stack_that_skips_broken_values(
        size in 1..5_usize,
        ops in prop::collection::vec((0..4, any::<Index>()), 0..60),
    ) {
        let sound = |id: usize| !id.is_multiple_of(3);
        let (pool, census, _) = counted(|pool| pool.capacity(size).check(move |value| sound(value.id)));
        let (mut lent, mut shelf, mut made) = (Vec::new(), Vec::new(), 0);
        for (op, which) in ops {
            match op {
                0 | 1 if lent.len() == size => {
                    prop_assert_eq!(code(pool.get("ada").timeout(Duration::ZERO).wait()), Code::TimedOut);
                }
                0 | 1 => {
                    let reused = std::iter::from_fn(|| shelf.pop()).find(|&id| sound(id));
                    lent.extend(lend(&pool, 1));
                    prop_assert_eq!(lent[lent.len() - 1].id, reused.unwrap_or(made));
                    made += usize::from(reused.is_none());
                }
                _ if lent.is_empty() => {}
                2 => shelf.push(lent.remove(which.index(lent.len())).id),
                _ => Pooled::discard(lent.remove(which.index(lent.len()))),
            }
            let stats = pool.stats();
            prop_assert_eq!((stats.idle as usize, stats.checkouts.in_use as usize), (shelf.len(), lent.len()));
            prop_assert_eq!(census.alive(), shelf.len() + lent.len());
            prop_assert_eq!((stats.created - stats.discarded) as usize, census.alive());
        }
        prop_assert!(census.peak() <= size);
    }
}
