//! Wakers ordered by the time at which they are due.

use std::collections::BTreeMap;
use std::task::Waker;

use super::time::Time;
use crate::sync::Wakes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AlarmId {
    at: Time,
    serial: u64,
}

#[derive(Debug, Default)]
pub(super) struct Alarms {
    wakers: BTreeMap<AlarmId, Waker>,
    serial: u64,
}

impl Alarms {
    pub(super) fn set(&mut self, at: Time, waker: Waker) -> AlarmId {
        self.serial += 1;
        let id = AlarmId { at, serial: self.serial };
        self.wakers.insert(id, waker);
        id
    }

    pub(super) fn cancel(&mut self, id: AlarmId) -> Option<Waker> {
        self.wakers.remove(&id)
    }

    pub(super) fn next(&self) -> Time {
        self.wakers.first_key_value().map_or(Time::NEVER, |(id, _)| id.at)
    }

    /// Moves every alarm that is due at `now` into `wakes`.
    pub(super) fn ring(&mut self, now: Time, wakes: &mut Wakes) {
        while self.next() <= now {
            wakes.extend(self.wakers.pop_first().map(|(_, waker)| waker));
        }
    }
}
