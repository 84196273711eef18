//! Calls that have very many records to go through.

use std::cell::{Cell, RefCell};

use futures::executor::block_on;
use leasehold::{Clock, Code, Collection, Database};
use serde::{Deserialize, Deserializer, Serialize};

use crate::support::{Place, code, ms, on_every_backend, secs};

on_every_backend!(
    a_checkout_ends_at_its_deadline_while_it_parses,
    a_commit_ends_at_its_deadline_while_it_merges,
    a_batch_that_is_out_of_time_is_not_applied,
);

const RECORDS: u32 = 3000;

thread_local! {
    static CLOCK: RefCell<Option<Clock>> = const { RefCell::new(None) };
    static PARSED: Cell<u32> = const { Cell::new(0) };
}

/// A number that takes a millisecond of this thread's [`CLOCK`] to parse.
#[derive(Debug, Serialize)]
struct Slow(u32);

impl<'de> Deserialize<'de> for Slow {
    fn deserialize<D: Deserializer<'de>>(number: D) -> Result<Self, D::Error> {
        PARSED.set(PARSED.get() + 1);
        CLOCK.with_borrow(|clock| clock.iter().for_each(|clock| clock.advance(ms(1))));
        u32::deserialize(number).map(Self)
    }
}

fn fill(db: &Database) -> leasehold::store::Batch {
    let numbers = db.collection::<u32>("numbers");
    (0..RECORDS).fold(db.batch(), |batch, n| batch.put(&numbers, n.to_string(), &n))
}

fn filled(place: &Place) -> Collection<Slow> {
    let db = place.open();
    fill(&db).wait().unwrap();
    db.collection("numbers")
}

fn a_checkout_ends_at_its_deadline_while_it_parses(place: Place) {
    let numbers = filled(&place);
    CLOCK.set(Some(place.clock.clone()));
    assert_eq!(code(numbers.checkout().timeout(secs(2)).wait()), Code::TimedOut);
    assert_eq!(PARSED.get(), 2000);
}

#[test]
fn a_checkout_ends_at_its_deadline_while_it_reads() {
    let place = Place::memory();
    let checkout = filled(&place).checkout().into_future();
    place.clock.advance(secs(30));
    assert_eq!((code(block_on(checkout)), PARSED.get()), (Code::TimedOut, 0));
}

fn a_commit_ends_at_its_deadline_while_it_merges(place: Place) {
    let numbers = filled(&place);
    let mut draft = numbers.checkout().wait().unwrap();
    draft.iter_mut().for_each(|(_, number)| number.0 += 1);
    let commit = numbers.commit(&draft).timeout(secs(2));
    let start = PARSED.get();
    CLOCK.set(Some(place.clock.clone()));
    assert_eq!(code(commit.wait()), Code::TimedOut);
    assert!(PARSED.get() - start < RECORDS);
    assert_eq!(numbers.get("7").wait().unwrap().unwrap().value.0, 7);
}

fn a_batch_that_is_out_of_time_is_not_applied(place: Place) {
    let db = place.open();
    let batch = fill(&db).into_future();
    place.clock.advance(secs(30));
    assert_eq!(code(block_on(batch)), Code::TimedOut);
    assert_eq!(db.collection::<u32>("numbers").len().wait().unwrap(), 0);
}
