//! The writers of a key, who take turns in the order in which they came.
//!
//! One hold on the key lasts for as long as it has writers, and keeps loads out. The end of a turn
//! wakes the next writer alone. If that one ignores the call, the line is broken up and all are
//! woken: those who are polled form it again by their numbers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use crate::clock::Time;
use crate::flight::Ticket;
use crate::request::{Deadline, Interrupt, Signal};
use crate::sync::Wakes;

/// How long a writer has to take its turn.
const PATIENCE: Duration = Duration::from_secs(1);

/// The lines of one shard, by the hold on their key.
#[derive(Default)]
pub(super) struct Lines {
    arrivals: u64,
    by_hold: BTreeMap<Ticket, Line>,
}

struct Line {
    /// Every writer by its number, the one that has the turn included.
    writers: BTreeMap<u64, Arc<Signal>>,
    turn: Turn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Taken { by: u64 },
    Offered { until: Time },
}

/// One writer's part in a line, until it is passed to [`Shared::leave_line`].
#[derive(Default)]
pub(super) struct Place {
    /// The line that it last joined, and the number that it first drew.
    joined: Option<(Ticket, u64)>,
    called: Arc<Signal>,
}

impl Line {
    fn is_offered_to(&self, number: u64) -> bool {
        matches!(self.turn, Turn::Offered { .. }) && self.writers.keys().next() == Some(&number)
    }
}

impl Lines {
    /// Joins a line, unless `place` is in it, and takes the turn if that is on offer to it.
    fn try_take(&mut self, hold: Ticket, place: &mut Place) -> bool {
        self.arrivals += 1;
        let number = place.joined.map_or(self.arrivals, |(_, number)| number);
        place.joined = Some((hold, number));
        let new = || Line { writers: BTreeMap::new(), turn: Turn::Offered { until: Time::NEVER } };
        let line = self.by_hold.entry(hold).or_insert_with(new);
        line.writers.entry(number).or_insert_with(|| Arc::clone(&place.called));
        let takes = line.is_offered_to(number);
        if takes {
            line.turn = Turn::Taken { by: number };
        }
        takes
    }

    /// Breaks up the lines whose offer has lapsed. Gives their holds, and the next lapse.
    fn break_up(&mut self, now: Time, wakes: &mut Wakes) -> (Vec<Ticket>, Time) {
        let (mut holds, mut next) = (Vec::new(), Time::NEVER);
        self.by_hold.retain(|&hold, line| {
            let Turn::Offered { until } = line.turn else { return true };
            if now < until {
                next = next.min(until);
            } else {
                holds.push(hold);
                line.writers.values().for_each(|writer| writer.fire(wakes));
            }
            now < until
        });
        (holds, next)
    }
}

impl<K, V> Shared<K, V> {
    /// Waits for the turn at `key`. A load that is in the way is voided.
    pub(super) async fn take_turn(
        &self,
        hash: u64,
        key: &K,
        place: &mut Place,
        deadline: &mut Deadline,
    ) -> Result<(), Interrupt>
    where
        K: Eq + Clone,
    {
        loop {
            let (epoch, is_new) = (place.called.epoch(), place.joined.is_none());
            let (voided, taken) = self.flights.write(hash, |shard| {
                let voided = shard.void(hash, key);
                let hold = shard.hold_or_share(hash, key);
                (voided, shard.state.lines.try_take(hold, place))
            });
            drop(voided);
            if taken {
                return Ok(());
            }
            if is_new {
                self.flights.count_wait();
            }
            deadline.race(place.called.after(epoch)).await?;
        }
    }

    /// Ends a writer's wait or its turn, and offers the turn to the next.
    pub(super) fn leave_line(&self, hash: u64, place: &Place) {
        let Some((hold, number)) = place.joined else { return };
        let mut wakes = Wakes::default();
        let mut until = Time::NEVER;
        let _to_wake = self.flights.write(hash, |shard| {
            let line = shard.state.lines.by_hold.get_mut(&hold)?;
            let had_turn = line.turn == Turn::Taken { by: number } || line.is_offered_to(number);
            line.writers.remove(&number).filter(|_| had_turn)?;
            if let Some(next) = line.writers.values().next() {
                next.fire(&mut wakes);
                until = self.clock.now() + PATIENCE;
                line.turn = Turn::Offered { until };
            } else {
                shard.state.lines.by_hold.remove(&hold);
            }
            // The key may have a value now, so loads look again without waiting for the whole line.
            Some((shard.rouse(hold), (until == Time::NEVER).then(|| shard.end(hold))))
        });
        self.sweeper.schedule(until);
    }

    /// Passes over the writers that have ignored their turn.
    pub(super) fn pass_over(&self, now: Time) {
        for shard in self.flights.shards() {
            let mut wakes = Wakes::default();
            let (ended, next) = self.flights.write(shard, |shard| {
                let (holds, next) = shard.state.lines.break_up(now, &mut wakes);
                (holds.into_iter().map(|hold| shard.end(hold)).collect::<Vec<_>>(), next)
            });
            self.sweeper.schedule(next);
            if !ended.is_empty() {
                event!(WARN, keys = ended.len(), "passed over unpolled writers of the cache");
            }
        }
    }
}
