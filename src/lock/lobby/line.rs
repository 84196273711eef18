//! Exclusive requests for one key, which are served in the order in which they came.

use std::collections::VecDeque;
use std::task::Waker;

use crate::key::Key;
use crate::lock::table::{Ask, RowId, Table};
use crate::rt::Time;

#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) ticket: RowId,
    pub(super) ask: Ask,
    pub(super) since: Time,
    pub(super) gives_up_at: Time,
    pub(super) waker: Option<Waker>,
}

#[derive(Debug)]
pub(super) struct Line {
    /// Never empty, and in the order of their tickets.
    pub(super) waiters: VecDeque<Waiter>,
    pub(super) awaited: Awaited,
}

/// What has to happen next for a line to move, and by when.
#[derive(Clone, Copy, Debug)]
pub(super) enum Awaited {
    /// The holder lets go.
    Release(Time),
    /// The first waiter, who has been called, takes its grant.
    Answer(Time),
}

impl Line {
    pub(super) fn key(&self) -> &Key {
        &self.waiters[0].ask.claims[0].key
    }

    pub(super) fn position(&self, ticket: RowId) -> Option<usize> {
        // A waiter looks when it has just joined, and when it has been called.
        let ends = [0, self.waiters.len() - 1];
        let at_an_end = ends.into_iter().find(|&end| self.waiters[end].ticket == ticket);
        at_an_end.or_else(|| self.waiters.binary_search_by_key(&ticket, |other| other.ticket).ok())
    }

    /// When a rule has to be applied, unless the line has moved by then.
    pub(super) fn stalls_at(&self) -> Time {
        let (Awaited::Release(at) | Awaited::Answer(at)) = self.awaited;
        self.waiters.iter().map(|waiter| waiter.gives_up_at).fold(at, Time::min)
    }

    /// Moves the waiters into the table. Each is woken, to find that out and wait there.
    pub(super) fn surrender(self, table: &mut Table, roused: &mut Vec<Waker>) {
        let mut called = if let Awaited::Answer(by) = self.awaited { Some(by) } else { None };
        for Waiter { ticket, ask, since, gives_up_at, waker } in self.waiters {
            table.adopt_waiter(ticket, ask, since..gives_up_at, called.take());
            roused.extend(waker);
        }
    }
}
