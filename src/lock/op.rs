//! Everything that a caller can ask of the lease table, as plain data.
//!
//! Being data, an operation can be queued for a transaction or sent to a server.

use std::sync::Arc;
use std::time::Duration;

use super::claim::Claims;
use super::table::{Grant, Handle, LockRequest, PinId, Ticket};
use crate::key::Key;
use crate::report::{Fence, Holder, Waiter};
use crate::rt::{Effect, Signal, TimeLimit};
use crate::secret::Secret;

/// An operation whose caller waits for its [`LeaseOutput`].
#[derive(Debug)]
pub(crate) enum LeaseOp {
    /// Makes a request that may wait this long.
    Request(Box<LockRequest>, Duration),
    /// Answers a call, for a waiter that may wait this much longer.
    Answer(Ticket, Duration),
    /// Fails with the `busy` error that names what is in a waiter's way.
    Explain(Ticket),
    Renew(Handle, Option<Duration>),
    /// Checks that a grant is live, and gives how long it has left.
    TimeLeft(Handle),
    Release(Handle),
    ReleaseGroup(Secret),
    Revoke(Fence, String),
    /// Checks that a grant allows a write to these keys.
    CheckWrite(Handle, Vec<Key>),
    Pin(Handle),
    /// Lists every holder, or those that conflict with some claims.
    Holders(Option<Claims>, TimeLimit),
    Waiters(TimeLimit),
}

#[derive(Debug)]
pub(crate) enum LeaseOutput {
    Granted(Grant),
    /// The signal fires whenever the waiter should answer.
    Queued(Ticket, Arc<Signal>),
    StillWaiting,
    TimeLeft(Duration),
    /// How many grants have been ended.
    Ended(u64),
    MayWrite(Fence),
    Pinned(Fence, PinId),
    Holders(Vec<Holder>),
    Waiters(Vec<Waiter>),
}

/// The output of a request. It is a type of its own because a caller in one process gets it without a
/// [`LeaseOutput`], which is too large to stay in registers.
#[derive(Debug)]
pub(super) enum Admission<G = Grant> {
    Granted(G),
    Queued(Ticket, Arc<Signal>),
}

impl Admission {
    #[inline]
    pub(super) fn map<G>(self, keep: impl FnOnce(Grant) -> G) -> Admission<G> {
        match self {
            Self::Granted(grant) => Admission::Granted(keep(grant)),
            Self::Queued(ticket, signal) => Admission::Queued(ticket, signal),
        }
    }
}

impl From<Admission> for LeaseOutput {
    fn from(admission: Admission) -> Self {
        match admission {
            Admission::Granted(grant) => Self::Granted(grant),
            Admission::Queued(ticket, signal) => Self::Queued(ticket, signal),
        }
    }
}

/// An operation that nobody waits for, such as the release of a lease that was dropped. It cannot
/// fail, and making it twice is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeferredOp {
    Discard(Handle),
    Leave(Ticket),
    Unpin(Fence, PinId),
    Extend(Handle, Duration),
}

impl LeaseOp {
    /// What it means if the operation runs and its caller never hears how it went.
    pub(crate) fn effect(&self) -> Effect {
        match self {
            Self::Request(..) | Self::Answer(..) | Self::Renew(..) => Effect::Write,
            Self::Release(_) | Self::ReleaseGroup(_) | Self::Revoke(..) => Effect::Write,
            Self::Explain(_) | Self::CheckWrite(..) | Self::Pin(_) => Effect::None,
            Self::TimeLeft(_) | Self::Holders(..) | Self::Waiters(_) => Effect::None,
        }
    }
}

impl LeaseOutput {
    /// What gives back the grant, place or pin that this stands for, if its caller never sees it.
    pub(super) fn undo(&self) -> Option<DeferredOp> {
        match *self {
            Self::Granted(grant) if !grant.is_retriable => Some(DeferredOp::Discard(grant.handle)),
            Self::Queued(ticket, _) => Some(DeferredOp::Leave(ticket)),
            Self::Pinned(fence, pin) => Some(DeferredOp::Unpin(fence, pin)),
            _ => None,
        }
    }
}

/// Takes a value out of the one kind of [`LeaseOutput`] that an operation gives.
macro_rules! expect_output {
    ($output:expr, $variant:ident) => {
        match $output {
            $crate::lock::op::LeaseOutput::$variant(value) => value,
            other => unreachable!("an operation gave another's output: {other:?}"),
        }
    };
}

pub(super) use expect_output;
