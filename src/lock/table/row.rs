//! What the table holds. A database stores each row as this JSON, so it is part of the format.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};
use crate::lock::claim::{Claims, Mode};
use crate::report::{Fence, Loss};
use crate::rt::{ShortText, Time};
use crate::secret::Secret;

/// A waiter's place in the queue, or a grant's fence. Both come from one rising counter.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub(crate) struct RowId(pub(crate) u64);

impl RowId {
    pub(super) const FIRST: Self = Self(0);
    /// The place of a request that has not queued: behind everyone.
    pub(super) const LAST: Self = Self(u64::MAX);

    pub(in crate::lock) fn fence(self) -> Fence {
        Fence::new(self.0)
    }
}

impl From<Fence> for RowId {
    fn from(fence: Fence) -> Self {
        Self(fence.get())
    }
}

/// Names one lock manager, or one opening of a database. Unlike a PID, it is never used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ProcessId(pub(crate) u64);

/// Proves that its bearer was granted a lease or a reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handle {
    /// The process tells it from a lease with the same fence in another manager.
    Lease(Fence, ProcessId),
    Reservation(Secret),
}

impl Handle {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Lease(..) => "lease",
            Self::Reservation(_) => "reservation",
        }
    }
}

/// What was requested. It is made in a box and stays there, because it is large, and copying it from
/// its builder into the table and out again would be a quarter of the cost of a lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LockRequest {
    pub(crate) claims: Claims,
    pub(crate) ttl: Duration,
    pub(in crate::lock) owner: Option<ShortText>,
    pub(in crate::lock) purpose: Option<Box<str>>,
    pub(crate) reservation: Option<Box<ReservationSecrets>>,
}

/// What a reservation has and a lease has not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReservationSecrets {
    pub(crate) id: Secret,
    pub(crate) group: Option<Secret>,
    /// The same for every attempt with the same owner, claims and retry key.
    pub(crate) retry: Option<Secret>,
}

thread_local! {
    /// The last simple request that ended on this thread. The next one is written over it.
    static SPARE_REQUEST: Cell<Option<Box<LockRequest>>> = const { Cell::new(None) };
}

impl LockRequest {
    /// A request for one key, which allocates nothing if one has been [recycled](Self::recycle).
    #[inline]
    pub(in crate::lock) fn for_key(key: &str, mode: Mode) -> Result<Box<Self>> {
        let Ok(Some(mut request)) = SPARE_REQUEST.try_with(Cell::take) else {
            return Claims::one(key, mode).map(Self::new);
        };
        request.claims.replace_only(key, mode)?;
        (request.ttl, request.owner, request.purpose) = (Duration::ZERO, None, None);
        Ok(request)
    }

    #[inline]
    pub(super) fn recycle(self: Box<Self>) {
        if self.claims.len() == 1 && self.reservation.is_none() {
            // This fails only while the thread is ending.
            let _ = SPARE_REQUEST.try_with(|spare| spare.set(Some(self)));
        }
    }

    /// A request whose TTL is still to be set.
    pub(in crate::lock) fn new(claims: Claims) -> Box<Self> {
        Box::new(Self {
            claims,
            ttl: Duration::ZERO,
            owner: None,
            purpose: None,
            reservation: None,
        })
    }

    pub(super) fn retry(&self) -> Option<Secret> {
        self.reservation.as_ref()?.retry
    }

    pub(super) fn reservation_id(&self) -> Option<Secret> {
        self.reservation.as_ref().map(|secrets| secrets.id)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LeaseRow {
    Waiting(Waiting),
    Held(Held),
    Lost(Lost),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Waiting {
    #[serde(rename = "ask")]
    pub(super) request: Box<LockRequest>,
    pub(super) process: ProcessId,
    pub(super) since: Time,
    #[serde(rename = "turn", deserialize_with = "stored_wait_state")]
    pub(super) state: WaitState,
}

impl Waiting {
    pub(super) fn is_asleep(&self) -> bool {
        matches!(self.state, WaitState::Asleep(_))
    }
}

/// Whether a waiter should be acting, and when it is passed over if it has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WaitState {
    /// It is blocked. It ought to have left by this time, which is a little past its deadline.
    Asleep(Time),
    /// It has been woken to take its grant, and ought to have by this time.
    Called(Time),
    /// It keeps its place, but holds nobody back until it acts.
    PassedOver,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Held {
    #[serde(rename = "ask")]
    pub(super) request: Box<LockRequest>,
    /// Who was granted it. A reservation does not depend on that process.
    pub(super) process: ProcessId,
    pub(super) expires_at: Time,
    /// When it was granted, if that is known.
    pub(super) since: Option<Time>,
    /// The fenced work in progress, which keeps the claims from being granted to anyone else.
    pub(super) pins: Vec<PinId>,
    /// Set if it has ended, and is still here only for its pins.
    pub(super) ended: Option<Loss>,
}

impl Held {
    pub(super) fn new(expires_at: Time, request: Box<LockRequest>, process: ProcessId) -> Self {
        Self { request, process, expires_at, since: None, pins: Vec::new(), ended: None }
    }

    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.ended.is_none()
    }

    /// The process that it ends with, unless it is a reservation or has ended.
    pub(super) fn bound_to(&self) -> Option<ProcessId> {
        (self.request.reservation.is_none() && self.is_live()).then_some(self.process)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PinId {
    pub(super) process: ProcessId,
    pub(crate) serial: RowId,
}

/// Why a grant ended, kept for a holder that has yet to find out.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lost {
    pub(super) loss: Loss,
    pub(super) process: ProcessId,
    pub(super) reservation: Option<Secret>,
    /// Orders the losses, so that the oldest is forgotten first.
    pub(super) serial: RowId,
}

/// A state that a later release has stored is read as one that holds nobody back.
fn stored_wait_state<'de, D: serde::Deserializer<'de>>(state: D) -> Result<WaitState, D::Error> {
    let state = serde_json::Value::deserialize(state)?;
    Ok(WaitState::deserialize(state).unwrap_or(WaitState::PassedOver))
}

impl LeaseRow {
    /// Gives `None` for a kind of row that only a later release knows. Such a row is left as it is. If
    /// ignoring it were unsafe, that release would have listed a feature which this one lacks.
    pub(in crate::lock) fn decode(RowId(id): RowId, json: &str) -> Result<Option<Self>> {
        // The parser's message could quote a secret.
        serde_json::from_str(json).map(Some).or_else(|_| {
            let kinds: BTreeMap<String, IgnoredAny> =
                serde_json::from_str(json).unwrap_or_default();
            match kinds.keys().map(String::as_str).collect::<Vec<_>>()[..] {
                [kind] if !matches!(kind, "waiting" | "held" | "lost") => Ok(None),
                _ => {
                    Err(Error::new(Code::Corrupt, format!("lease {id} in the database is damaged")))
                }
            }
        })
    }

    /// When this row changes by the passing of time alone.
    #[inline]
    pub(super) fn due(&self) -> Option<Time> {
        let due = match self {
            Self::Waiting(Waiting {
                state: WaitState::Asleep(at) | WaitState::Called(at), ..
            }) => Some(*at),
            Self::Held(held) if held.is_live() => Some(held.expires_at),
            _ => None,
        };
        due.filter(|&at| at != Time::NEVER)
    }

    /// Moves each of the row's times back by `step`.
    pub(super) fn rewind(&mut self, step: Duration) {
        match self {
            Self::Waiting(Waiting { since, state, .. }) => {
                *since = since.rewound(step);
                if let WaitState::Asleep(at) | WaitState::Called(at) = state {
                    *at = at.rewound(step);
                }
            }
            Self::Held(Held { expires_at, since, .. }) => {
                *expires_at = expires_at.rewound(step);
                *since = since.map(|since| since.rewound(step));
            }
            Self::Lost(_) => {}
        }
    }

    /// Whether this is a lease that the crate holds for itself.
    pub(in crate::lock) fn is_internal_lease(&self) -> bool {
        matches!(self, Self::Held(held) if held.request.claims.are_internal())
    }

    /// The processes whose death changes this row.
    pub(super) fn depends_on(&self) -> impl Iterator<Item = ProcessId> {
        let (own, pins) = match self {
            Self::Waiting(waiting) => (Some(waiting.process), &[][..]),
            Self::Held(held) => (held.bound_to(), &held.pins[..]),
            Self::Lost(_) => (None, &[][..]),
        };
        own.into_iter().chain(pins.iter().map(|pin| pin.process))
    }
}
