//! The rules of leases and reservations. Fences put grants in order, so these need no search.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use leasehold::{Code, Fence};

use super::{Rule, Violation};
use crate::history::{Ask, Call, FOREVER, Kind, Operation, Outcome, Space, Time};

/// A TTL runs on the database's wall clock, which may be coarse or slewed.
const CLOCK_SLACK: Time = 20_000_000;

pub struct Grants<'a> {
    by_fence: BTreeMap<Fence, Grant<'a>>,
    kills: HashMap<u32, Time>,
}

pub struct Grant<'a> {
    pub ask: &'a Ask,
    /// The call that was first to return it.
    pub granted: &'a Operation,
    /// Every call that names it or was given it.
    uses: Vec<&'a Operation>,
}

impl<'a> Grants<'a> {
    pub fn of(history: &'a [Operation]) -> Result<Self, Violation> {
        let (mut by_fence, mut kills) = (BTreeMap::<_, Grant<'a>>::new(), HashMap::new());
        for operation in history {
            match (&operation.call, &operation.outcome) {
                (Call::Killing(process), _) => drop(kills.insert(*process, operation.start)),
                (Call::Acquire(ask), Outcome::Granted(fence)) => {
                    let Some(grant) = by_fence.get_mut(fence) else {
                        by_fence.insert(*fence, Grant { ask, granted: operation, uses: vec![] });
                        continue;
                    };
                    if ask.kind != Kind::Joint || ask != grant.ask {
                        Rule::FencesAreUnique.broken_by([grant.granted, operation])?;
                    } else if operation.end < grant.granted.end {
                        grant.granted = operation;
                    }
                }
                _ => {}
            }
        }
        for operation in history {
            // A revoke can name a grant that its holder never heard of.
            if let Some(grant) = fence_of(operation).and_then(|fence| by_fence.get_mut(&fence)) {
                grant.uses.push(operation);
            }
        }
        Ok(Self { by_fence, kills })
    }

    pub fn iter(&self) -> impl Iterator<Item = (Fence, &Grant<'a>)> {
        self.by_fence.iter().map(|(fence, grant)| (*fence, grant))
    }

    pub fn check(&self) -> Result<(), Violation> {
        for (fence, grant) in self.iter() {
            let later = self.by_fence.range((Excluded(fence), Unbounded)).map(|(_, later)| later);
            let successors = later.filter(|later| later.conflicts_with(grant));
            let successor = successors.map(|it| it.granted).min_by_key(|it| it.end);
            let end = successor.into_iter().chain(grant.seen_ended()).min_by_key(|it| it.end);

            for &used in &grant.uses {
                let (rule, limit) = match used.call {
                    // A pin keeps successors out, but does not keep the grant alive.
                    Call::Working(..) => (Rule::DeadGrantsStayDead, successor),
                    _ if !shows_life(used) => continue,
                    Call::Acquire(_) => (Rule::FencesRise, end),
                    _ => (Rule::DeadGrantsStayDead, end),
                };
                if let Some(limit) = limit.filter(|limit| limit.end < used.start) {
                    return rule.broken_by([grant.granted, limit, used]);
                }
                if shows_life(used) && grant.has_expired_before(used) {
                    return Rule::DeadGrantsStayDead.broken_by([grant.granted, used]);
                }
            }
            if let Some(end) = end.filter(|end| !self.may_have_ended(grant, end.end)) {
                return Rule::GrantsLast.broken_by([grant.granted, end]);
            }
        }
        Ok(())
    }

    fn may_have_ended(&self, grant: &Grant<'_>, by: Time) -> bool {
        let ends_it = |used: &&Operation| {
            matches!(used.call, Call::Release(_) | Call::Revoke(_) | Call::Dropping(_))
                && used.failure().is_none()
                && used.start <= by
        };
        let is_killed = self.kills.get(&grant.granted.process).is_some_and(|&at| at <= by);
        grant.ask.ttl < FOREVER
            || grant.uses.iter().any(ends_it)
            || (grant.ask.kind == Kind::Lease && is_killed)
    }
}

impl<'a> Grant<'a> {
    /// The first answer which said that it is over.
    pub fn seen_ended(&self) -> Option<&'a Operation> {
        let shows_end = |used: &&Operation| match &used.call {
            Call::Release(_) | Call::Revoke(_) if used.succeeded() => true,
            // A change to a file can also lose the lease that it takes for itself.
            Call::Write(write) if write.space == Space::Files => false,
            _ => used.failure() == Some(Code::LeaseLost),
        };
        self.uses.iter().copied().filter(shows_end).min_by_key(|used| used.end)
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.ask, other.ask);
        (mine.exclusive || theirs.exclusive)
            && mine.cells.clone().any(|cell| theirs.cells.contains(&cell))
    }

    fn has_expired_before(&self, used: &Operation) -> bool {
        // A renewal cannot vouch for itself: it has to find the grant alive.
        let may_renew = |other: &&&Operation| match other.call {
            Call::Acquire(_) => true,
            Call::Renew(_) => other.failure().is_none() && !std::ptr::eq(**other, used),
            _ => false,
        };
        let renewals = self.uses.iter().filter(may_renew).filter(|it| it.start <= used.end);
        let renewed = renewals.map(|renewal| renewal.end).max().unwrap_or(self.granted.end);
        used.start.saturating_sub(renewed) > self.ask.ttl.as_nanos() as Time + CLOCK_SLACK
    }
}

/// Whether the call's grant must have been alive at some moment of it.
fn shows_life(used: &Operation) -> bool {
    used.succeeded() && !matches!(used.call, Call::Working(..) | Call::Dropping(_))
}

fn fence_of(operation: &Operation) -> Option<Fence> {
    match (&operation.call, &operation.outcome) {
        (_, Outcome::Granted(fence))
        | (Call::Renew(fence) | Call::Release(fence) | Call::Revoke(fence), _)
        | (Call::Fenced(fence, _) | Call::Working(fence, _) | Call::Dropping(fence), _) => {
            Some(*fence)
        }
        (Call::Write(write), _) => write.under,
        _ => None,
    }
}
