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
use std::time::Duration;

use super::backend::{LockBackend, UndoOnDrop};
use super::events::RequestEvents;
use super::op::{LeaseOp, LeaseOutput, expect_output};
use super::table::{Grant, LockRequest, Ticket};
use crate::error::{Code, Error, Result};
use crate::rt::{Clock, Deadline, Epoch, Interrupt, Signal};

const LEASE: &str = "a lease";
/// How long past its deadline a request waits for a server to say what was in its way.
const TIME_TO_EXPLAIN: Duration = Duration::from_millis(250);

/// Makes a request and waits for its grant. The caller must take charge of the grant before it next
/// awaits.
pub(super) async fn obtain(
    backend: &Arc<LockBackend>,
    request: Box<LockRequest>,
    deadline: &mut Deadline,
) -> Result<Grant> {
    let (events, timeout) = (RequestEvents::of(&request), deadline.remaining());
    match backend.run(LeaseOp::Request(request, timeout), deadline).await {
        Ok(first) => await_grant(backend, first, events, deadline).await,
        Err(error) => Err(refuse(backend, None, error, &events, deadline).await),
    }
}

/// Goes on from the output of the first transaction to the grant.
pub(super) async fn await_grant(
    backend: &Arc<LockBackend>,
    (first, mut undo): (LeaseOutput, UndoOnDrop),
    events: RequestEvents,
    deadline: &mut Deadline,
) -> Result<Grant> {
    let grant = match first {
        LeaseOutput::Queued(ticket, signal) => {
            events.queued();
            let (grant, undo_grant) = match wait_in_queue(backend, ticket, &signal, deadline).await
            {
                Ok(granted) => granted,
                Err(error) => {
                    return Err(refuse(backend, Some(ticket), error, &events, deadline).await);
                }
            };
            std::mem::replace(&mut undo, undo_grant).disarm();
            grant
        }
        granted => expect_output!(granted, Granted),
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
        let answer = LeaseOp::Answer(ticket, deadline.remaining());
        if let (LeaseOutput::Granted(grant), undo) = backend.run(answer, deadline).await? {
            return Ok((grant, undo));
        }
    }
}

/// Turns running out of time into `busy`. That is right even if a transaction is still running,
/// since a grant that it makes will be undone.
async fn refuse(
    backend: &Arc<LockBackend>,
    ticket: Option<Ticket>,
    error: Error,
    events: &RequestEvents,
    deadline: &mut Deadline,
) -> Error {
    let error = match error.code() {
        Code::OutcomeUnknown if deadline.is_cancelled() => Interrupt::Cancelled.waiting_for(LEASE),
        Code::TimedOut | Code::OutcomeUnknown if deadline.remaining().is_zero() => {
            // This is boxed so that a request which is granted does not carry room for it.
            Box::pin(explain(backend, ticket, deadline.is_blocking())).await
        }
        _ => error,
    };
    events.refused(&error);
    error
}

async fn explain(backend: &Arc<LockBackend>, ticket: Option<Ticket>, is_blocking: bool) -> Error {
    if let Some(ticket) = ticket.filter(|_| !backend.has_whole_table()) {
        let mut soon = Deadline::new(&Clock::system(), TIME_TO_EXPLAIN, None, is_blocking);
        let explained = backend.run(LeaseOp::Explain(ticket), &mut soon).await.err();
        if let Some(busy) = explained.filter(|error| error.code() == Code::Busy) {
            return busy;
        }
    }
    backend.core().refusal(ticket.map(|ticket| ticket.id))
}
