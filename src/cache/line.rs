//! The order in which the writers of a key take turns. Nothing here locks or reads a clock.
//!
//! One hold on the key lasts for as long as it has writers, and keeps loads out. The end of a turn
//! wakes the next writer alone. If that one ignores the call, the line is broken up and all are
//! woken: those who are polled form it again by their numbers.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashTable;

use crate::rt::single_flight::Ticket;
use crate::rt::sync::{Wakes, sparse};
use crate::rt::{RESPONSE_TIME, Signal, Time};

/// The lines of one shard, by the hash of their key.
#[derive(Default)]
pub(super) struct Lines {
    arrivals: u64,
    lines: HashTable<Line>,
}

struct Line {
    hash: u64,
    hold: Ticket,
    /// Every writer by its number, the one that has the turn included.
    writers: BTreeMap<u64, Arc<Signal>>,
    turn: Turn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Taken { by: u64 },
    Offered { until: Time },
}

/// One writer's part in a line, until it is passed to [`Lines::leave`].
#[derive(Default)]
pub(super) struct Place {
    /// The line that it last joined, and the number that it first drew.
    joined: Option<(Ticket, u64)>,
    pub(super) called: Arc<Signal>,
}

/// What became of the turn that a writer gave up.
pub(super) enum Handover {
    /// The next writer has been called, and must take it by this time.
    Offered(Time),
    /// Nobody wants it, so this hold must end.
    Vacant(Ticket),
}

impl Line {
    fn is_offered_to(&self, number: u64) -> bool {
        matches!(self.turn, Turn::Offered { .. }) && self.writers.keys().next() == Some(&number)
    }
}

impl Lines {
    /// The holds on keys with this hash.
    #[inline]
    pub(super) fn holds(&self, hash: u64) -> impl Iterator<Item = Ticket> {
        self.lines.iter_hash(hash).filter(move |line| line.hash == hash).map(|line| line.hold)
    }

    /// Joins a line, unless `place` is in it, and takes the turn if that is on offer to it.
    pub(super) fn try_take(&mut self, hash: u64, hold: Ticket, place: &mut Place) -> bool {
        self.arrivals += 1;
        let number = place.joined.map_or(self.arrivals, |(_, number)| number);
        place.joined = Some((hold, number));
        let turn = Turn::Offered { until: Time::NEVER };
        let line = self.lines.entry(hash, |line| line.hold == hold, |line| line.hash);
        let line = line.or_insert(Line { hash, hold, writers: BTreeMap::new(), turn }).into_mut();
        line.writers.entry(number).or_insert_with(|| Arc::clone(&place.called));
        let takes = line.is_offered_to(number);
        if takes {
            line.turn = Turn::Taken { by: number };
        }
        takes
    }

    /// Takes a writer out of its line, and passes the turn on if it had that or the offer of it.
    pub(super) fn leave(
        &mut self,
        hash: u64,
        place: &Place,
        now: impl FnOnce() -> Time,
        wakes: &mut Wakes,
    ) -> Option<Handover> {
        let (hold, number) = place.joined?;
        let mut entry = self.lines.find_entry(hash, |line| line.hold == hold).ok()?;
        let line = entry.get_mut();
        let had_turn = line.turn == Turn::Taken { by: number } || line.is_offered_to(number);
        line.writers.remove(&number).filter(|_| had_turn)?;
        let Some(next) = line.writers.values().next() else {
            entry.remove();
            self.shrink();
            return Some(Handover::Vacant(hold));
        };
        next.fire(wakes);
        let until = now() + RESPONSE_TIME;
        line.turn = Turn::Offered { until };
        Some(Handover::Offered(until))
    }

    /// Breaks up the lines whose offer has lapsed. Gives their holds, and the next lapse.
    pub(super) fn break_up(&mut self, now: Time, wakes: &mut Wakes) -> (Vec<Ticket>, Time) {
        let (mut holds, mut next) = (Vec::new(), Time::NEVER);
        self.lines.retain(|line| {
            let Turn::Offered { until } = line.turn else { return true };
            if now < until {
                next = next.min(until);
            } else {
                holds.push(line.hold);
                line.writers.values().for_each(|writer| writer.fire(wakes));
            }
            now < until
        });
        self.shrink();
        (holds, next)
    }

    fn shrink(&mut self) {
        if let Some(capacity) = sparse(self.lines.len(), self.lines.capacity()) {
            self.lines.shrink_to(capacity, |line| line.hash);
        }
    }
}
