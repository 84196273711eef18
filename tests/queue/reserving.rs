//! Jobs that are held across calls.

use std::thread;
use std::time::Duration;

use leasehold::queue::{JobOutcome, JobState};
use leasehold::{Claim, Code, Error};

use crate::support::{Place, code, eventually, on_every_backend, secs};
use crate::{drain, push_all, queue, state, try_take};

on_every_backend!(
    any_process_can_renew_and_finish_a_reserved_job,
    a_job_whose_reservation_has_ended_can_be_taken_at_once,
    a_repeated_reserve_gets_the_same_job_and_no_second,
    a_key_that_comes_again_with_other_arguments_reserves_nothing,
    a_repeat_is_not_given_a_job_that_has_been_finished_or_lost,
    repeats_that_race_get_the_same_job,
    another_reservation_finishes_nothing,
    a_transaction_that_ends_an_attempt_ends_its_reservation_only_if_it_commits,
);

fn any_process_can_renew_and_finish_a_reserved_job(place: Place) {
    let other = place.open();
    let theirs = queue(&other);
    push_all(&theirs, ["a"]);
    let id =
        queue(&place.open()).reserve().owner("ada").ttl(secs(10)).wait().unwrap().reservation.id();
    place.clock.advance(secs(9));
    other.locks().renew(id).wait().unwrap();
    place.clock.advance(secs(9));
    assert!(try_take(&theirs).is_none());
    theirs.progress(id, &"nearly").wait().unwrap();

    let finish = || theirs.complete(id, &7).retry_key("k").with_outcome().wait().unwrap().is_repeat;
    assert_eq!([finish(), finish()], [false, true]);
    assert_eq!(code(theirs.complete(id, &8).wait()), Code::LeaseLost);
    assert_eq!(theirs.outcome("a").wait().unwrap(), JobOutcome::Done(7));
    assert!(other.locks().holders().wait().unwrap().is_empty());
}

fn a_job_whose_reservation_has_ended_can_be_taken_at_once(place: Place) {
    let db = place.open();
    let queue = queue(&db);
    push_all(&queue, ["a", "b"]);
    let reserve = || queue.reserve().ttl(secs(10)).timeout(Duration::ZERO).wait().unwrap();
    let released = reserve().reservation.id();
    db.locks().release(released).wait().unwrap();
    let expired = reserve();
    place.clock.advance(secs(10));
    let last = reserve();
    assert_eq!([(&*expired.id, expired.attempt), (&*last.id, last.attempt)], [("a", 2), ("a", 3)]);

    for ended in [released, expired.reservation.id()] {
        assert_eq!(
            [code(queue.complete(ended, &1).wait()), code(queue.fail(ended, "").wait())],
            [Code::LeaseLost; 2]
        );
    }
    queue.fail(last.reservation.id(), "no").wait().unwrap();
    assert_eq!((drain(&queue), state(&queue, "a")), (vec!["b".into()], JobState::Waiting));
}

fn a_repeated_reserve_gets_the_same_job_and_no_second(place: Place) {
    let (mine, theirs) = (queue(&place.open()), queue(&place.open()));
    push_all(&mine, ["a", "b"]);
    let first = mine.reserve().owner("ada").retry_key("1").wait().unwrap();
    assert_eq!(theirs.reserve().owner("ada").retry_key("1").wait().unwrap(), first);
    assert_eq!(theirs.reserve().owner("eve").retry_key("1").wait().unwrap().id, "b");
    assert_eq!(theirs.reserve().owner("ada").retry_key("1").wait().unwrap(), first);
}

fn a_key_that_comes_again_with_other_arguments_reserves_nothing(place: Place) {
    let queue = queue(&place.open());
    push_all(&queue, ["a", "b"]);
    let reserve = |ttl| queue.reserve().ttl(secs(ttl)).retry_key("1").arguments(&ttl).wait();
    assert_eq!(reserve(10).unwrap(), reserve(10).unwrap());
    assert_eq!(code(reserve(600)), Code::InvalidInput);
    assert_eq!(drain(&queue), ["b"]);
}

fn a_repeat_is_not_given_a_job_that_has_been_finished_or_lost(place: Place) {
    let queue = queue(&place.open());
    push_all(&queue, ["finished", "lost", "next"]);
    let reserve = |key| queue.reserve().ttl(secs(10)).retry_key(key).wait();
    queue.complete(reserve("1").unwrap().reservation.id(), &0).wait().unwrap();
    assert_eq!(reserve("2").unwrap().id, "lost");
    place.clock.advance(secs(10));
    assert_eq!([code(reserve("1")), code(reserve("2"))], [Code::LeaseLost; 2]);
    assert_eq!(drain(&queue), ["lost", "next"]);
}

fn repeats_that_race_get_the_same_job(place: Place) {
    let dbs = [place.open(), place.open()];
    let queues = dbs.each_ref().map(queue);
    // With one job the losers wait for another, and with more they get one and have to give it back.
    for (round, jobs) in [1, 4, 4, 4].into_iter().enumerate() {
        let got: Vec<_> = thread::scope(|scope| {
            let reserve = |queue| {
                scope.spawn(move || {
                    leasehold::Queue::reserve(queue).retry_key(round.to_string()).wait()
                })
            };
            let repeats: Vec<_> = queues.iter().cycle().take(4).map(reserve).collect();
            (0..jobs).for_each(|_| drop(queues[0].push(&"".into()).wait().unwrap()));
            repeats.into_iter().map(|repeat| repeat.join().unwrap().unwrap()).collect()
        });
        assert!(got.iter().all(|job| *job == got[0]), "{got:?}");
        eventually("the others are released", || {
            dbs[0].locks().holders().wait().unwrap().len() == 1
        });
        queues[0].complete(got[0].reservation.id(), &0).wait().unwrap();
        assert_eq!(drain(&queues[0]).len(), jobs - 1);
    }
}

fn another_reservation_finishes_nothing(place: Place) {
    let db = place.open();
    let (queue, other) = (queue(&db), db.queue::<String, u32>("other"));
    push_all(&queue, ["a"]);
    push_all(&other, ["a"]);
    let _mine = queue.reserve().wait().unwrap();
    let foreign = [
        other.reserve().wait().unwrap().reservation,
        db.locks().reserve([Claim::exclusive("x")]).wait().unwrap(),
    ];
    for reservation in foreign {
        assert_eq!(code(queue.complete(reservation.id(), &1).wait()), Code::LeaseLost);
        assert_eq!(code(queue.held_by(reservation.id()).wait()), Code::LeaseLost);
        db.locks().renew(reservation.id()).wait().unwrap();
    }
    assert_eq!(state(&queue, "a"), JobState::Running);
}

fn a_transaction_that_ends_an_attempt_ends_its_reservation_only_if_it_commits(place: Place) {
    let db = place.open();
    let queue = queue(&db).backoff(Duration::ZERO);
    push_all(&queue, ["a", "b"]);
    let [a, b] = [(); 2].map(|()| queue.reserve().wait().unwrap().reservation.id());
    let fail = |reservation, commits: bool| {
        let fail = db.transact_blocking(|tx| {
            let id = queue.held_by(reservation).wait()?.id;
            queue.fail(reservation, "no").inside(tx).wait()?;
            if commits { Ok(id) } else { Err(Error::other("no")) }
        });
        fail.retry_key("1").wait()
    };
    db.transact_blocking(|tx| queue.progress(a, &1).inside(tx).wait()).wait().unwrap();
    assert_eq!(code(fail(a, false)), Code::Other);
    // The last two are repeats, which change nothing.
    assert_eq!([a, a, b].map(|reservation| fail(reservation, true).unwrap()), ["a"; 3]);
    assert_eq!(queue.take().wait().unwrap().id(), "a");
    assert_eq!(queue.held_by(b).wait().unwrap().id, "b");
}
