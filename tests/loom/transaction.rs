//! Races between transactions, and between an index's builder and its writers.

use std::time::Duration;

use leasehold::{Clock, Code, Collection, Database, Transaction};
use loom::thread;

use crate::{model, race};

fn database() -> (Database, Collection<u32>) {
    let db = Database::builder().clock(Clock::manual()).memory();
    let numbers = db.collection("numbers");
    (db, numbers)
}

fn run<T: Send>(
    db: &Database,
    closure: impl FnMut(&Transaction) -> leasehold::Result<T> + Send,
) -> T {
    db.transact_blocking(closure).timeout(Duration::MAX).wait().unwrap()
}

fn sum(tx: &Transaction, numbers: &Collection<u32>) -> leasehold::Result<u32> {
    ["a", "b"].into_iter().map(|id| Ok(tx.get(numbers, id).wait()?.map_or(0, |it| it.value))).sum()
}

#[test]
fn two_that_read_both_records_and_change_one_each_do_not_both_commit() {
    model(|| {
        let (db, numbers) = database();
        let claim = move |id: &str| {
            run(&db, |tx| match sum(tx, &numbers)? {
                0 => tx.put(&numbers, id, &1).map(|()| true),
                _ => Ok(false),
            })
        };
        let theirs = claim.clone();
        let (mine, theirs) = race(|| claim("a"), move || theirs("b"));
        assert_ne!(mine, theirs);
    });
}

#[test]
fn two_that_find_a_range_empty_do_not_both_fill_it() {
    model(|| {
        let (db, numbers) = database();
        let by_value = numbers.index("by_value", [""]).wait().unwrap();
        let book = move |id: &str| {
            run(&db, |tx| match tx.find(&by_value, 7).wait()?.len() {
                0 => tx.insert(&numbers, id, &7).map(|()| true),
                _ => Ok(false),
            })
        };
        let theirs = book.clone();
        let (mine, theirs) = race(|| book("a"), move || theirs("b"));
        assert_ne!(mine, theirs);
    });
}

#[test]
fn no_attempt_sees_half_of_a_transfer() {
    model(|| {
        let (db, numbers) = database();
        numbers.put("a", &1).wait().unwrap();
        let transfer = db.batch().put(&numbers, "a", &0).put(&numbers, "b", &1);
        let check = || run(&db, |tx| sum(tx, &numbers).map(|sum| assert_eq!(sum, 1)));
        race(check, move || transfer.timeout(Duration::MAX).wait().unwrap());
    });
}

#[test]
fn a_transaction_that_has_lost_twice_cannot_be_beaten_again() {
    model(|| {
        let (db, numbers) = database();
        let vote = || numbers.update("a", |count| *count += 1).or_insert(&0).timeout(Duration::MAX);
        let (mut runs, mut rival) = (0, None);
        let seen = run(&db, |tx| {
            runs += 1;
            assert!(runs <= 3, "it was starved");
            let seen = sum(tx, &numbers)?;
            if runs <= 2 {
                vote().wait().unwrap();
            }
            if runs == 2 {
                let vote = vote();
                rival = Some(thread::spawn(move || vote.wait().unwrap().value));
            }
            tx.put(&numbers, "copy", &seen).map(|()| seen)
        });
        assert!(matches!((seen, rival.unwrap().join().unwrap()), (2 | 3, 3)));
    });
}

#[test]
fn a_write_during_a_build_is_in_the_index_as_it_is_stored() {
    model(|| {
        let (_, numbers) = database();
        numbers.put("a", &1).wait().unwrap();
        let write = numbers.put("a", &2).timeout(Duration::MAX);
        let build = || numbers.index("by_value", [""]).timeout(Duration::MAX).wait().unwrap();
        let (index, _) = race(build, move || write.wait().unwrap());
        assert_eq!([1, 2].map(|value| index.count(value).wait().unwrap()), [0, 1]);
    });
}

#[test]
fn a_duplicate_and_the_build_of_a_unique_index_do_not_both_succeed() {
    model(|| {
        let (_, numbers) = database();
        numbers.put("a", &1).wait().unwrap();
        let write = numbers.put("b", &1).timeout(Duration::MAX);
        let build =
            || numbers.index("by_value", [""]).unique().timeout(Duration::MAX).wait().map(drop);
        let (built, written) = race(build, move || write.wait().map(drop));
        let refusals: Vec<_> =
            [built, written].into_iter().filter_map(Result::err).map(|it| it.code()).collect();
        assert_eq!(refusals, [Code::AlreadyExists]);
    });
}
