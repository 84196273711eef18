//! The way from a request to its grant, which leases and reservations share.

use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use super::claim::Claims;
use super::ledger::{Access, Errand};
use super::policy::{Policy, check_ttl};
use super::table::{Ask, Grant, RowId, Step};
use crate::error::{Code, Error, Result};
use crate::request::{Deadline, Effect, Epoch, Interrupt, Options, Signal};

/// The options of a request for a lease or a reservation.
pub(super) struct Terms {
    /// The first input that was refused takes its place.
    pub(super) ask: Result<Ask>,
    pub(super) ttl: Option<Duration>,
    pub(super) policy: Policy,
}

impl Terms {
    #[inline]
    pub(super) fn new(claims: Result<Claims>) -> Self {
        let policy = Policy::default();
        Self { ask: claims.map(|claims| Ask::new(claims, policy.ttl())), ttl: None, policy }
    }

    /// Hands a setter's input to `set`, or keeps its error for when the request is made.
    pub(super) fn set<T>(&mut self, input: Result<Option<T>>, set: impl FnOnce(&mut Ask, T)) {
        match (&mut self.ask, input) {
            (Ok(ask), Ok(Some(input))) => set(ask, input),
            (Ok(_), Err(error)) => self.ask = Err(error),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn finish(self, options: &mut Options) -> Result<Ask> {
        options.timeout.get_or_insert(self.policy.timeout());
        let mut ask = self.ask?;
        ask.ttl = check_ttl(self.ttl.unwrap_or(self.policy.ttl()))?;
        Ok(ask)
    }
}

/// Gives a request with a field `terms: Terms` the setters for it.
macro_rules! terms {
    ($request:ty) => {
        impl $request {
            /// Names who is asking, for listings and for others' errors.
            ///
            /// It is only a label: two requests of one owner exclude each other like any two.
            pub fn owner(mut self, owner: impl $crate::request::OptionalText) -> Self {
                let owner = $crate::request::label("the owner", owner);
                self.terms.set(owner, |ask, owner| ask.owner = Some(owner));
                self
            }

            /// Says what it is for, for listings and for others' errors.
            pub fn purpose(mut self, purpose: impl $crate::request::OptionalText) -> Self {
                let purpose = $crate::request::label("the purpose", purpose);
                self.terms.set(purpose, |ask, purpose| ask.purpose = Some(purpose));
                self
            }

            /// Sets how long it lasts from its grant: 30 s by default.
            pub fn ttl(mut self, ttl: impl Into<Option<std::time::Duration>>) -> Self {
                self.terms.ttl = ttl.into().or(self.terms.ttl);
                self
            }

            /// Sets the TTL and the timeout, except where their own setters do.
            pub fn policy(mut self, policy: impl Into<Option<$crate::lock::Policy>>) -> Self {
                self.terms.policy = policy.into().unwrap_or(self.terms.policy);
                self
            }
        }
    };
}

pub(super) use terms;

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

/// Waits for a grant. The caller must take charge of it before it next awaits.
pub(super) async fn obtain(
    backend: &Arc<Backend>,
    ask: Ask,
    deadline: &mut Deadline,
) -> Result<Grant> {
    #[cfg(feature = "tracing")]
    let who = ask.subject(tracing::Level::DEBUG);
    let refused = |ticket, error, deadline: &Deadline| {
        let error = refusal(backend, ticket, error, deadline);
        event!(DEBUG, owner = who.owner(), key = who.key(), code = %error.code(), "lease refused");
        error
    };
    let signal = Arc::new(Signal::default());
    let (patience, listener, guard) =
        (deadline.remaining(), Arc::clone(&signal), Arc::clone(backend));
    let request = move |access: &mut Access<'_>| access.request(ask, patience, listener);
    let first = backend.run(deadline, Effect::Write, request, |step| guarded(guard, step)).await;
    let (step, undo) = first.map_err(|error| refused(None, error, deadline))?;

    let grant = match step {
        Step::Granted(grant) => grant,
        Step::Queued(ticket, _) => {
            event!(DEBUG, owner = who.owner(), key = who.key(), "lease queued");
            let granted = await_turn(backend, ticket, &signal, deadline).await;
            granted.map_err(|error| refused(Some(ticket), error, deadline))?
        }
    };
    event!(DEBUG, owner = who.owner(), key = who.key(), fence = grant.fence.get(), "lease granted");
    undo.call_off();
    Ok(grant)
}

async fn await_turn(
    backend: &Arc<Backend>,
    ticket: RowId,
    signal: &Signal,
    deadline: &mut Deadline,
) -> Result<Grant> {
    let mut seen = Epoch::default();
    loop {
        seen = deadline.race(signal.after(seen)).await.map_err(|why| why.waiting_for("a lease"))?;
        let (patience, guard) = (deadline.remaining(), Arc::clone(backend));
        let answer = move |access: &mut Access<'_>| access.answer(ticket, patience);
        let guard = |grant: Option<Grant>| {
            grant.map(|grant| (grant, guarded(guard, Step::Granted(grant)).1))
        };
        if let Some((grant, undo)) = backend.run(deadline, Effect::Write, answer, guard).await? {
            undo.call_off();
            return Ok(grant);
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
