//! Exactly those who can be granted are woken.

use super::*;

#[test]
fn a_release_wakes_the_front_of_the_queue_and_nobody_who_is_still_blocked() {
    let mut table = table();
    let (held, _other) = (table.granted(lease("a")), table.granted(lease("b")));
    let readers = ["a/x?", "a?"].map(|keys| table.queued(lease(keys)));
    let [wide, writer, late] = ["a/y? b", "a", "a?"].map(|keys| table.queued(lease(keys)));
    assert_eq!(table.woken(), []);

    table.release(held.handle).unwrap();
    assert_eq!(table.woken(), readers);
    assert!([wide, writer, late].iter().all(|&ticket| table.answered(ticket).is_none()));
    let [first, second] = readers.map(|ticket| table.answered(ticket).unwrap());
    assert!(held.fence < first.fence && first.fence < second.fence);
    assert_eq!(table.woken(), []);
}

#[test]
fn a_claim_meets_those_above_and_below_it_and_not_its_siblings() {
    for (held, wanted, meets) in [
        ("a", "a/x", true),
        ("a/x", "a", true),
        ("a.b a/x b", "a?", true),
        ("a.b b", "a", false),
        ("a?", "a?", false),
    ] {
        let mut table = table();
        table.granted(lease(held));
        assert_eq!(table.request(lease(wanted), secs(0)).is_err(), meets, "{held}, {wanted}");
    }
}

#[test]
fn a_waiter_is_woken_once_however_many_of_its_keys_come_free() {
    let mut table = table();
    let held = table.granted(lease("a b"));
    let waiter = table.queued(lease("a b"));
    table.release(held.handle).unwrap();
    assert_eq!(table.woken(), [waiter]);
}

#[test]
fn a_quiet_waiter_is_passed_over_after_a_second_and_sleeps_again_when_it_answers() {
    let mut table = table();
    let held = table.granted(lease("k"));
    let [quiet, next] = ["k"; 2].map(|keys| table.queued(lease(keys)));
    assert_eq!(table.next_due(), at(11));
    table.release(held.handle).unwrap();
    assert_eq!((table.woken(), table.next_due()), (vec![quiet], at(1)));

    table.advance(at(1));
    assert_eq!(table.woken(), [quiet, next]);
    table.answered(next).unwrap();
    assert!(table.answered(quiet).is_none());
    assert_eq!(table.next_due(), at(12));
}

#[test]
fn only_its_own_process_takes_a_waiter_out_and_that_wakes_those_behind() {
    let mut table = table();
    table.granted(lease("k?"));
    let [writer, reader] = ["k", "k?"].map(|keys| table.queued(lease(keys)));
    table.leave(writer, ProcessId(8));
    assert_eq!(table.woken(), []);
    table.leave(writer, ME);
    assert_eq!(table.woken(), [reader]);
    assert_eq!(table.answer(writer, TIMEOUT).unwrap_err().code(), Code::Storage);
}

#[test]
fn a_new_reservation_wakes_those_behind_the_waiters_that_it_blocks() {
    let mut table = table();
    let held = table.granted(lease("a/x"));
    let reserving = table.queued(reservation("a/x", None, None));
    let _blocked = ["a", "a/x b"].map(|keys| table.queued(lease(keys)));
    let behind = ["a/y", "b"].map(|keys| table.queued(lease(keys)));
    table.release(held.handle).unwrap();
    assert_eq!(table.woken(), [reserving]);
    table.answered(reserving).unwrap();
    assert_eq!(table.woken(), behind);
}

#[test]
fn every_attempt_with_one_retry_key_gets_one_grant() {
    let mut table = table();
    let attempt = || reservation("k", None, Some("retry"));
    let held = table.granted(lease("k"));
    let [first, second] = [attempt(), attempt()].map(|request| table.queued(request));
    table.release(held.handle).unwrap();
    let grant = table.answered(first).unwrap();
    assert_eq!(table.woken(), [first, second]);
    assert_eq!(table.answered(second).unwrap().handle, grant.handle);

    table.advance(at(5));
    let again = table.granted(attempt());
    assert_eq!((again.handle, again.expires_in), (grant.handle, secs(25)));
    assert!(again.is_retriable && !held.is_retriable);
}

/// A folder keeps a few keys in a list, and more in a hash table.
#[test]
fn a_claim_in_a_crowded_folder_meets_its_own_key_alone() {
    let mut table = table();
    let keys = Vec::from_iter((0..40).map(|n| format!("folder/{n}")));
    let crowd = Vec::from_iter(keys.iter().map(|key| table.granted(lease(&format!("{key}?")))));
    let twin = table.granted(lease("folder/0?"));
    let in_the_way = |table: &Table, keys| {
        Vec::from_iter(table.conflicts(&claims(keys)).into_iter().map(|holder| holder.fence))
    };
    assert_eq!(in_the_way(&table, "folder/0"), [crowd[0].fence, twin.fence]);
    assert_eq!(in_the_way(&table, "folder/39"), [crowd[39].fence]);
    assert_eq!(in_the_way(&table, "folder/40"), []);

    crowd.iter().for_each(|held| table.discard(held.handle));
    assert_eq!(in_the_way(&table, "folder"), [twin.fence]);
    table.discard(twin.handle);
    table.granted(lease("folder"));
}
