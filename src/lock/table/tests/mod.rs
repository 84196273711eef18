//! The state machine alone: whom it wakes, when it is due, and what it tells its backend.

mod holding;
mod listing;
mod memory;
mod queue;
mod replica;
mod stored;

use std::mem;
use std::time::Duration;

use super::{Grant, LockRequest, ProcessId, RequestOutcome, ReservationSecrets, RowId, Table};
use crate::error::{Code, Result};
use crate::key::Key;
use crate::lock::claim::{Claim, Claims};
use crate::report::{Holder, Loss, Waiter};
use crate::rt::Time;
use crate::secret::Secret;

const ME: ProcessId = ProcessId(7);
const OTHER: ProcessId = ProcessId(8);
const TTL: Duration = secs(30);
const TIMEOUT: Duration = secs(10);

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn at(seconds: u64) -> Time {
    Time::default() + secs(seconds)
}

fn table() -> Table {
    Table::local(ME)
}

fn replica(process: ProcessId) -> Table {
    let mut table = Table::replica();
    table.act_as(process);
    table
}

fn key(path: &str) -> Key {
    Key::new(path).unwrap()
}

/// Keys with spaces between them. One that ends in `?` is shared.
fn claims(keys: &str) -> Claims {
    let claim = |key: &str| key.strip_suffix('?').map_or(Claim::exclusive(key), Claim::shared);
    Claims::new(keys.split(' ').map(claim)).unwrap()
}

fn lease(keys: &str) -> Box<LockRequest> {
    Box::new(LockRequest { ttl: TTL, ..*LockRequest::new(claims(keys)) })
}

fn internal() -> Box<LockRequest> {
    Box::new(LockRequest { claims: Claims::exclusive([Key::internal([&key("k")])]), ..*lease("k") })
}

fn secret(text: &str) -> Secret {
    Secret::digest([text])
}

fn reservation(keys: &str, group: Option<&str>, retry: Option<&str>) -> Box<LockRequest> {
    let id = Secret::random().unwrap();
    let secrets = ReservationSecrets { id, group: group.map(secret), retry: retry.map(secret) };
    Box::new(LockRequest { reservation: Some(Box::new(secrets)), ..*lease(keys) })
}

#[track_caller]
fn loss<T: std::fmt::Debug>(result: Result<T>) -> Loss {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Code::LeaseLost);
    error.report().loss.clone().unwrap()
}

impl Table {
    #[track_caller]
    fn granted(&mut self, request: Box<LockRequest>) -> Grant {
        let Ok(RequestOutcome::Granted(grant)) = self.request(request, TIMEOUT) else {
            panic!("not granted")
        };
        grant
    }

    #[track_caller]
    fn queued(&mut self, request: Box<LockRequest>) -> RowId {
        let Ok(RequestOutcome::Queued(ticket)) = self.request(request, TIMEOUT) else {
            panic!("not queued")
        };
        ticket.id
    }

    fn holders(&self) -> Vec<Holder> {
        self.list_holders().collect()
    }

    fn waiters(&self) -> Vec<(RowId, Waiter)> {
        let ids = self.rows.select(|row| {
            matches!(row, super::LeaseRow::Waiting(waiting) if !waiting.request.claims.are_internal())
        });
        ids.into_iter().zip(self.list_waiters()).collect()
    }

    fn conflicts(&self, claims: &Claims) -> Vec<Holder> {
        self.list_conflicts(claims).collect()
    }

    /// The waiters that have been woken since the last call.
    fn woken(&mut self) -> Vec<RowId> {
        let mut woken = mem::take(&mut self.changes().woken);
        woken.retain(|&id| matches!(self.row(id), None | Some(super::LeaseRow::Waiting(_))));
        woken.sort_unstable();
        woken
    }

    fn answered(&mut self, ticket: RowId) -> Option<Grant> {
        self.answer(ticket, TIMEOUT).unwrap()
    }
}
