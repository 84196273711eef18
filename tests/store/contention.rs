//! Many writers of one record.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use leasehold::{Code, Collection};

use crate::support::{self, Place, code, on_every_backend, secs};
use crate::{Task, task, tasks, value};

on_every_backend!(
    every_vote_on_a_hot_record_counts,
    a_writer_that_keeps_losing_gets_a_turn_that_others_wait_for,
    a_turn_that_is_overrun_ends_and_the_next_is_longer,
    a_closure_that_panics_in_its_turn_blocks_nobody,
    a_slow_closure_finishes_in_its_first_turn,
);

fn every_vote_on_a_hot_record_counts(place: Place) {
    let dbs = [place.open(), place.open()];
    tasks(&dbs[0]).insert("t", &task("a")).wait().unwrap();
    let vote = |tasks: Collection<Task>| {
        (0..15)
            .map(|_| tasks.update("t", |task| task.votes += 1).wait().unwrap().value.votes)
            .collect::<Vec<_>>()
    };
    let mut seen: Vec<_> = thread::scope(|scope| {
        let voters: Vec<_> =
            dbs.iter().cycle().take(8).map(|db| scope.spawn(|| vote(tasks(db)))).collect();
        voters.into_iter().flat_map(|voter| voter.join().unwrap()).collect()
    });
    seen.sort_unstable();
    assert!(seen.into_iter().eq(1..=120));
}

/// A closure that is beaten by `rival` in its first two runs, and then calls `in_turn`.
fn beaten_twice<'a>(
    rival: &'a Collection<Task>,
    mut in_turn: impl FnMut(u32) + Send + 'a,
) -> impl FnMut(&mut Task) + Send + 'a {
    let mut runs = 0;
    move |task| {
        runs += 1;
        match runs {
            1 | 2 => drop(rival.update("t", |task| task.votes += 1).wait().unwrap()),
            _ => in_turn(runs - 2),
        }
        task.title = "finished".into();
    }
}

fn a_writer_that_keeps_losing_gets_a_turn_that_others_wait_for(place: Place) {
    let (db, other) = (place.open(), place.open());
    let (tasks, rival) = (tasks(&db), tasks(&other));
    tasks.insert("t", &task("a")).wait().unwrap();

    let (queued, waiting) = channel();
    let in_turn = |turn| {
        assert_eq!(turn, 1);
        assert_eq!(code(rival.put("t", &task("b")).timeout(Duration::ZERO).wait()), Code::TimedOut);
        assert_eq!(
            code(
                other
                    .batch()
                    .delete(&rival, "t")
                    .put(&rival, "u", &task("b"))
                    .timeout(Duration::ZERO)
                    .wait()
            ),
            Code::TimedOut
        );
        rival.put("unrelated", &task("b")).timeout(Duration::ZERO).wait().unwrap();
        assert_eq!(
            (other.locks().holders().wait().unwrap(), other.locks().stats().granted),
            (vec![], 0)
        );
        queued.send(support::Task::pending(rival.update("t", |task| task.votes += 10))).unwrap();
    };
    tasks.update("t", beaten_twice(&rival, in_turn)).wait().unwrap();
    assert_eq!(
        waiting.recv().unwrap().finish().unwrap().value,
        Task { votes: 12, ..task("finished") }
    );
}

fn a_turn_that_is_overrun_ends_and_the_next_is_longer(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("t", &task("a")).wait().unwrap();

    let in_turn = |turn: u32| {
        place.clock.advance(secs(3));
        let barged = tasks.update("t", |task| task.votes += 1).timeout(Duration::ZERO).wait();
        assert_eq!((turn, barged.is_ok()), (turn.min(2), turn == 1));
    };
    let updated = tasks.update("t", beaten_twice(&tasks, in_turn)).wait().unwrap();
    assert_eq!(updated.value, Task { votes: 3, ..task("finished") });
}

fn a_closure_that_panics_in_its_turn_blocks_nobody(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("t", &task("a")).wait().unwrap();
    thread::scope(|scope| {
        let update = scope
            .spawn(|| tasks.update("t", beaten_twice(&tasks, |_| panic!("in its turn"))).wait());
        assert!(update.join().is_err());
    });
    tasks.update("t", |task| task.votes += 1).wait().unwrap();
    assert_eq!(value(&tasks, "t"), Task { votes: 3, ..task("a") });
}

fn a_slow_closure_finishes_in_its_first_turn(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("t", &task("a")).wait().unwrap();
    let slow = tasks.update("t", |task| {
        place.clock.advance(secs(9));
        let _ = tasks.update("t", |task| task.votes += 1).timeout(Duration::ZERO).wait();
        task.title = "finished".into();
    });
    assert_eq!(slow.wait().unwrap().value, Task { votes: 2, ..task("finished") });
}
