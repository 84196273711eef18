//! Single flight apart from its users, with hashes that the tests choose so that keys collide.

use std::collections::HashSet;
use std::future::{pending, ready};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::future::yield_now;

use super::{Flights, Follower, Lead, Patience, Turn, after_miss};
use crate::error::Code;
use crate::request::Options;
use crate::rt::{Clock, Interrupt};

/// Each shard's state is the values that have landed in it.
type Table = Flights<char, u8, Vec<u8>>;

const HASH: u64 = 7;
const SECOND: Duration = Duration::from_secs(1);

fn table() -> Table {
    Flights::new(4, Vec::new)
}

fn within(timeout: Duration) -> Options {
    Options { timeout: Some(timeout), ..Options::default() }
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

#[track_caller]
fn lead(flights: &Table, key: char) -> Lead<'_, char, u8, Vec<u8>> {
    let Ok(Turn::Lead(lead)) = flights.try_join(HASH, key, |_, _| None) else {
        panic!("{key} should have had no flight");
    };
    lead
}

#[track_caller]
fn follow(flights: &Table, key: char) -> Follower<u8> {
    flights.try_join(HASH, key, |_, _| None).err().expect("the key should have a flight").1
}

fn land(lead: Lead<'_, char, u8, Vec<u8>>, value: u8) -> bool {
    lead.land(&value, |landed, _| landed.push(value)).is_some()
}

fn heard(follower: &Follower<u8>) -> Poll<Option<u8>> {
    poll(pin!(follower.ended()))
}

#[test]
fn keys_with_one_hash_have_their_own_flights() {
    let flights = table();
    let [a, b, c] = ['a', 'b', 'c'].map(|key| lead(&flights, key));
    let followers = ['a', 'b', 'c'].map(|key| follow(&flights, key));

    assert!(land(c, 3));
    drop(b);
    assert_eq!(followers.each_ref().map(heard), [Poll::Pending, None.into(), Some(3).into()]);
    assert!(land(a, 1));
    assert_eq!(heard(&followers[0]), Poll::Ready(Some(1)));
    assert_eq!(flights.read(HASH, Vec::clone), [3, 1]);
}

#[test]
fn a_voided_flight_neither_lands_nor_ends_its_successor() {
    let flights = table();
    let (other, stale) = (lead(&flights, 'o'), lead(&flights, 'k'));
    let early = follow(&flights, 'k');
    drop(flights.write(HASH, |shard| shard.void(HASH, &'k')));
    assert_eq!(heard(&early), Poll::Ready(None));

    let (fresh, late) = (lead(&flights, 'k'), follow(&flights, 'k'));
    assert!(!land(stale, 1));
    assert_eq!(heard(&late), Poll::Pending);
    assert!(land(fresh, 2) && land(other, 3));
    assert_eq!((heard(&late), flights.read(HASH, Vec::clone)), (Some(2).into(), vec![2, 3]));
}

#[test]
fn a_hold_outlasts_voiding_and_ends_when_it_is_released() {
    let flights = table();
    let hold = flights.write(HASH, |shard| shard.hold(HASH, 'h'));
    let load = lead(&flights, 'l');
    let followers = ['h', 'l'].map(|key| follow(&flights, key));
    assert_eq!(followers.each_ref().map(Follower::is_behind_hold), [true, false]);

    drop(flights.write(HASH, |shard| (shard.void(HASH, &'h'), shard.void_all())));
    assert_eq!(followers.each_ref().map(heard), [Poll::Pending, None.into()]);
    assert!(!land(load, 1));
    flights.release(hold);
    assert_eq!(heard(&followers[0]), Poll::Ready(None));
}

#[test]
fn a_shared_hold_goes_on_when_its_followers_are_roused() {
    let flights = table();
    let share = |key| flights.write(HASH, |shard| shard.hold_or_share(HASH, &key));
    let (a, b) = (share('a'), share('b'));
    assert_ne!(a, b);
    let followers = ['a', 'b'].map(|key| follow(&flights, key));

    drop(flights.write(HASH, |shard| shard.rouse(b)));
    assert_eq!(followers.each_ref().map(heard), [Poll::Pending, None.into()]);
    assert_eq!((share('a'), share('b')), (a, b));
    assert_eq!(heard(&follow(&flights, 'b')), Poll::Pending);
}

#[test]
fn keys_spread_over_the_shards_and_a_tour_visits_each_once() {
    let flights = table();
    for (mark, at) in (0..).zip(flights.shards()) {
        flights.write(at, |shard| shard.state.push(mark));
    }
    let marks = |at| flights.read(at, Vec::clone);
    let second = flights.shards().nth(1).unwrap() + HASH;
    let tour: Vec<_> = flights.shards_after(second).take(5).map(marks).collect();
    assert_eq!(tour, [[2], [3], [0], [1], [2]]);
    let reached: HashSet<_> = (0..1000).map(|key| marks(flights.hash(&key))).collect();
    assert_eq!(reached.len(), 4);
}

#[test]
fn a_caller_takes_the_value_that_is_handed_over_or_is_there_already() {
    let (flights, mut deadline) = (table(), within(SECOND).start(&Clock::manual()));
    let first = lead(&flights, 'k');
    let mut waiter = pin!(flights.join(HASH, 'k', &mut deadline, |_, _| None));
    assert!(poll(waiter.as_mut()).is_pending());
    assert!(land(first, 1));
    assert!(matches!(poll(waiter), Poll::Ready(Ok(Turn::Found(1)))));
    let late = flights.try_join(HASH, 'k', |landed, _| landed.first().copied());
    assert!(matches!(late, Ok(Turn::Found(1))));
}

#[test]
fn a_caller_that_keeps_missing_the_lead_is_one_wait_with_one_deadline() {
    let (flights, clock) = (table(), Clock::manual());
    for waits in 1..=2 {
        let mut deadline = within(2 * SECOND).start(&clock);
        let mut rival = lead(&flights, 'k');
        let mut waiter = pin!(flights.join(HASH, 'k', &mut deadline, |_, _| None));
        for _ in 0..2 {
            assert!(poll(waiter.as_mut()).is_pending());
            drop(rival);
            rival = lead(&flights, 'k');
            clock.advance(SECOND);
        }
        assert!(matches!(poll(waiter), Poll::Ready(Err(Interrupt::TimedOut(_)))));
        assert_eq!(flights.waits(), waits);
    }
}

#[test]
fn a_timeout_of_zero_forbids_waiting_for_others_and_not_ones_own_work() {
    for (timeout, for_others, for_own) in [(0, 0, 30), (5, 5, 5)] {
        let clock = Clock::manual();
        let mut patience = Patience::new(within(timeout * SECOND), &clock);
        assert_eq!(patience.for_others().remaining(), for_others * SECOND);

        let mut own = pin!(patience.run::<()>("the loader", pending()));
        clock.advance((for_own - 1) * SECOND);
        assert!(poll(own.as_mut()).is_pending());
        clock.advance(SECOND);
        assert_eq!(poll(own).map_err(|error| error.code()), Poll::Ready(Err(Code::TimedOut)));
    }
}

#[test]
fn a_blocking_caller_finishes_its_work_however_many_polls_that_takes() {
    let mut patience = Patience::new(Options::default(), &Clock::manual());
    let slow = async || {
        yield_now().await;
        Ok(2)
    };
    assert_eq!(patience.run_here("it", ready(Ok(1))).unwrap(), 1);
    assert_eq!(patience.run_here("it", slow()).unwrap(), 2);
    assert!(poll(pin!(after_miss(true, slow()))).is_ready());
    assert!(poll(pin!(after_miss(false, slow()))).is_pending());
}
