//! How much a run did.

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{Call, Operation, Outcome, Space};

#[derive(Default)]
pub struct Totals(BTreeMap<String, u64>);

impl Totals {
    pub fn of(history: &[Operation], stops: u64) -> Self {
        let mut totals = Self::default();
        totals.add("rounds", 1);
        totals.add("stops", stops);
        for operation in history {
            let kind = match &operation.call {
                Call::Working(..) | Call::Dropping(_) | Call::Summed(_) | Call::Statement(_) => {
                    continue;
                }
                Call::Killing(_) => {
                    totals.add("kills", 1);
                    continue;
                }
                Call::Acquire(_) => "grants",
                Call::Read(..) => "reads",
                Call::Write(write) if write.space == Space::Store => "store_writes",
                Call::Write(_) => "file_writes",
                Call::Transfer(..) => "transfers",
                Call::Sum => "sums",
                Call::Rename(_) | Call::Names(_) => "names",
                Call::Session(..) => "session_calls",
                Call::Permit(..) | Call::UnderPermit(_) => "permit_calls",
                _ => "other_lease_calls",
            };
            totals.add("operations", 1);
            match operation.outcome {
                Outcome::Failed(code) => totals.add(format!("failed.{code}"), 1),
                Outcome::Unknown => totals.add("unknown", 1),
                _ => totals.add(format!("ok.{kind}"), 1),
            }
        }
        totals
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, count)| self.add(name, count));
    }

    pub fn add(&mut self, name: impl Into<String>, count: u64) {
        *self.0.entry(name.into()).or_default() += count;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| write!(f, " {name}={count}"))
    }
}
