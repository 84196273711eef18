//! Races between taking a job and cancelling, losing and completing it.

use std::time::Duration;

use leasehold::queue::{JobOutcome, JobState};
use leasehold::{Clock, Code, Database, Job, Queue};

use crate::{model, race};

const TTL: Duration = Duration::from_millis(100);

/// A database whose queue has the job `a`.
fn database() -> (Clock, Database) {
    let clock = Clock::manual();
    let db = Database::builder().clock(clock.clone()).memory();
    queue(&db).push(&0).id("a").wait().unwrap();
    (clock, db)
}

/// Each handle looks for jobs by itself, as one in another process does.
fn queue(db: &Database) -> Queue<u32, u32> {
    db.queue("jobs")
}

fn try_take(db: &Database) -> Option<Job<u32, u32>> {
    let taken = queue(db).take().ttl(TTL).keep_alive(TTL).timeout(Duration::ZERO).wait();
    taken.inspect_err(|error| assert_eq!(error.code(), Code::TimedOut)).ok()
}

fn state(db: &Database) -> JobState {
    queue(db).get("a").wait().unwrap().unwrap().state
}

#[test]
fn of_two_that_take_and_complete_one_job_one_does() {
    model(|| {
        let (_, db) = database();
        let work = move || try_take(&db).map(|job| job.complete(&1).wait().unwrap()).is_some();
        let (mine, theirs) = race(work.clone(), work);
        assert_ne!(mine, theirs);
    });
}

#[test]
fn a_job_that_is_cancelled_as_it_is_taken_is_held_by_nobody() {
    model(|| {
        let (_, db) = database();
        let cancel = queue(&db).cancel("a");
        let (job, ()) = race(|| try_take(&db), move || cancel.wait().unwrap());
        let write = job.map(|job| db.collection("pages").put("p", &1).under(&job).wait());
        assert!(write.is_none_or(|write| write.is_err()));
        assert_eq!(state(&db), JobState::Cancelled);
    });
}

#[test]
fn a_cancel_and_a_completion_do_not_both_succeed() {
    model(|| {
        let (_, db) = database();
        let (job, cancel) = (try_take(&db).unwrap(), queue(&db).cancel("a"));
        let (completed, cancelled) =
            race(|| job.complete(&1).wait().is_ok(), move || cancel.wait().is_ok());
        assert_ne!(completed, cancelled);
        assert_eq!(state(&db), if completed { JobState::Done } else { JobState::Cancelled });
    });
}

#[test]
fn a_job_that_expires_as_it_is_completed_is_done_or_taken_again_and_not_both() {
    model(|| {
        let (clock, db) = database();
        let job = try_take(&db).unwrap();
        let complete = job.complete(&1);
        let expire_and_take = || {
            clock.advance(TTL);
            try_take(&db)
        };
        let (again, completed) = race(expire_and_take, move || complete.wait().is_ok());
        assert_ne!(again.is_some(), completed);
        again.inspect(|again| again.complete(&2).wait().unwrap());
        let result = if completed { 1 } else { 2 };
        assert_eq!(queue(&db).outcome("a").wait().unwrap(), JobOutcome::Done(result));
    });
}

#[test]
fn a_worker_that_is_just_starting_to_wait_misses_no_push() {
    model(|| {
        let (_, db) = database();
        queue(&db).cancel("a").wait().unwrap();
        let push = queue(&db).push(&7);
        let (job, _) = race(
            || queue(&db).take().timeout(Duration::MAX).wait().unwrap(),
            move || push.wait().unwrap(),
        );
        assert_eq!(*job.payload(), 7);
    });
}
