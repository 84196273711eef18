//! What each thread tries to do. It follows from the seed alone, never from an outcome.

use std::time::Duration;

use fastrand::Rng;

use crate::history::{
    ACCOUNTS, Action, Ask, CELLS, FOREVER, Keeper, Kind, OWNERS, SLOTS, Space, Transfer,
};
use crate::support::ms;

pub const SHORT_TTL: Duration = ms(25);
/// Long enough for a short grant to expire and for a successor to get to work.
pub const STALL: Duration = ms(75);
/// In milliseconds.
const TIMEOUTS: [u64; 8] = [0, 2, 10, 50, 100, 400, 400, 400];
/// Shorter, or most threads would spend most of a round in a queue.
const QUEUE_TIMEOUTS: [u64; 8] = [0, 0, 2, 5, 10, 10, 20, 100];

/// A few steps on one cell, under one grant or none.
#[derive(Debug, PartialEq)]
pub struct Visit {
    pub cell: usize,
    pub hold: Option<Hold>,
    pub steps: Vec<(Step, Manner)>,
}

#[derive(Debug, PartialEq)]
pub struct Hold {
    pub ask: Ask,
    pub manner: Manner,
    /// Whether to revoke those in the way if it is refused, which also clears what the dead reserved.
    pub evicts: bool,
    /// Whether to end with a release, or else by dropping it.
    pub releases: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Read(Space, usize),
    List,
    Write {
        space: Space,
        slot: usize,
        action: Action,
        is_conditional: bool,
    },
    Batch {
        actions: [Action; 2],
        is_conditional: bool,
    },
    Commit,
    /// An update that is dropped under way, and sent again with its retry key.
    Resend(usize),
    Renew,
    Fenced(Meanwhile),
    /// Revokes the visit's own grant. The steps after it carry on as if it had not.
    Revoke,
    Stall,
    /// An edit of a file, with time between its read and its commit.
    SlowEdit(usize, Meanwhile),
    Transfer(Transfer),
    Sum(Reading),
    Rename {
        keeper: Keeper,
        id: u8,
        name: Option<u8>,
    },
    /// Calls on the session of this owner.
    Session(usize, [SessionUse; 3]),
    /// This owner holds a permit for this long.
    Permit(usize, Duration),
    /// Tries to hold a permit for each owner at once. Left to chance, the total is too seldom reached.
    EveryPermit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionUse {
    Resume,
    Update,
    Reserve,
    Close,
}

/// How a transaction reads all the accounts. Each way takes several reads, for others to come between.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    OneByOne,
    InPages,
    ByIndex,
}

/// What happens while a closure of the caller's runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meanwhile {
    Sleep(Duration),
    /// Its grant is revoked, and a rival asks for the cell and reads its files. Left to chance, this
    /// is too rare for one round.
    Usurp,
}

/// How a request is finished.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    Wait(Duration),
    Await(Duration),
    /// Polled for this long, and then dropped.
    Abandon(Duration),
}

pub fn visits(seed: u64) -> impl Iterator<Item = Visit> {
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let cell = rng.usize(CELLS);
        let hold = (rng.u8(..100) < 40).then(|| hold(&mut rng, cell));
        let steps = (0..rng.u8(1..8)).map(|_| {
            let step = step(&mut rng, hold.as_ref());
            let timeouts = match step {
                Step::Write { space: Space::Files, .. } if hold.is_none() => QUEUE_TIMEOUTS,
                Step::Permit(..) | Step::EveryPermit => QUEUE_TIMEOUTS,
                // It has to have time left for its commit.
                Step::SlowEdit(..) => [1000; 8],
                _ => TIMEOUTS,
            };
            (step, manner(&mut rng, timeouts))
        });
        Visit { cell, steps: steps.collect(), hold }
    })
}

fn hold(rng: &mut Rng, cell: usize) -> Hold {
    let cells = match rng.u8(..100) {
        0..2 => CELLS,
        2..12 => cell..CELLS.end.min(cell + 2),
        _ => cell..cell + 1,
    };
    let ask = Ask {
        cells,
        exclusive: rng.u8(..100) < 80,
        ttl: pick(rng, [SHORT_TTL, FOREVER]),
        kind: pick(rng, [Kind::Lease, Kind::Lease, Kind::Reservation, Kind::Joint]),
    };
    let releases = if ask.kind == Kind::Lease { rng.bool() } else { rng.u8(..100) < 95 };
    Hold { ask, manner: manner(rng, QUEUE_TIMEOUTS), evicts: rng.u8(..100) < 40, releases }
}

fn step(rng: &mut Rng, hold: Option<&Hold>) -> Step {
    use Action::{Add, AddOrInsert, Delete, Insert, Merge, MoveFrom, Put};
    use Meanwhile::{Sleep, Usurp};
    match rng.u8(..100) {
        _ if hold.is_some() => {}
        0..15 => return step_on_accounts(rng),
        15..25 => {
            let (keeper, id) = (pick(rng, [Keeper::Index, Keeper::Transaction]), rng.u8(..4));
            return Step::Rename { keeper, id, name: pick(rng, [None, Some(0), Some(1)]) };
        }
        25..33 => {
            use SessionUse::{Close, Reserve, Resume, Update};
            let choices = [Resume, Resume, Resume, Update, Update, Update, Reserve, Close];
            return Step::Session(rng.usize(OWNERS), [(); 3].map(|()| pick(rng, choices)));
        }
        33 => return Step::EveryPermit,
        34..38 => return Step::Permit(rng.usize(OWNERS), ms(pick(rng, [0, 2, 10, 20]))),
        _ => {}
    }
    let (slot, is_conditional) = (pick(rng, SLOTS), rng.u8(..100) < 30);
    let write = |space, action| Step::Write { space, slot, action, is_conditional };
    // A shared grant allows no write.
    let choices = match hold {
        None => 0..80,
        Some(hold) if hold.ask.exclusive => 2..100,
        Some(_) => 40..100,
    };
    match rng.u8(choices) {
        0..2 => Step::Resend(slot),
        2..26 => {
            write(Space::Store, pick(rng, [Insert, Put, Put, Delete, Add, AddOrInsert, Merge]))
        }
        26..30 => {
            let actions = [pick(rng, [Put, Insert]), pick(rng, [Put, Delete])];
            Step::Batch { actions, is_conditional }
        }
        30..32 => Step::Commit,
        32..40 => {
            let actions = [Put, Delete, Add, AddOrInsert, AddOrInsert, MoveFrom(1 - slot)];
            write(Space::Files, pick(rng, actions))
        }
        40..60 => Step::Read(Space::Store, slot),
        60..68 => Step::List,
        68..80 => Step::Read(Space::Files, slot),
        80..85 => Step::Renew,
        85..92 => Step::Fenced(pick(rng, [Sleep(ms(0)), Sleep(ms(2)), Sleep(STALL), Usurp])),
        92..94 => Step::Revoke,
        94..99 if hold.is_some_and(|hold| hold.ask.exclusive) => {
            Step::SlowEdit(slot, pick(rng, [Sleep(STALL), Usurp, Usurp]))
        }
        94..99 => Step::Renew,
        _ => Step::Stall,
    }
}

fn step_on_accounts(rng: &mut Rng) -> Step {
    if rng.u8(..100) < 35 {
        return Step::Sum(pick(rng, [Reading::OneByOne, Reading::InPages, Reading::ByIndex]));
    }
    // Amounts this large often empty an account.
    let amount = pick(rng, [5, 5, 10]);
    Step::Transfer(Transfer { from: rng.usize(ACCOUNTS), to: rng.usize(ACCOUNTS), amount })
}

fn manner(rng: &mut Rng, timeouts: [u64; 8]) -> Manner {
    let timeout = ms(pick(rng, timeouts));
    match rng.u8(..200) {
        0 => Manner::Abandon(Duration::from_micros(rng.u64(..2000))),
        1..100 => Manner::Await(timeout),
        _ => Manner::Wait(timeout),
    }
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

#[test]
fn a_seed_reproduces_the_workload() {
    let workload = |seed| visits(seed).take(100).collect::<Vec<_>>();
    assert_eq!(workload(1), workload(1));
    assert_ne!(workload(1), workload(2));
}
