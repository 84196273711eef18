//! The registry against a list, with idle time, age, capacity and quotas all in force.

use leasehold::session::{CloseReason, WhenFull};
use leasehold::{Code, Session, SessionId};
use proptest::prelude::*;

use crate::Rig;
use crate::support::{Task, secs, seeded};

const IDLE: u64 = 10;
const MAX_AGE: u64 = 35;
const QUOTA: usize = 2;
const OWNERS: [&str; 2] = ["ada", "bob"];

#[derive(Clone, Debug)]
enum Op {
    Open(usize),
    Init(u8),
    Use(usize),
    LetGo(usize),
    Close(usize),
    Advance(u64),
}

fn op() -> impl Strategy<Value = Op> {
    prop_oneof![
        3 => (0..2_usize).prop_map(Op::Open),
        3 => (0..4_u8).prop_map(Op::Init),
        3 => (0..6_usize).prop_map(Op::Use),
        7 => (0..6_usize).prop_map(Op::LetGo),
        1 => (0..6_usize).prop_map(Op::Close),
        4 => (0..9_u64).prop_map(Op::Advance),
    ]
}

/// A session whose value is its place in [`Model::all`].
struct Known {
    id: SessionId,
    owner: Option<&'static str>,
    made: u64,
    /// The time and the step of its last release.
    released: (u64, usize),
    users: usize,
    ended: Option<CloseReason>,
    hooked: bool,
}

struct Model {
    now: u64,
    capacity: usize,
    when_full: WhenFull,
    all: Vec<Known>,
}

impl Model {
    fn live(&mut self) -> impl Iterator<Item = &mut Known> {
        self.all.iter_mut().filter(|known| known.ended.is_none())
    }

    fn make_room(&mut self, owner: Option<&str>) -> Result<u32, Code> {
        if owner.is_some() && self.live().filter(|known| known.owner == owner).count() >= QUOTA {
            return Err(Code::LimitExceeded);
        }
        if self.live().count() >= self.capacity {
            let evicts = self.when_full == WhenFull::EvictIdle;
            let idle = self.live().filter(|known| evicts && known.users == 0);
            let idlest = idle.min_by_key(|known| known.released).ok_or(Code::LimitExceeded)?;
            idlest.ended = Some(CloseReason::Evicted);
        }
        Ok(self.all.len() as u32)
    }

    fn advance(&mut self, by: u64) {
        self.now += by;
        let now = self.now;
        for known in self.live() {
            let aged = known.made + MAX_AGE;
            let idle = if known.users == 0 { known.released.0 + IDLE } else { u64::MAX };
            if idle.min(aged) <= now {
                known.ended =
                    Some(if idle <= aged { CloseReason::Idle } else { CloseReason::MaxAge });
            }
        }
    }

    /// One of the latest sessions, live or not.
    fn recent(&self, back: usize) -> Option<usize> {
        self.all.len().checked_sub(back + 1)
    }
}

fn run(capacity: usize, when_full: WhenFull, ops: Vec<Op>) {
    let rig = Rig::new(|b| {
        b.idle(secs(IDLE))
            .max_age(secs(MAX_AGE))
            .capacity(capacity)
            .when_full(when_full)
            .per_owner(QUOTA)
    });
    let sessions = &rig.sessions;
    let mut model = Model { now: 0, capacity, when_full, all: Vec::new() };
    let mut held: Vec<Session<u32>> = Vec::new();

    for (step, op) in ops.into_iter().enumerate() {
        let fresh = model.all.len() as u32;
        let mut owner = None;
        let outcome = match op {
            Op::Open(n) => {
                owner = Some(OWNERS[n]);
                Some((
                    sessions.open(OWNERS[n], fresh).map_err(|e| e.code()),
                    model.make_room(owner),
                ))
            }
            Op::Init(name) => {
                let name = name.to_string();
                let last = model.all.iter().rposition(|known| known.id.as_str() == name);
                let request = sessions.get_or_init(&name, async || Ok(fresh));
                let (request, expected) = match last.map(|at| (at, &model.all[at])) {
                    Some((at, Known { ended: None, .. })) => (request, Ok(at as u32)),
                    Some((_, Known { hooked: false, .. })) => {
                        (request.timeout(secs(0)), Err(Code::TimedOut))
                    }
                    _ => (request, model.make_room(None)),
                };
                Some((request.wait().map_err(|e| e.code()), expected))
            }
            Op::Use(back) => model.recent(back).and_then(|at| {
                let Known { id, owner, ended, .. } = &model.all[at];
                let expected = match ended {
                    None => Ok(at as u32),
                    Some(CloseReason::Closed) => Err(Code::NotFound),
                    Some(_) => Err(Code::Expired),
                };
                match owner {
                    Some(owner) => {
                        Some((sessions.resume(owner, id).map_err(|e| e.code()), expected))
                    }
                    None if ended.is_some() => None,
                    None => Some((sessions.get(id.as_str()).ok_or(Code::NotFound), expected)),
                }
            }),
            Op::LetGo(n) => {
                if !held.is_empty() {
                    let known = &mut model.all[*held.remove(n % held.len()) as usize];
                    (known.users, known.released) = (known.users - 1, (model.now, step));
                }
                None
            }
            Op::Close(back) => {
                let known = model.recent(back).map(|at| &mut model.all[at]);
                if let Some(known) = known.filter(|known| known.ended.is_none()) {
                    known.ended = Some(CloseReason::Closed);
                    let request = match known.owner {
                        Some(owner) => sessions.close(owner, &known.id),
                        None => sessions.remove(known.id.as_str()),
                    };
                    assert!(Task::new(request).poll().is_pending() || known.users == 0);
                }
                None
            }
            Op::Advance(by) => {
                rig.clock.advance(secs(by));
                model.advance(by);
                None
            }
        };

        if let Some((actual, expected)) = outcome {
            assert_eq!(actual.as_ref().map(|session| **session).map_err(|code| *code), expected);
            if let Ok(session) = actual {
                if *session == fresh {
                    let (id, made) = (Session::id(&session).clone(), model.now);
                    let released = (made, step);
                    model.all.push(Known {
                        id,
                        owner,
                        made,
                        released,
                        users: 0,
                        ended: None,
                        hooked: false,
                    });
                }
                model.all[*session as usize].users += 1;
                held.push(session);
            }
        }

        let mut due = Vec::new();
        for (value, known) in model.all.iter_mut().enumerate() {
            if let Some(reason) = known.ended.filter(|_| known.users == 0 && !known.hooked) {
                known.hooked = true;
                due.push((value as u32, reason));
            }
        }
        assert_eq!(rig.closed(due.len()), due);
        for owner in [Some(OWNERS[0]), Some(OWNERS[1]), None] {
            let listed = owner.map_or_else(|| sessions.list_named(), |owner| sessions.list(owner));
            let expected = model.live().filter(|known| known.owner == owner);
            let expected = expected.map(|known| (known.id.clone(), known.users > 0));
            assert!(listed.into_iter().map(|info| (info.id, info.in_use)).eq(expected));
        }
    }

    drop(held);
    sessions.shutdown().wait().unwrap();
    assert_eq!(rig.closed.try_iter().count(), model.all.iter().filter(|k| !k.hooked).count());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_registry_agrees_with_a_list(
        capacity in 0..6_usize,
        when_full in prop::sample::select(&[WhenFull::EvictIdle, WhenFull::Refuse][..]),
        ops in prop::collection::vec(op(), 0..100),
    ) {
        run(capacity, when_full, ops);
    }
}
