//! A sequential model of one cell's records or files, and porcupine's search for an order.
//!
//! An acknowledged write that is lost leaves no order, since every round ends by reading everything.

use leasehold::{Code, Version};
use porcupine_rs::{CheckResult, Model, check_operations_info_timeout, check_operations_timeout};

use super::grants::Grants;
use super::{Rule, SEARCH_TIME, Violation};
use crate::history::{
    Action, CELLS, Call, Edit, Operation, Outcome, SLOTS, Seen, Space, Token, Write,
};

pub fn check(history: &[Operation], grants: &Grants<'_>) -> Result<(), Violation> {
    for space in [Space::Store, Space::Files] {
        for cell in CELLS {
            let steps = steps(history, grants, space, cell);
            match check_operations_timeout(&steps, SEARCH_TIME) {
                CheckResult::Ok => {}
                CheckResult::Illegal => Rule::Linearizable.broken_by(dead_end(&steps))?,
                CheckResult::Unknown => Rule::Decidable.broken_by(dead_end(&steps))?,
            }
        }
    }
    Ok(())
}

type Timed = porcupine_rs::Operation<Cell>;

#[derive(Clone, Debug)]
struct Step {
    operation: Operation,
    /// If set, the step only says that no fence below this can write any more.
    floor: Option<u64>,
}

fn steps(history: &[Operation], grants: &Grants<'_>, space: Space, cell: usize) -> Vec<Timed> {
    let step = |operation: &Operation, call_time, floor| Timed {
        client_id: Some(operation.process),
        call_time,
        return_time: operation.end,
        op: Step { operation: operation.clone(), floor },
        metadata: None,
    };
    let tells_of_the_cell = |operation: &&Operation| match &operation.call {
        Call::Read(at, number) => (*at, *number) == (space, cell) && operation.succeeded(),
        Call::Write(write) => {
            (write.space, write.cell) == (space, cell)
                && operation.failure().is_none_or(|code| is_about_the_data(write, code))
        }
        _ => false,
    };
    let calls = history.iter().filter(tells_of_the_cell);
    let mut steps: Vec<_> = calls.map(|call| step(call, call.start, None)).collect();

    // The floor rises as late as it can, when the news returns, which spares the search a choice.
    for (fence, grant) in grants.iter().filter(|(_, grant)| grant.ask.cells.contains(&cell)) {
        steps.push(step(grant.granted, grant.granted.end, Some(fence.get())));
        // A change to a file is pinned, and so may land until there is a successor.
        if let Some(end) = grant.seen_ended().filter(|_| space == Space::Store) {
            steps.push(step(end, end.end, Some(fence.get() + 1)));
        }
    }
    steps
}

/// Whether the model has to agree with this refusal. It does not restate when a merge conflicts.
fn is_about_the_data(write: &Write, code: Code) -> bool {
    matches!(code, Code::Conflict | Code::NotFound | Code::AlreadyExists)
        && write.edits.iter().all(|edit| edit.action != Action::Merge)
}

/// The last few calls of the longest order that there is, and then the call that cannot follow.
fn dead_end(steps: &[Timed]) -> Vec<&Operation> {
    let (_, info) = check_operations_info_timeout(steps, SEARCH_TIME / 4);
    let orders = info.partial_linearizations.into_iter().flatten();
    let longest = orders.max_by_key(Vec::len).unwrap_or_default();
    let left_out = (0..steps.len()).filter(|index| !longest.contains(index));
    let stuck = left_out.min_by_key(|&index| steps[index].return_time);
    let last = longest[longest.len().saturating_sub(8)..].iter().copied();
    last.chain(stuck).map(|index| &steps[index].op.operation).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Cell {
    slots: [Option<Entry>; SLOTS.len()],
    /// The highest version that has been seen.
    latest: Option<Version>,
    floor: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Entry {
    value: Vec<Token>,
    version: Stamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stamp {
    Is(Version),
    /// No answer has shown it yet.
    Above(Option<Version>),
}

impl Model for Cell {
    type State = Self;
    type Op = Step;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(cell: &Self, Step { operation, floor }: &Step) -> (bool, Self) {
        let mut cell = cell.clone();
        let is_legal = match (floor, &operation.call, &operation.outcome) {
            (Some(floor), ..) => {
                cell.floor = cell.floor.max(*floor);
                true
            }
            (_, Call::Write(write), Outcome::Done(seen)) => cell.write(write) && cell.shows(seen),
            (_, Call::Write(write), Outcome::Failed(code)) => {
                write.edits.iter().any(|edit| cell.refusals(edit).contains(&Some(*code)))
            }
            // It never returns, so if it was not applied it can be placed after everything else.
            (_, Call::Write(write), _) => {
                cell.write(write);
                true
            }
            (_, _, Outcome::Done(seen)) => cell.shows(seen),
            _ => unreachable!("only writes and answered reads are steps"),
        };
        (is_legal, cell)
    }
}

impl Cell {
    /// Applies a write, or returns false and changes nothing.
    fn write(&mut self, write: &Write) -> bool {
        let is_refused = |edit| self.refusals(edit).iter().any(Option::is_some);
        if write.under.is_some_and(|fence| fence.get() < self.floor)
            || write.edits.iter().any(is_refused)
        {
            return false;
        }
        for edit in &write.edits {
            let old = self.slots[edit.slot].take().map(|entry| entry.value);
            let value = match edit.action {
                Action::Insert | Action::Put => Some(vec![write.token]),
                Action::Delete => None,
                Action::Add | Action::AddOrInsert | Action::Merge => {
                    let mut value = old.unwrap_or_default();
                    value.insert(value.partition_point(|&it| it < write.token), write.token);
                    Some(value)
                }
                Action::MoveFrom(from) => self.slots[from].take().map(|entry| entry.value),
            };
            let version = Stamp::Above(self.latest);
            self.slots[edit.slot] = value.map(|value| Entry { value, version });
        }
        true
    }

    /// Each reason that there is to refuse an edit. Which one a call gives is up to the library.
    fn refusals(&self, Edit { slot, action, expects }: &Edit) -> [Option<Code>; 3] {
        let entry = self.slots[*slot].as_ref();
        // What is expected was read first, so a version that is still unseen is another one.
        let is_as_expected = |seen: &Seen| {
            seen.value.as_ref() == entry.map(|entry| &entry.value)
                && seen.version.is_none_or(|it| entry.map(|e| e.version) == Some(Stamp::Is(it)))
        };
        let (is_missing, is_taken) = match *action {
            Action::Put | Action::AddOrInsert => (false, false),
            Action::Insert => (false, entry.is_some()),
            Action::Delete | Action::Add | Action::Merge => (entry.is_none(), false),
            Action::MoveFrom(from) => {
                (self.slots[from].is_none(), entry.is_some() && expects.is_none())
            }
        };
        [
            expects.as_ref().is_some_and(|seen| !is_as_expected(seen)).then_some(Code::Conflict),
            is_missing.then_some(Code::NotFound),
            is_taken.then_some(Code::AlreadyExists),
        ]
    }

    /// Whether an answer agrees with the cell, which learns the versions in it.
    fn shows(&mut self, answer: &[Seen]) -> bool {
        answer.iter().all(|seen| {
            let entry = self.slots[seen.slot].as_mut();
            if seen.value.as_ref() != entry.as_ref().map(|entry| &entry.value) {
                return false;
            }
            let Some((entry, version)) = entry.zip(seen.version) else { return true };
            self.latest = self.latest.max(Some(version));
            match std::mem::replace(&mut entry.version, Stamp::Is(version)) {
                Stamp::Is(known) => version == known,
                Stamp::Above(earlier) => Some(version) > earlier,
            }
        })
    }
}
