//! The way from a request to its grant, which leases and reservations share.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::backend::Backend;
use super::ledger::{Access, Errand};
use super::lobby::{Answer, Place, RootHash};
use super::subject::Subject;
use super::table::{Ask, Grant, RowId, Step};
use crate::error::{Code, Error, Result};
use crate::rt::{Deadline, Effect, Epoch, Interrupt, Signal};

/// Sends an errand when dropped, unless it has been called off.
#[derive(Debug)]
pub(crate) struct Undo {
    backend: Arc<Backend>,
    errand: Option<Errand>,
}

impl Undo {
    pub(super) fn new(backend: Arc<Backend>, errand: Errand) -> Self {
        Self { backend, errand: Some(errand) }
    }

    fn call_off(mut self) {
        self.errand = None;
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Some(errand) = self.errand {
            self.backend.send(errand);
        }
    }
}

/// A step, which is undone if its caller never sees it.
fn guarded(backend: Arc<Backend>, step: Step) -> (Step, Undo) {
    let errand = match step {
        Step::Queued(ticket, process) => Some(Errand::Leave(ticket, process)),
        Step::Granted(grant) => (!grant.is_retriable).then_some(Errand::Discard(grant.handle)),
    };
    (step, Undo { backend, errand })
}

/// Waits for a grant, and gives its root if it is in the lobby. The caller must take charge of it
/// before it next awaits.
pub(super) async fn obtain(
    backend: &Arc<Backend>,
    ask: Ask,
    deadline: &mut Deadline,
) -> Result<(Grant, Option<RootHash>)> {
    let who = Subject::of(&ask);
    let mut root = None;
    let granted = match enter_lobby(backend, ask, deadline) {
        Entered::Granted(granted, at) => {
            root = Some(at);
            Ok(granted)
        }
        Entered::Queued(place, undo) => {
            who.queued();
            root = Some(place.root);
            let granted = wait_in_line(backend, place, deadline).await;
            granted.inspect(|_| undo.call_off())
        }
        // Boxed, so that those who stay in the lobby do not allocate room for it.
        Entered::Refused(ask) => Box::pin(ask_table(backend, ask, &who, deadline)).await,
    };
    let (grant, undo) = granted.inspect_err(|error| who.refused(error))?;
    who.granted(grant.fence);
    undo.call_off();
    Ok((grant, root))
}

/// A grant that is undone unless its caller takes charge of it.
type Granted = (Grant, Undo);

fn granted(backend: Arc<Backend>, grant: Grant) -> Granted {
    (grant, guarded(backend, Step::Granted(grant)).1)
}

enum Entered {
    Granted(Granted, RootHash),
    Queued(Place, Undo),
    Refused(Ask),
}

fn enter_lobby(backend: &Arc<Backend>, ask: Ask, deadline: &Deadline) -> Entered {
    let Some((lobby, ledger, process)) = backend.lobby() else { return Entered::Refused(ask) };
    let now = ledger.clock.now();
    // A waiter in a line sets no alarm, so it would not learn that there is no timer.
    let may_queue = deadline.at() > now;
    match lobby.door(&ask) {
        Some(door) if door.is_vacant() => {
            let expires_at = now + ask.ttl;
            let (fence, root) = door.grant(ask, expires_at);
            let grant = Grant::of_lease(fence, process);
            Entered::Granted(granted(Arc::clone(backend), grant), root)
        }
        Some(door) if may_queue && door.has_line_for(&ask) => {
            let (place, followup) = door.join_line(ask, now, deadline.at());
            let undo = Undo::new(Arc::clone(backend), Errand::Leave(place.ticket, process));
            ledger.follow_up(followup);
            Entered::Queued(place, undo)
        }
        _ => Entered::Refused(ask),
    }
}

/// The line moves into the table when the deadline passes, so only the signal is watched here.
async fn wait_in_line(
    backend: &Arc<Backend>,
    place: Place,
    deadline: &mut Deadline,
) -> Result<Granted> {
    let turn = poll_fn(|cx| {
        let Some((lobby, ledger, process)) = backend.lobby() else { return Poll::Ready(None) };
        match lobby.answer(place, &mut Some(cx.waker().clone()), &ledger.clock) {
            Answer::Granted(fence, followup) => {
                let granted = granted(Arc::clone(backend), Grant::of_lease(fence, process));
                ledger.follow_up(followup);
                Poll::Ready(Some(granted))
            }
            Answer::NotYet => Poll::Pending,
            Answer::Tabled => Poll::Ready(None),
        }
    });
    match deadline.unless_cancelled(turn).await.map_err(|why| why.waiting_for("a lease"))? {
        Some(granted) => Ok(granted),
        None => Box::pin(follow_line(backend, place.ticket, deadline)).await,
    }
}

/// Goes on waiting in the table.
async fn follow_line(
    backend: &Arc<Backend>,
    ticket: RowId,
    deadline: &mut Deadline,
) -> Result<Granted> {
    let (signal, ledger) = (Arc::new(Signal::default()), backend.ledger());
    ledger.transact(&mut ledger.sequel(), |access| access.listen(ticket, Arc::clone(&signal)));
    let granted = await_turn(backend, ticket, &signal, deadline).await;
    granted.map_err(|error| refusal(backend, Some(ticket), error, deadline))
}

async fn ask_table(
    backend: &Arc<Backend>,
    ask: Ask,
    who: &Subject,
    deadline: &mut Deadline,
) -> Result<Granted> {
    let signal = Arc::new(Signal::default());
    let (patience, listener, guard) =
        (deadline.remaining(), Arc::clone(&signal), Arc::clone(backend));
    let request = move |access: &mut Access<'_>| access.request(ask, patience, listener);
    let first = backend.run(deadline, Effect::Write, request, |step| guarded(guard, step)).await;
    match first.map_err(|error| refusal(backend, None, error, deadline))? {
        (Step::Granted(grant), undo) => Ok((grant, undo)),
        (Step::Queued(ticket, _), undo) => {
            who.queued();
            let granted = await_turn(backend, ticket, &signal, deadline).await;
            let granted = granted.map_err(|error| refusal(backend, Some(ticket), error, deadline));
            granted.inspect(|_| undo.call_off())
        }
    }
}

async fn await_turn(
    backend: &Arc<Backend>,
    ticket: RowId,
    signal: &Signal,
    deadline: &mut Deadline,
) -> Result<Granted> {
    let mut seen = Epoch::default();
    loop {
        seen = deadline.race(signal.after(seen)).await.map_err(|why| why.waiting_for("a lease"))?;
        let (patience, guard) = (deadline.remaining(), Arc::clone(backend));
        let answer = move |access: &mut Access<'_>| access.answer(ticket, patience);
        let guard = |grant: Option<Grant>| grant.map(|grant| granted(guard, grant));
        if let Some(granted) = backend.run(deadline, Effect::Write, answer, guard).await? {
            return Ok(granted);
        }
    }
}

/// Turns running out of time into `busy`. A grant that comes after all is undone.
///
/// This reads the table as it stands and starts no transaction, since there is no time left.
fn refusal(backend: &Backend, ticket: Option<RowId>, error: Error, deadline: &Deadline) -> Error {
    match error.code() {
        Code::OutcomeUnknown if deadline.is_cancelled() => {
            Interrupt::Cancelled.waiting_for("a lease")
        }
        Code::TimedOut | Code::OutcomeUnknown if deadline.remaining().is_zero() => {
            backend.ledger().refusal(ticket)
        }
        _ => error,
    }
}
