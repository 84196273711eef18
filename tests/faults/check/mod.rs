//! Decides whether a history keeps the promise.

mod accounts;
mod data;
mod grants;
mod shared;
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use crate::history::{Call, Operation, Outcome};

/// A valid history takes milliseconds, or a second on a busy machine. Refuting one can take far longer.
const SEARCH_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// A call that ends in an error, other than `outcome_unknown`, has no effect.
    ErrorsApplyNothing,
    FencesAreUnique,
    /// Of two grants that conflict, the later has the higher fence.
    FencesRise,
    /// Nothing succeeds under a grant that has expired, ended or been succeeded.
    DeadGrantsStayDead,
    /// A grant lasts until it expires, somebody ends it or, for a lease, its process dies.
    GrantsLast,
    /// The calls on a cell's data have one order that agrees with their answers and with real time,
    /// in which versions rise and each fenced write comes before its grant is lost.
    Linearizable,
    /// The search for such an order has to finish.
    Decidable,
    /// Every attempt of a transaction finds the same sum in the accounts.
    SumIsConstant,
    /// Each acknowledged transfer has its receipt, and the receipts explain the last balances.
    TransfersAreKeptWhole,
    IndexEqualsScan,
    /// Neither a unique index nor a transaction that has looked lets two records have one name.
    NamesAreUnique,
    /// The calls on an owner's session have one order that agrees with their answers and with real time.
    SessionsAreLinearizable,
    /// No more permits are out than the total, and no owner has more than its share.
    PermitsKeepTheirCaps,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    evidence: Vec<Operation>,
}

impl Rule {
    fn broken_by<'a>(
        self,
        evidence: impl IntoIterator<Item = &'a Operation>,
    ) -> Result<(), Violation> {
        Err(Violation { rule: self, evidence: evidence.into_iter().cloned().collect() })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.rule)?;
        self.evidence.iter().try_for_each(|operation| write!(f, "\n  {operation:?}"))
    }
}

pub fn check(history: &[Operation]) -> Result<(), Violation> {
    errors_apply_nothing(history)?;
    accounts::check(history)?;
    names_are_unique(history)?;
    shared::check(history)?;
    let grants = grants::Grants::of(history)?;
    grants.check()?;
    data::check(history, &grants)
}

fn names_are_unique(history: &[Operation]) -> Result<(), Violation> {
    history.iter().try_for_each(|operation| match &operation.outcome {
        Outcome::Names(names) if HashSet::<&u8>::from_iter(names).len() < names.len() => {
            Rule::NamesAreUnique.broken_by([operation])
        }
        _ => Ok(()),
    })
}

/// Finds the token of a failed call. A failed delete or move has none, and is not linearizable.
fn errors_apply_nothing(history: &[Operation]) -> Result<(), Violation> {
    let mut failed = HashMap::new();
    for operation in history.iter().filter(|operation| operation.failure().is_some()) {
        match &operation.call {
            Call::Write(write) => failed.insert(write.token, operation),
            Call::Fenced(_, token) => failed.insert(*token, operation),
            _ => None,
        };
    }
    for witness in history {
        let culprit = match (&witness.call, &witness.outcome) {
            (Call::Working(_, token), _) => failed.get(token),
            (_, Outcome::Done(seen)) => {
                seen.iter().flat_map(|it| it.value.iter().flatten()).find_map(|it| failed.get(it))
            }
            _ => None,
        };
        if let Some(culprit) = culprit {
            return Rule::ErrorsApplyNothing.broken_by([culprit, witness]);
        }
    }
    Ok(())
}
