//! How a request gets its grant. Leases and reservations share this path, on every backend.
//!
//! 1. One transaction makes the request. The [table](super::table) grants it, or queues it.
//! 2. A queued request sleeps on its signal, racing its deadline.
//! 3. When the table calls it, another transaction answers the call. That gives the grant, or else
//!    the request goes back to step 2.
//!
//! The future can be dropped at any of these awaits. So from the moment that a transaction has
//! queued or granted the request, an [`UndoOnDrop`] stands ready to take that back.

use std::sync::Arc;

use super::backend::{LockBackend, UndoOnDrop};
use super::events::RequestEvents;
use super::state::{DeferredOp, LockState, RequestOutput};
use super::table::{Grant, LockRequest, RowId, Ticket};
use crate::error::{Code, Error, Result};
use crate::rt::{Deadline, Effect, Epoch, Interrupt, Signal};

const LEASE: &str = "a lease";

/// Makes a request and waits for its grant. The caller must take charge of the grant before it next
/// awaits.
pub(super) async fn obtain(
    backend: &Arc<LockBackend>,
    request: LockRequest,
    deadline: &mut Deadline,
) -> Result<Grant> {
    let (events, timeout) = (RequestEvents::of(&request), deadline.remaining());
    let request = move |state: &mut LockState| state.request(request, timeout);
    let owner = Arc::clone(backend);
    let guard = |reply: RequestOutput| (undo_for(owner, &reply), reply);
    match backend.run_guarded(deadline, Effect::Write, request, guard).await {
        Ok((undo, reply)) => see_through(backend, reply, undo, events, deadline).await,
        Err(error) => Err(refuse(backend, None, error, &events, deadline)),
    }
}

/// What takes a reply back if its caller never sees it.
pub(super) fn undo_for(backend: Arc<LockBackend>, reply: &RequestOutput) -> UndoOnDrop {
    let undo = match reply {
        RequestOutput::Queued(ticket, _) => Some(DeferredOp::Leave(*ticket)),
        RequestOutput::Granted(grant) => {
            (!grant.is_retriable).then_some(DeferredOp::Discard(grant.handle))
        }
    };
    UndoOnDrop::new(backend, undo)
}

/// Goes on from the first transaction's `reply` to the grant.
pub(super) async fn see_through(
    backend: &Arc<LockBackend>,
    reply: RequestOutput,
    mut undo: UndoOnDrop,
    events: RequestEvents,
    deadline: &mut Deadline,
) -> Result<Grant> {
    let grant = match reply {
        RequestOutput::Granted(grant) => grant,
        RequestOutput::Queued(ticket, signal) => {
            events.queued();
            let granted = wait_in_queue(backend, ticket, &signal, deadline).await;
            let (grant, undo_grant) = granted
                .map_err(|error| refuse(backend, Some(ticket.id), error, &events, deadline))?;
            std::mem::replace(&mut undo, undo_grant).disarm();
            grant
        }
    };
    events.granted(grant.fence);
    undo.disarm();
    Ok(grant)
}

async fn wait_in_queue(
    backend: &Arc<LockBackend>,
    ticket: Ticket,
    signal: &Signal,
    deadline: &mut Deadline,
) -> Result<(Grant, UndoOnDrop)> {
    let mut seen = Epoch::default();
    loop {
        seen = deadline.race(signal.after(seen)).await.map_err(|why| why.waiting_for(LEASE))?;
        let (timeout, owner) = (deadline.remaining(), Arc::clone(backend));
        let answer = move |state: &mut LockState| state.answer(ticket.id, timeout);
        let guard = |grant: Option<Grant>| {
            grant.map(|grant| (grant, undo_for(owner, &RequestOutput::Granted(grant))))
        };
        if let Some(granted) = backend.run_guarded(deadline, Effect::Write, answer, guard).await? {
            return Ok(granted);
        }
    }
}

/// Turns running out of time into `busy`. That is right even if a transaction is still running,
/// since a grant that it makes will be undone.
fn refuse(
    backend: &LockBackend,
    ticket: Option<RowId>,
    error: Error,
    events: &RequestEvents,
    deadline: &Deadline,
) -> Error {
    let error = match error.code() {
        Code::OutcomeUnknown if deadline.is_cancelled() => Interrupt::Cancelled.waiting_for(LEASE),
        Code::TimedOut | Code::OutcomeUnknown if deadline.remaining().is_zero() => {
            backend.core().refusal(ticket)
        }
        _ => error,
    };
    events.refused(&error);
    error
}
