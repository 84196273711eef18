//! The table as people and models read it: listings, and the `busy` error.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Table;
use super::index::Claimants;
use super::row::{Ask, Row, RowId};
use crate::error::{Code, Error, Quoted};
use crate::lock::claim::{Claims, Mode, Target};
use crate::report::{Holder, Waiter, millis};
use crate::rt::Time;

/// How many holders, waiters and keys of each an error names. Its reader has a context to fit it in.
const NAMED: usize = 8;

impl Table {
    pub(in crate::lock) fn holders(&self) -> Vec<Holder> {
        let ids = self
            .rows
            .select(|row| matches!(row, Row::Held(held) if !held.ask.claims.are_internal()));
        ids.into_iter().filter_map(|id| self.holder(id, None, self.now)).collect()
    }

    pub(in crate::lock) fn waiters(&self) -> Vec<(RowId, Waiter)> {
        let ids = self.rows.select(
            |row| matches!(row, Row::Waiting(waiting) if !waiting.ask.claims.are_internal()),
        );
        ids.into_iter().filter_map(|id| Some((id, self.waiter(id, None, self.now)?))).collect()
    }

    pub(in crate::lock) fn conflicts(&self, claims: &Claims) -> Vec<Holder> {
        self.holders_in_the_way(claims, usize::MAX)
            .filter_map(|id| self.holder(id, None, self.now))
            .collect()
    }

    /// The `busy` error for a request whose place is `ticket`.
    pub(super) fn describe_obstacles(&self, ask: &Ask, ticket: RowId, now: Time) -> Error {
        let wanted = Some(&ask.claims);
        let holders = self.holders_in_the_way(&ask.claims, NAMED);
        let holders: Vec<_> = holders.filter_map(|id| self.holder(id, wanted, now)).collect();
        let waiters = self.waiters_in_the_way(&ask.claims, ticket);
        let waiters: Vec<_> = waiters.filter_map(|id| self.waiter(id, wanted, now)).collect();

        let is_own =
            |owner: &Option<String>| owner.is_some() && owner.as_deref() == ask.owner.as_deref();
        let who = |owner: &Option<String>, purpose: &Option<String>| {
            let name = owner
                .as_deref()
                .map_or("an unnamed owner".to_owned(), |name| Quoted(name).to_string());
            let own = if is_own(owner) { " (your own earlier request)" } else { "" };
            let why =
                purpose.as_deref().map(|purpose| format!(" with the purpose {}", Quoted(purpose)));
            format!("{name}{own}{}", why.unwrap_or_default())
        };
        let held = holders.iter().map(|Holder { keys, owner, purpose, expires_in_ms, .. }| {
            format!(
                "{} is held for {} more by {}",
                first(keys),
                crate::report::Readable(Duration::from_millis(*expires_in_ms)),
                who(owner, purpose)
            )
        });
        let queued = waiters.iter().map(|Waiter { keys, owner, purpose, .. }| {
            format!("{} goes first to {}", first(keys), who(owner, purpose))
        });
        let mut message = held.chain(queued).collect::<Vec<_>>().join("; ");
        if message.is_empty() {
            message = "the keys came free too late".to_owned();
        }

        let mut error = Error::new(Code::Busy, message);
        if holders.iter().any(|holder| is_own(&holder.owner)) {
            error = error.with_next_step(
                "You hold this already: work under that claim, or release it first.",
            );
        }
        error.with(|report| {
            report.retry_after_ms = holders.iter().map(|holder| holder.expires_in_ms).max();
            report.holders = holders;
            report.waiters = waiters;
        })
    }

    /// Shows `found` the holders that conflict with `claims`, until it returns true.
    pub(super) fn any_holder(&self, claims: &Claims, mut found: impl FnMut(RowId) -> bool) -> bool {
        [&self.rows.leased, &self.rows.reserved].into_iter().any(|index| {
            claims.iter().any(|Target { key, mode }| {
                index.any(key, *mode, |Claimants { ids, .. }| ids.iter().copied().any(&mut found))
            })
        })
    }

    fn holders_in_the_way(&self, claims: &Claims, limit: usize) -> impl Iterator<Item = RowId> {
        let mut found = BTreeSet::new();
        self.any_holder(claims, |id| found.insert(id) && found.len() == limit);
        found.into_iter()
    }

    fn waiters_in_the_way(&self, claims: &Claims, ticket: RowId) -> impl Iterator<Item = RowId> {
        let mut found = BTreeSet::new();
        claims.iter().any(|Target { key, mode }| {
            self.rows.queued.any(key, *mode, |ahead| {
                self.those_holding_back(ahead, ticket)
                    .any(|id| found.insert(id) && found.len() == NAMED)
            })
        });
        found.into_iter()
    }

    fn holder(&self, id: RowId, wanted: Option<&Claims>, now: Time) -> Option<Holder> {
        let held = self.rows.held(id)?;
        let (keys, shared_keys) = keys(&held.ask, wanted);
        let expires_at = if held.ended.is_some() { now } else { held.expires_at };
        Some(Holder {
            owner: held.ask.owner.as_deref().map(String::from),
            purpose: held.ask.purpose.as_deref().map(String::from),
            keys,
            shared_keys,
            fence: id.fence(),
            expires_in_ms: millis(expires_at.since(now)),
            reserved: held.ask.reservation.is_some(),
        })
    }

    fn waiter(&self, id: RowId, wanted: Option<&Claims>, now: Time) -> Option<Waiter> {
        let waiting = self.rows.waiting(id)?;
        Some(waiting.ask.as_waiter(wanted, now.since(waiting.since)))
    }
}

impl Ask {
    pub(in crate::lock) fn as_waiter(&self, wanted: Option<&Claims>, waited: Duration) -> Waiter {
        let (keys, shared_keys) = keys(self, wanted);
        Waiter {
            owner: self.owner.as_deref().map(String::from),
            purpose: self.purpose.as_deref().map(String::from),
            keys,
            shared_keys,
            waited_ms: millis(waited),
        }
    }
}

/// A request's keys, and those of them that are shared: all, or a few that conflict with `wanted`.
fn keys(ask: &Ask, wanted: Option<&Claims>) -> (Vec<String>, Vec<String>) {
    let shown: Vec<_> = match wanted {
        None => ask.claims.iter().collect(),
        Some(wanted) => {
            ask.claims.iter().filter(|own| wanted.conflict_with(own)).take(NAMED).collect()
        }
    };
    let shared = shown.iter().filter(|target| target.mode == Mode::Shared);
    let text = |target: &&Target| target.key.to_string();
    (shown.iter().map(text).collect(), shared.map(text).collect())
}

fn first(keys: &[String]) -> Quoted<'_> {
    Quoted(keys.first().map_or("", String::as_str))
}
