//! Neither the work of a call nor the size of the files follows what has gone before.

use leasehold::database::Durability;
use leasehold::{Claim, Database};

#[cfg(unix)]
use crate::support::child_role;
use crate::support::{Place, eventually, secs};
use crate::{numbers, raw};

fn open_relaxed(place: &Place) -> Database {
    let builder = Database::builder().clock(place.clock.clone()).durability(Durability::Relaxed);
    builder.open(place.location()).wait().unwrap()
}

fn query(place: &Place, sql: &str) -> u64 {
    raw(place).query_one(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn a_process_that_has_missed_many_lease_changes_reads_only_those() {
    let place = Place::sqlite();
    let (busy, idle) = (open_relaxed(&place), open_relaxed(&place));
    let reserve = |n: u32| busy.locks().reserve([Claim::exclusive(n.to_string())]).wait().unwrap();
    (0..100).for_each(|n| _ = reserve(n));
    idle.locks().exclusive("k").wait().unwrap().release().wait().unwrap();
    (100..1400).for_each(|n| _ = reserve(n));

    // Whoever reads the oldest reservation again now fails.
    raw(&place).execute_batch("UPDATE leasehold_leases SET row = '{' WHERE id = 1").unwrap();
    numbers(&idle).put("a", &0).wait().unwrap();
    numbers(&open_relaxed(&place)).put("b", &0).wait().unwrap();
    assert_eq!(idle.locks().conflicts([Claim::shared("1399")]).wait().unwrap().len(), 1);
}

#[test]
fn a_process_that_the_log_has_left_behind_reads_every_lease_again() {
    let place = Place::sqlite();
    let (busy, idle) = (open_relaxed(&place).locks(), open_relaxed(&place).locks());
    let gone = busy.exclusive("gone").wait().unwrap();
    assert_eq!(idle.holders().wait().unwrap().len(), 1);
    drop(gone);
    let kept = busy.exclusive("kept").wait().unwrap();
    (0..1100).for_each(|_| _ = kept.renew().wait().unwrap());
    assert_eq!(idle.holders().wait().unwrap()[..], busy.holders().wait().unwrap()[..]);
    assert_eq!(query(&place, "SELECT count(*) FROM leasehold_lease_log"), 1024);
}

#[test]
fn keyed_updates_of_a_large_record_take_bounded_room_and_give_it_back_unasked() {
    let place = Place::sqlite();
    let db = open_relaxed(&place);
    let pages = db.collection::<(u32, String)>("pages");
    pages.insert("a", &(0, "x".repeat(100_000))).wait().unwrap();
    for n in 0..100 {
        pages.update("a", |page| page.0 += 1).retry_key(n.to_string()).wait().unwrap();
    }
    let bytes =
        query(&place, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
    assert!(bytes < 5 << 20, "{bytes}");

    place.clock.advance(secs(16 * 60));
    eventually("the purge", || query(&place, "SELECT count(*) FROM leasehold_receipts") == 0);
}

#[test]
fn a_plain_write_removes_the_retry_keys_that_an_earlier_process_has_left() {
    let place = Place::sqlite();
    let earlier = place.open();
    numbers(&earlier).put("a", &0).retry_key("k").wait().unwrap();
    earlier.close().wait().unwrap();
    place.clock.advance(secs(15 * 60));
    numbers(&place.open()).put("a", &1).wait().unwrap();
    assert_eq!(query(&place, "SELECT count(*) FROM leasehold_receipts"), 0);
}

#[test]
#[cfg(unix)]
fn a_log_that_has_no_room_to_grow_is_started_again() {
    let Some(role) = child_role() else {
        let place = Place::sqlite();
        place.spawn("").join();
        return assert_eq!(numbers(&place.open()).get("a").wait().unwrap().unwrap().value, 999);
    };
    let builder = Database::builder().durability(Durability::Relaxed);
    let numbers = numbers(&builder.open(&role.args[0]).wait().unwrap());
    crate::full_disk::limit_file_size(Some(1 << 20));
    (0..1000).for_each(|n| _ = numbers.put("a", &n).wait().unwrap());
}
