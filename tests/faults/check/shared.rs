//! The rules of permits, and a sequential model of one owner's session.

use std::collections::HashMap;

use leasehold::Code;
use porcupine_rs::{CheckResult, Model, check_operations_timeout};

use super::{Rule, SEARCH_TIME, Violation};
use crate::history::{
    Call, OWNERS, Operation, Outcome, PERMITS, PERMITS_PER_OWNER, SessionCall, SessionSeen, Token,
};

pub fn check(history: &[Operation]) -> Result<(), Violation> {
    check_permits(history)?;
    OWNERS.into_iter().try_for_each(|owner| check_session(history, owner))
}

/// A permit is known to be out from when it was given until a write that then passed under it began.
fn check_permits(history: &[Operation]) -> Result<(), Violation> {
    let (mut last_seen, mut permits) = (HashMap::new(), Vec::new());
    for operation in history.iter().filter(|operation| operation.succeeded()) {
        match operation.call {
            Call::Permit(token, owner) => permits.push((operation, token, owner)),
            Call::UnderPermit(token) => drop(last_seen.insert(token, operation.start)),
            _ => {}
        }
    }
    permits.sort_by_key(|(given, ..)| given.end);
    let mut out = Vec::new();
    for (given, token, owner) in permits {
        out.retain(|&(_, _, until)| until > given.end);
        out.push((given, owner, last_seen.get(&token).copied().unwrap_or(given.end)));
        if out.len() > PERMITS || out.iter().filter(|it| it.1 == owner).count() > PERMITS_PER_OWNER
        {
            return Rule::PermitsKeepTheirCaps.broken_by(out.iter().map(|it| it.0));
        }
    }
    Ok(())
}

fn check_session(history: &[Operation], owner: usize) -> Result<(), Violation> {
    let calls = history.iter().filter(|operation| match (&operation.call, &operation.outcome) {
        (Call::Session(of, _), _) if *of != owner => false,
        (Call::Session(..), Outcome::Failed(code)) => {
            matches!(code, Code::NotFound | Code::LimitExceeded)
        }
        (Call::Session(_, call), Outcome::Unknown) => {
            matches!(call, SessionCall::Open(_) | SessionCall::Update(..) | SessionCall::Close(_))
        }
        (call, _) => matches!(call, Call::Session(..)),
    });
    let step = |operation: &Operation| porcupine_rs::Operation::<Session> {
        client_id: Some(operation.process),
        call_time: operation.start,
        return_time: operation.end,
        op: operation.clone(),
        metadata: None,
    };
    match check_operations_timeout(&calls.clone().map(step).collect::<Vec<_>>(), SEARCH_TIME) {
        CheckResult::Ok => Ok(()),
        CheckResult::Illegal => Rule::SessionsAreLinearizable.broken_by(calls),
        CheckResult::Unknown => Rule::Decidable.broken_by(calls),
    }
}

/// An owner has one session at most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Session {
    /// It is empty while there is no session.
    value: Vec<Token>,
    /// `None` until an answer has shown it.
    handle: Option<String>,
}

impl Model for Session {
    type State = Self;
    type Op = Operation;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(session: &Self, operation: &Operation) -> (bool, Self) {
        let Call::Session(_, call) = &operation.call else { unreachable!("not a session's call") };
        let mut next = session.clone();
        let refusal = next.apply(call);
        let is_legal = match &operation.outcome {
            // It never returns, so if it was not applied it can be placed after everything else.
            Outcome::Unknown => true,
            Outcome::Failed(code) => refusal == Some(*code),
            Outcome::Shows(seen) => refusal.is_none() && next.shows(seen),
            _ => refusal.is_none(),
        };
        (is_legal, next)
    }
}

impl Session {
    /// Makes a call, or gives the reason not to.
    fn apply(&mut self, call: &SessionCall) -> Option<Code> {
        use SessionCall::{Close, List, Open, Reserve, Resume, Update};
        match call {
            Open(_) if !self.value.is_empty() => return Some(Code::LimitExceeded),
            Resume(handle) | Update(handle, _) | Reserve(handle) | Close(handle)
                if self.handle.as_ref() != Some(handle) =>
            {
                return Some(Code::NotFound);
            }
            Open(token) | Update(_, token) => self.value.push(*token),
            Close(_) => *self = Self::default(),
            List | Resume(_) | Reserve(_) => {}
        }
        None
    }

    fn shows(&mut self, seen: &SessionSeen) -> bool {
        match seen {
            SessionSeen::Handles(handles) => match &handles[..] {
                [] => self.value.is_empty(),
                [handle] => {
                    !self.value.is_empty() && self.handle.get_or_insert(handle.clone()) == handle
                }
                _ => false,
            },
            SessionSeen::Value(value) => *value == self.value,
            SessionSeen::Reserved(_) => true,
        }
    }
}
