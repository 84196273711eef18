//! Lease operations as `leasehold_run_lease_ops` takes them, and its answers.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::connection::bigint;
use super::names::{GrantName, KeyPath};
use super::server::random_id;
use crate::error::{Error, Result};
use crate::lock::{Claims, DeferredOp, LeaseOp, LeaseRow, Mode, RowId, Ticket};
use crate::report::{Fence, Loss};
use crate::rt::Time;
use crate::secret::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ServerOpKind {
    Request,
    Answer,
    Explain,
    Leave,
    Check,
    Renew,
    Extend,
    Pin,
    Unpin,
    End,
    Discard,
    ReleaseGroup,
    Holders,
    Waiters,
    Conflicts,
    Poll,
    IsNeeded,
    Reap,
    Abandon,
}

/// One operation. Each kind uses the fields that it needs, and spans of time are in nanoseconds.
#[derive(Clone, Serialize)]
pub(super) struct ServerOp {
    pub(super) kind: ServerOpKind,
    #[serde(flatten)]
    pub(super) grant: GrantName,
    /// How long to wait, or to renew for.
    span: Option<i64>,
    /// Names a pin.
    serial: Option<i64>,
    loss: Option<String>,
    request: Option<String>,
    ttl: Option<i64>,
    pub(super) paths: Vec<KeyPath>,
    exclusive: Vec<bool>,
    internal: bool,
    group_secret: Option<Secret>,
    retry_secret: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ServerVerdict {
    Granted,
    Waiting,
    Busy,
    TooManyReservations,
    TooManyWaiters,
    Needed,
}

#[derive(Deserialize)]
pub(super) struct OpAnswer {
    pub(super) now: Time,
    pub(super) verdict: Option<ServerVerdict>,
    /// The id that a new row or pin was given.
    pub(super) id: Option<RowId>,
    /// The rows that the operation was decided on.
    pub(super) rows: Vec<(RowId, LeaseRow)>,
    /// For a poll, all of this process's waiters and live leases.
    pub(super) tickets: HashSet<RowId>,
}

impl ServerOp {
    pub(super) fn on(kind: ServerOpKind, grant: impl Into<GrantName>) -> Self {
        Self {
            kind,
            grant: grant.into(),
            span: None,
            serial: None,
            loss: None,
            request: None,
            ttl: None,
            paths: Vec::new(),
            exclusive: Vec::new(),
            internal: false,
            group_secret: None,
            retry_secret: None,
        }
    }

    pub(super) fn of_kind(kind: ServerOpKind) -> Self {
        Self::on(kind, GrantName::default())
    }

    /// `waiters` has the keys of each waiter in this process.
    pub(super) fn of(op: &LeaseOp, waiters: &HashMap<RowId, Vec<KeyPath>>) -> Result<Self> {
        use ServerOpKind as Kind;
        Ok(match op {
            LeaseOp::Request(request, timeout) => {
                let secrets = request.reservation.as_deref();
                let secret = secrets.map(|secrets| secrets.id);
                Self {
                    span: nanos(*timeout),
                    request: Some(serde_json::to_string(request).map_err(Error::other)?),
                    ttl: nanos(request.ttl),
                    group_secret: secrets.and_then(|secrets| secrets.group),
                    retry_secret: secrets.and_then(|secrets| secrets.retry),
                    grant: GrantName { secret, ..GrantName::default() },
                    ..Self::with_claims(Kind::Request, &request.claims)
                }
            }
            LeaseOp::Answer(ticket, timeout) => {
                let paths = waiters.get(&ticket.id).cloned().unwrap_or_default();
                Self { span: nanos(*timeout), paths, ..Self::on(Kind::Answer, *ticket) }
            }
            LeaseOp::Explain(ticket) => Self::on(Kind::Explain, *ticket),
            LeaseOp::Renew(handle, ttl) => {
                Self { span: ttl.and_then(nanos), ..Self::on(Kind::Renew, *handle) }
            }
            LeaseOp::Release(handle) => Self::on(Kind::End, *handle),
            LeaseOp::ReleaseGroup(group) => {
                Self { group_secret: Some(*group), ..Self::of_kind(Kind::ReleaseGroup) }
            }
            LeaseOp::Revoke(fence, reason) => {
                let loss = serde_json::to_string(&Loss::Revoked { reason: reason.clone() });
                Self { loss: Some(loss.map_err(Error::other)?), ..Self::on(Kind::End, *fence) }
            }
            LeaseOp::CheckWrite(handle, _) | LeaseOp::TimeLeft(handle) => {
                Self::on(Kind::Check, *handle)
            }
            LeaseOp::Pin(handle) => {
                Self { serial: Some(random_id()?.max(1)), ..Self::on(Kind::Pin, *handle) }
            }
            LeaseOp::Holders(Some(claims), _) => Self::with_claims(Kind::Conflicts, claims),
            LeaseOp::Holders(None, _) => Self::of_kind(Kind::Holders),
            LeaseOp::Waiters(_) => Self::of_kind(Kind::Waiters),
        })
    }

    pub(super) fn of_deferred(op: &DeferredOp) -> Self {
        match *op {
            DeferredOp::Discard(handle) => Self::on(ServerOpKind::Discard, handle),
            DeferredOp::Leave(ticket) => Self::on(ServerOpKind::Leave, ticket),
            DeferredOp::Extend(handle, span) => {
                Self { span: nanos(span), ..Self::on(ServerOpKind::Extend, handle) }
            }
            DeferredOp::Unpin(fence, pin) => {
                Self { serial: Some(bigint(pin.serial.0)), ..Self::on(ServerOpKind::Unpin, fence) }
            }
        }
    }

    fn with_claims(kind: ServerOpKind, claims: &Claims) -> Self {
        Self {
            paths: claims.iter().map(|claim| KeyPath::of(&claim.key)).collect(),
            exclusive: claims.iter().map(|claim| claim.mode == Mode::Exclusive).collect(),
            internal: claims.are_internal(),
            ..Self::of_kind(kind)
        }
    }
}

fn nanos(span: Duration) -> Option<i64> {
    Some(bigint(span.as_nanos()))
}

impl From<Ticket> for GrantName {
    fn from(Ticket { id, process }: Ticket) -> Self {
        Self { id: Some(bigint(id.0)), process: Some(bigint(process.0)), secret: None }
    }
}

impl From<Fence> for GrantName {
    fn from(fence: Fence) -> Self {
        Self { id: Some(bigint(fence.get())), ..Self::default() }
    }
}
