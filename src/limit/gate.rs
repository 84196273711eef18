//! The rules of [`Turns`] behind a lock and on a clock: what a limiter and a pool share.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::owners::{Name, OwnerId, Ticket};
use super::turns::{Answer, Caps, LimiterStats, Turns};
use crate::error::{Code, Error, Result};
use crate::request::Options;
use crate::rt::sync::{Mutex, MutexGuard, Wakes};
use crate::rt::{Clock, Deadline, Interrupt, RESPONSE_TIME};

pub(super) struct Gate {
    pub(super) caps: Caps,
    pub(super) clock: Clock,
    /// What callers wait for, such as "a permit".
    what: &'static str,
    state: Mutex<State>,
    timer: crate::rt::Timer,
}

struct State {
    turns: Turns,
    /// Whether the reminder will ring, no later than any offer lapses.
    watched: bool,
}

/// How a call got in. A permit is the caller's to [`release`](Gate::release).
pub(super) enum Entry {
    Granted(OwnerId),
    Queued(Place),
}

impl Gate {
    pub(super) fn new(caps: Caps, clock: Clock, what: &'static str) -> Arc<Self> {
        let state = Mutex::new(State { turns: Turns::new(caps), watched: false });
        Arc::new_cyclic(|gate: &std::sync::Weak<Self>| {
            let gate = gate.clone();
            let timer = clock.timer(move || gate.upgrade().iter().for_each(Self::pass_over));
            Self { caps, clock, what, state, timer }
        })
    }

    pub(super) fn stats(&self) -> LimiterStats {
        self.state.lock().turns.stats()
    }

    #[inline]
    pub(super) fn enter(self: &Arc<Self>, name: &Name, options: &Options) -> Result<Entry> {
        let mut state = self.state.lock();
        match state.turns.take(name) {
            Ok(owner) => Ok(Entry::Granted(owner)),
            Err(owner) => self.queue(state, owner, name, options).map(Entry::Queued),
        }
    }

    /// Takes a permit for no owner, if one is free.
    pub(super) fn set_aside(&self) -> bool {
        self.state.lock().turns.set_aside()
    }

    #[inline]
    pub(super) fn release(self: &Arc<Self>, owner: Option<OwnerId>) {
        let mut state = self.state.lock();
        state.turns.release(owner);
        if state.turns.has_waiters() {
            self.hand_over(state);
        }
    }

    #[cold]
    fn queue(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        owner: OwnerId,
        name: &Name,
        options: &Options,
    ) -> Result<Place> {
        let crowd = self.crowd(&state.turns, owner, name);
        if options.timeout == Some(Duration::ZERO) {
            state.turns.give_up(owner);
            drop(state);
            return Err(Interrupt::TimedOut(Duration::ZERO).waiting_for(crowd));
        }
        let mut wakes = Wakes::default();
        let ticket = state.turns.join(owner, &mut wakes);
        drop(state);
        let ticket = Some(ticket.ok_or_else(|| crowd.refusal())?);
        let place = Place { gate: Arc::clone(self), ticket, owner };
        event!(DEBUG, owner = ?name, ahead = crowd.stats.waiting, "waiting for {}", self.what);
        Ok(place)
    }

    /// Offers the free permits, unlocks, and sees to it that an offer which is ignored will lapse.
    #[cold]
    fn hand_over(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        let mut wakes = Wakes::default();
        let now = self.clock.now();
        state.turns.offer(now, &mut wakes);
        let lapse = if state.watched { None } else { state.turns.next_lapse() };
        state.watched |= lapse.is_some();
        drop(state);

        let Some(lapse) = lapse else { return };
        // An offer that is yet to be made may lapse sooner than those that stand.
        if self.timer.schedule(lapse.min(now + RESPONSE_TIME)).is_err() {
            // The waiters report that there is no timer. The next hand-over tries again.
            self.state.lock().watched = false;
        }
    }

    fn pass_over(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.watched = false;
        let waiters = state.turns.pass_over(self.clock.now());
        self.hand_over(state);
        if waiters > 0 {
            event!(WARN, waiters, "passed over unpolled waiters for {}", self.what);
        }
    }

    fn crowd<'a>(&'a self, turns: &Turns, owner: OwnerId, name: &'a Name) -> Crowd<'a> {
        Crowd { gate: self, name, own: turns.held_by(owner), stats: turns.stats() }
    }
}

/// A call's place in the queue, which it leaves when this is dropped.
pub(super) struct Place {
    gate: Arc<Gate>,
    /// Gone once the permit has been taken.
    ticket: Option<Ticket>,
    owner: OwnerId,
}

impl Place {
    /// Waits for the permit, which is then the caller's to [`release`](Gate::release).
    pub(super) async fn granted(mut self, name: &Name, deadline: &mut Deadline) -> Result<OwnerId> {
        let interrupt = match deadline.race(poll_fn(|cx| self.poll(cx))).await {
            Ok(Some(owner)) => return Ok(owner),
            Ok(None) => None,
            Err(interrupt) => Some(interrupt),
        };
        let mut state = self.gate.state.lock();
        if let Some(Interrupt::TimedOut(_)) = interrupt {
            state.turns.give_up(self.owner);
        }
        let crowd = self.gate.crowd(&state.turns, self.owner, name);
        drop(state);
        Err(match interrupt {
            Some(interrupt) => interrupt.waiting_for(crowd),
            None => crowd.refusal(),
        })
    }

    /// Ready with `None` if the call was displaced.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<OwnerId>> {
        let ticket = self.ticket.expect("polled after completion");
        let mut waker = Some(cx.waker().clone());
        let mut wakes = Wakes::default();
        let mut state = self.gate.state.lock();
        let answer = state.turns.poll(ticket, &mut waker, self.gate.clock.now(), &mut wakes);
        self.gate.hand_over(state);
        match answer {
            Answer::Waiting => Poll::Pending,
            Answer::Displaced => Poll::Ready(None),
            Answer::Granted(owner) => {
                self.ticket = None;
                Poll::Ready(Some(owner))
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut state = self.gate.state.lock();
        // Bound to a name so that its destructor runs after the lock is released.
        let _waker = state.turns.leave(ticket);
        self.gate.hand_over(state);
    }
}

/// What a call wanted and what was in its way, for an error.
struct Crowd<'a> {
    gate: &'a Gate,
    name: &'a Name,
    own: usize,
    stats: LimiterStats,
}

impl Crowd<'_> {
    fn refusal(&self) -> Error {
        let what = self.gate.what;
        event!(DEBUG, owner = ?self.name, waiting = self.stats.waiting, "refused {what}");
        if self.gate.caps.width() == 0 {
            return Error::new(Code::LimitExceeded, format!("cannot have {what}: the limit is 0"))
                .with_next_step("Ask the operator to raise the limit.");
        }
        Error::new(Code::LimitExceeded, format!("the queue is full for {self}"))
            .with_next_step("Let your earlier calls finish, then try again with fewer at once.")
    }
}

impl fmt::Display for Crowd<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gate: Gate { what, caps, .. }, name, own, stats } = self;
        let (in_use, waiting, total, width) =
            (stats.in_use, stats.waiting, caps.total, caps.width());
        write!(f, "{what} ({in_use} of {total} in use, {waiting} waiting; ")?;
        write!(f, "{name:?} holds {own} and may hold {width})")
    }
}
