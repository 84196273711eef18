//! Tells any number of waiters that something has changed.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;

use crate::rt::sync::{Mutex, Wakes};

/// How long a waiter may ignore its wake-up before those behind it go ahead.
pub(crate) const RESPONSE_TIME: Duration = Duration::from_secs(1);

/// A change that can be waited for without missing it.
///
/// Read the [`epoch`](Self::epoch), check the condition, and wait on [`after`](Self::after) that
/// epoch: a [`fire`](Self::fire) in between is seen.
#[derive(Debug, Default)]
pub(crate) struct Signal(Mutex<SignalState>);

/// How many times a [`Signal`] had fired. The default is never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

#[derive(Debug, Default)]
struct SignalState {
    epoch: Epoch,
    /// Emptied whenever `epoch` moves, so a slot number is valid only within its epoch.
    wakers: Slab<Waker>,
}

impl Signal {
    pub(crate) fn epoch(&self) -> Epoch {
        self.0.lock().epoch
    }

    pub(crate) fn fire(&self, wakes: &mut Wakes) {
        let mut state = self.0.lock();
        state.epoch.0 += 1;
        wakes.extend(mem::take(&mut state.wakers).into_iter().map(|(_, waker)| waker));
    }

    /// Completes once the signal has fired since `seen`, with the epoch at that time.
    pub(crate) fn after(&self, seen: Epoch) -> After<'_> {
        After { signal: self, seen, slot: None }
    }
}

#[derive(Debug)]
pub(crate) struct After<'a> {
    signal: &'a Signal,
    seen: Epoch,
    slot: Option<usize>,
}

impl Future for After<'_> {
    type Output = Epoch;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Epoch> {
        // Cloned before the lock is taken, and whichever waker is left over is dropped after it.
        let mut waker = cx.waker().clone();
        let mut state = self.signal.0.lock();
        if state.epoch != self.seen {
            self.slot = None;
            return Poll::Ready(state.epoch);
        }
        match self.slot {
            Some(slot) => mem::swap(&mut state.wakers[slot], &mut waker),
            None => self.slot = Some(state.wakers.insert(waker)),
        }
        Poll::Pending
    }
}

impl Drop for After<'_> {
    fn drop(&mut self) {
        let Some(slot) = self.slot else { return };
        let mut state = self.signal.0.lock();
        let waker = (state.epoch == self.seen).then(|| state.wakers.remove(slot));
        drop(state);
        drop(waker);
    }
}
