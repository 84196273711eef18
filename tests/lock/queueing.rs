//! Who is granted, and in what order.

use std::thread;
use std::time::Duration;

use leasehold::{Claim, Code, Policy};

use crate::support::{Place, code, ms, on_every_backend, secs};
use crate::{assert_empty, assert_waits, flush, is_free, queue};

on_every_backend!(
    a_claim_covers_what_is_below_it_and_nothing_beside_it,
    readers_share_and_a_writer_excludes,
    waiters_are_served_in_the_order_in_which_they_came,
    a_waiting_writer_holds_back_later_readers,
    a_reader_enters_at_once_when_the_writer_ahead_is_cancelled,
    a_waiter_that_is_never_polled_is_passed_over_and_keeps_its_place,
    a_waiter_that_is_never_polled_holds_nobody_back_past_its_deadline,
    several_claims_are_granted_together_or_not_at_all,
    opposite_orders_and_repeated_keys_both_finish,
    a_key_named_in_both_modes_is_exclusive,
    busy_names_who_is_in_the_way,
    busy_says_when_the_holder_is_the_callers_own,
    a_policy_sets_the_ttl_and_the_timeout_unless_their_setters_do,
    listings_and_counters_follow_the_table,
);

fn a_claim_covers_what_is_below_it_and_nothing_beside_it(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let _held = locks.exclusive("./src//parser/").wait().unwrap();
    for key in ["src", "src/parser", "/src/x/../parser", "src/parser/a/b.rs"] {
        assert!(!is_free(&other, Claim::shared(key)), "{key}");
    }
    for key in ["sr", "src.rs", "src/parse", "src/parser.rs", "src/parser0", "Src/parser", "parser"]
    {
        assert!(is_free(&other, Claim::exclusive(key)), "{key}");
    }
}

fn readers_share_and_a_writer_excludes(place: Place) {
    let locks = place.open().locks();
    let (first, second) =
        (locks.shared("docs").wait().unwrap(), locks.shared("docs/a").wait().unwrap());
    let mut writer = queue(&locks, locks.exclusive("docs/a"));
    let highest = first.fence().max(second.fence());

    drop(first);
    assert_waits(&locks, &mut writer);
    drop(second);
    assert!(writer.finish().unwrap().fence() > highest);
}

fn waiters_are_served_in_the_order_in_which_they_came(place: Place) {
    let managers = [place.open().locks(), place.open().locks()];
    let mut held = managers[0].exclusive("k").wait().unwrap();
    let mut line: Vec<_> = managers
        .iter()
        .cycle()
        .take(6)
        .map(|locks| (locks, queue(locks, locks.exclusive("k"))))
        .collect();

    while !line.is_empty() {
        let fence = held.fence();
        held.release().wait().unwrap();
        let (_, first) = line.remove(0);
        assert!(!is_free(&managers[0], Claim::exclusive("k")), "a newcomer jumped the queue");
        line.iter_mut().for_each(|(locks, later)| assert_waits(locks, later));
        held = first.finish().unwrap();
        assert!(held.fence() > fence);
    }
}

fn a_waiting_writer_holds_back_later_readers(place: Place) {
    let locks = place.open().locks();
    let first = locks.shared("docs").wait().unwrap();
    let writer = queue(&locks, locks.exclusive("docs"));
    let mut readers = [queue(&locks, locks.shared("docs/a")), queue(&locks, locks.shared("docs"))];

    drop(first);
    let writer = writer.finish().unwrap();
    readers.iter_mut().for_each(|reader| assert_waits(&locks, reader));
    drop(writer);
    let _together = readers.map(|reader| reader.finish().unwrap());
}

fn a_reader_enters_at_once_when_the_writer_ahead_is_cancelled(place: Place) {
    let locks = place.open().locks();
    let _held = locks.shared("k").wait().unwrap();
    let writer = queue(&locks, locks.exclusive("k"));
    let reader = queue(&locks, locks.shared("k"));
    drop(writer);
    drop(reader.finish().unwrap());
}

fn a_waiter_that_is_never_polled_is_passed_over_and_keeps_its_place(place: Place) {
    let locks = place.open().locks();
    let held = locks.exclusive("k").wait().unwrap();
    let mut quiet = queue(&locks, locks.exclusive("k"));
    let mut second = queue(&locks, locks.exclusive("k"));
    let mut third = queue(&locks, locks.exclusive("k"));
    held.release().wait().unwrap();

    place.clock.advance(ms(999));
    assert_waits(&locks, &mut second);
    place.clock.advance(ms(1));
    let second = second.finish().unwrap();

    assert_waits(&locks, &mut quiet);
    drop(second);
    assert_waits(&locks, &mut third);
    drop(quiet.finish().unwrap());
    drop(third.finish().unwrap());
}

fn a_waiter_that_is_never_polled_holds_nobody_back_past_its_deadline(place: Place) {
    let locks = place.open().locks();
    let _held = locks.shared("k").wait().unwrap();
    let quiet = queue(&locks, locks.exclusive("k").timeout(secs(2)));
    let reader = queue(&locks, locks.shared("k"));

    place.clock.advance(secs(3));
    let _reader = reader.finish().unwrap();
    assert_eq!(code(quiet.finish()), Code::Busy);
}

fn several_claims_are_granted_together_or_not_at_all(place: Place) {
    let locks = place.open().locks();
    let b = locks.exclusive("b").wait().unwrap();
    let both = || locks.acquire([Claim::exclusive("a"), Claim::exclusive("b")]);
    assert_eq!(code(both().timeout(Duration::ZERO).wait()), Code::Busy);
    assert!(is_free(&locks, Claim::exclusive("a")));

    let both = queue(&locks, both());
    assert_eq!(locks.holders().wait().unwrap().len(), 1);
    drop(b);
    let _both = both.finish().unwrap();
    assert!(!is_free(&locks, Claim::shared("a")) && !is_free(&locks, Claim::shared("b")));
}

fn opposite_orders_and_repeated_keys_both_finish(place: Place) {
    let inside = std::sync::Mutex::new(());
    thread::scope(|scope| {
        for keys in [["a", "b", "a"], ["b", "a", "a/x"]] {
            let (locks, inside) = (place.open().locks(), &inside);
            scope.spawn(move || {
                for _ in 0..50 {
                    let _lease = locks.acquire(keys.map(Claim::exclusive)).wait().unwrap();
                    let _alone = inside.try_lock().expect("both hold the keys");
                    thread::yield_now();
                }
            });
        }
    });
}

fn a_key_named_in_both_modes_is_exclusive(place: Place) {
    let locks = place.open().locks();
    let _held = locks
        .acquire([Claim::shared("k"), Claim::exclusive("k/"), Claim::shared("k")])
        .wait()
        .unwrap();
    assert!(!is_free(&locks, Claim::shared("k")));
    assert_eq!(locks.holders().wait().unwrap()[0].keys, ["k"]);
}

fn busy_names_who_is_in_the_way(place: Place) {
    let locks = place.open().locks();
    let claims = [Claim::exclusive("src/a"), Claim::shared("docs")];
    let held = locks.acquire(claims).owner("ada").purpose("rename").ttl(secs(20)).wait().unwrap();
    let _ahead = queue(&locks, locks.exclusive("src").owner("bob"));
    let late = queue(&locks, locks.shared("src/a/x.rs").owner("cy").timeout(secs(5)));

    place.clock.advance(secs(5));
    let error = late.finish().unwrap_err();
    let report = error.report();
    assert_eq!(
        report.message,
        r#""src/a" is held for 15 s more by "ada" with the purpose "rename"; "src" goes first to "bob""#
    );
    assert_eq!((report.code, report.retry_after_ms), (Code::Busy, Some(15_000)));
    assert_eq!(
        (report.holders[0].fence, &report.holders[0].keys),
        (held.fence(), &vec!["src/a".to_owned()])
    );
    assert_eq!(
        (report.waiters[0].owner.as_deref(), report.waiters[0].waited_ms),
        (Some("bob"), 5000)
    );
    assert_eq!(locks.waiters().wait().unwrap().len(), 1);
}

fn busy_says_when_the_holder_is_the_callers_own(place: Place) {
    let locks = place.open().locks();
    let _held = locks.exclusive("k").owner("ada").wait().unwrap();
    let refused =
        |owner| locks.exclusive("k").owner(owner).timeout(Duration::ZERO).wait().unwrap_err();
    assert!(refused("ada").report().message.contains("your own"));
    assert!(refused("ada").report().next_step.contains("You hold this already"));
    assert!(!refused("bob").report().message.contains("your own"));
}

fn a_policy_sets_the_ttl_and_the_timeout_unless_their_setters_do(place: Place) {
    let locks = place.open().locks();
    let _held = [
        locks.exclusive("default").policy(None).ttl(None).wait().unwrap(),
        locks.exclusive("batch").policy(Policy::BATCH).wait().unwrap(),
        locks.exclusive("own").ttl(secs(7)).policy(Policy::BATCH).wait().unwrap(),
    ];
    let mut left: Vec<_> =
        locks.holders().wait().unwrap().iter().map(|holder| holder.expires_in_ms).collect();
    left.sort_unstable();
    assert_eq!(left, [7_000, 30_000, 120_000]);

    let mut brief = queue(&locks, locks.exclusive("batch").policy(Policy::INTERACTIVE));
    let mut patient =
        queue(&locks, locks.exclusive("batch").timeout(secs(1)).policy(Policy::INTERACTIVE));
    place.clock.advance(ms(499));
    assert_waits(&locks, &mut brief);
    place.clock.advance(ms(1));
    assert_eq!(code(brief.finish()), Code::Busy);
    assert_waits(&locks, &mut patient);
}

fn listings_and_counters_follow_the_table(place: Place) {
    let locks = place.open().locks();
    let lease =
        locks.acquire([Claim::exclusive("b"), Claim::shared("a")]).owner("ada").wait().unwrap();
    let brief = locks.exclusive("c").ttl(secs(1)).wait().unwrap();
    let waiter = queue(&locks, locks.exclusive("a").purpose("tidy"));
    assert!(!is_free(&locks, Claim::shared("b")));

    let holder = locks.conflicts([Claim::shared("b/x")]).wait().unwrap().remove(0);
    assert_eq!(
        (holder.keys, holder.shared_keys, holder.reserved),
        (vec!["a".into(), "b".into()], vec!["a".into()], false)
    );
    assert_eq!(locks.conflicts([Claim::shared("a")]).wait().unwrap(), []);
    assert_eq!(locks.waiters().wait().unwrap()[0].purpose.as_deref(), Some("tidy"));
    assert_eq!((locks.stats().held, locks.stats().waiting), (2, 1));

    locks.revoke(lease.fence(), "gone").wait().unwrap();
    drop(waiter.finish().unwrap());
    place.clock.advance(secs(1));
    assert_empty(&locks);
    drop((lease, brief));
    flush(&locks);
    let stats = locks.stats();
    assert_eq!(
        [
            stats.held,
            stats.waiting,
            stats.granted,
            stats.waited,
            stats.busy,
            stats.expired,
            stats.revoked
        ],
        [0, 0, 3, 1, 1, 1, 1]
    );
}
