//! The state machine alone: whom it wakes, when it is due, and what it tells its backend.

mod holding;
mod listing;
mod queue;
mod replica;

use std::mem;
use std::time::Duration;

use super::{Ask, Grant, ProcessId, RowId, Secrets, Step, Table};
use crate::error::{Code, Result};
use crate::key::Key;
use crate::lock::claim::{Claim, Claims};
use crate::report::Loss;
use crate::rt::Time;
use crate::secret::Secret;

const ME: ProcessId = ProcessId(7);
const TTL: Duration = secs(30);
const PATIENCE: Duration = secs(10);

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn at(seconds: u64) -> Time {
    Time::default() + secs(seconds)
}

fn table() -> Table {
    Table::local(ME, 1)
}

fn key(path: &str) -> Key {
    Key::new(path).unwrap()
}

/// Keys with spaces between them. One that ends in `?` is shared.
fn claims(keys: &str) -> Claims {
    let claim = |key: &str| key.strip_suffix('?').map_or(Claim::exclusive(key), Claim::shared);
    Claims::new(keys.split(' ').map(claim)).unwrap()
}

fn lease(keys: &str) -> Ask {
    Ask::new(claims(keys), TTL)
}

fn internal() -> Ask {
    Ask::new(Claims::exclusive([Key::internal([&key("k")])]), TTL)
}

fn secret(text: &str) -> Secret {
    Secret::digest([text])
}

fn reservation(keys: &str, group: Option<&str>, retry: Option<&str>) -> Ask {
    let id = Secret::random().unwrap();
    let secrets = Secrets { id, group: group.map(secret), retry: retry.map(secret) };
    Ask { reservation: Some(Box::new(secrets)), ..lease(keys) }
}

#[track_caller]
fn loss<T: std::fmt::Debug>(result: Result<T>) -> Loss {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Code::LeaseLost);
    error.report().loss.clone().unwrap()
}

impl Table {
    #[track_caller]
    fn granted(&mut self, ask: Ask) -> Grant {
        let Ok(Step::Granted(grant)) = self.request(ask, PATIENCE) else { panic!("not granted") };
        grant
    }

    #[track_caller]
    fn queued(&mut self, ask: Ask) -> RowId {
        let Ok(Step::Queued(ticket, _)) = self.request(ask, PATIENCE) else { panic!("not queued") };
        ticket
    }

    /// Who has been woken since the last call.
    fn woken(&mut self) -> Vec<RowId> {
        let mut woken = mem::take(&mut self.journal().woken);
        woken.sort_unstable();
        woken
    }

    fn answered(&mut self, ticket: RowId) -> Option<Grant> {
        self.answer(ticket, PATIENCE).unwrap()
    }
}
