//! The table as people and models read it: listings, and the `busy` error.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Table;
use super::row::{LeaseRow, LockRequest, RowId};
use crate::error::{Code, Error, Quoted};
use crate::lock::claim::{Claims, KeyClaim, Mode};
use crate::report::{Holder, Readable, Waiter, millis};
use crate::rt::Time;

/// The most holders, waiters and keys of each that an error names, so that it fits a model's context.
const NAMED: usize = 8;

impl Table {
    pub(in crate::lock) fn list_holders(&self) -> impl Iterator<Item = Holder> {
        let ids = self.rows.select(
            |row| matches!(row, LeaseRow::Held(held) if !held.request.claims.are_internal()),
        );
        ids.into_iter().filter_map(|id| self.holder(id, None, self.now))
    }

    pub(in crate::lock) fn list_waiters(&self) -> impl Iterator<Item = Waiter> {
        let ids = self.rows.select(
            |row| matches!(row, LeaseRow::Waiting(waiting) if !waiting.request.claims.are_internal()),
        );
        ids.into_iter().filter_map(|id| self.waiter(id, None, self.now))
    }

    pub(in crate::lock) fn list_conflicts(&self, claims: &Claims) -> impl Iterator<Item = Holder> {
        self.holders_in_the_way(claims, usize::MAX).filter_map(|id| self.holder(id, None, self.now))
    }

    /// The `busy` error for a request whose place is `ticket`.
    pub(super) fn busy_error(&self, request: &LockRequest, ticket: RowId, now: Time) -> Error {
        let wanted = Some(&request.claims);
        let holders = self.holders_in_the_way(&request.claims, NAMED);
        let holders: Vec<_> = holders.filter_map(|id| self.holder(id, wanted, now)).collect();
        let waiters = self.waiters_in_the_way(&request.claims, ticket);
        let waiters: Vec<_> = waiters.filter_map(|id| self.waiter(id, wanted, now)).collect();

        let is_own = |owner: &Option<String>| {
            owner.is_some() && owner.as_deref() == request.owner.as_deref()
        };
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
                Readable(Duration::from_millis(*expires_in_ms)),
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

    fn holders_in_the_way(&self, claims: &Claims, limit: usize) -> impl Iterator<Item = RowId> {
        let mut found = BTreeSet::new();
        self.any_holder(claims, |id| found.insert(id) && found.len() == limit);
        found.into_iter()
    }

    fn waiters_in_the_way(&self, claims: &Claims, ticket: RowId) -> impl Iterator<Item = RowId> {
        let mut found = BTreeSet::new();
        claims.iter().any(|KeyClaim { path, mode, .. }| {
            self.rows.queued.any(path, *mode, |ahead| {
                self.holding_back(ahead, ticket).any(|id| found.insert(id) && found.len() == NAMED)
            })
        });
        found.into_iter()
    }

    fn holder(&self, id: RowId, wanted: Option<&Claims>, now: Time) -> Option<Holder> {
        let held = self.rows.held(id)?;
        let (keys, shared_keys) = keys(&held.request, wanted);
        let expires_at = if held.ended.is_some() { now } else { held.expires_at };
        Some(Holder {
            owner: held.request.owner.as_deref().map(String::from),
            purpose: held.request.purpose.as_deref().map(String::from),
            keys,
            shared_keys,
            fence: id.fence(),
            expires_in_ms: millis(expires_at.since(now)),
            held_ms: held.since.map(|since| millis(now.since(since))),
            reserved: held.request.reservation.is_some(),
        })
    }

    fn waiter(&self, id: RowId, wanted: Option<&Claims>, now: Time) -> Option<Waiter> {
        let waiting = self.rows.waiting(id)?;
        let (keys, shared_keys) = keys(&waiting.request, wanted);
        Some(Waiter {
            owner: waiting.request.owner.as_deref().map(String::from),
            purpose: waiting.request.purpose.as_deref().map(String::from),
            keys,
            shared_keys,
            waited_ms: millis(now.since(waiting.since)),
        })
    }
}

/// A request's keys, and those of them that are shared: all, or a few that conflict with `wanted`.
fn keys(request: &LockRequest, wanted: Option<&Claims>) -> (Vec<String>, Vec<String>) {
    let shown: Vec<_> = match wanted {
        None => request.claims.iter().collect(),
        Some(wanted) => {
            request.claims.iter().filter(|own| wanted.conflict_with(own)).take(NAMED).collect()
        }
    };
    let shared = shown.iter().filter(|claim| claim.mode == Mode::Shared);
    let text = |claim: &&KeyClaim| claim.key.to_string();
    (shown.iter().map(text).collect(), shared.map(text).collect())
}

fn first(keys: &[String]) -> Quoted<'_> {
    Quoted(keys.first().map_or("", String::as_str))
}
