//! What the holder of a job can do, and what becomes of a job that it loses.

use std::sync::Barrier;
use std::task::Poll;
use std::thread;

use leasehold::queue::{JobOutcome, JobState};
use leasehold::report::Loss;
use leasehold::{Code, Error};

use crate::support::{Place, Task, code, ms, on_every_backend, secs};
use crate::{drain, push_all, queue, state, try_take};

on_every_backend!(
    a_worker_whose_job_went_to_another_cannot_complete_fail_or_write,
    a_jobs_writes_and_its_completion_commit_together_once,
    a_failure_is_retried_with_backoff_until_the_attempts_are_used_up,
    a_job_that_keeps_losing_its_workers_ends_as_failed,
    a_job_that_is_given_back_keeps_its_place_and_its_attempts,
    a_dropped_job_goes_to_a_waiting_worker_with_its_progress,
    nothing_that_a_job_is_given_can_hold_up_its_queue,
    a_lost_job_is_found_among_many_that_are_running,
    a_cancelled_job_is_lost_to_its_worker,
    a_cancel_that_races_a_completion_leaves_one_final_state,
    each_job_goes_to_one_of_many_workers,
    the_key_of_a_job_that_is_done_comes_free_with_no_further_call,
);

fn a_worker_whose_job_went_to_another_cannot_complete_fail_or_write(place: Place) {
    let db = place.open();
    let (mine, theirs, pages) = (queue(&db), queue(&place.open()), db.collection::<u32>("pages"));
    push_all(&mine, ["a"]);
    let stale = mine.take().ttl(secs(5)).keep_alive(secs(5)).wait().unwrap();
    assert!(try_take(&theirs).is_none());
    place.clock.advance(secs(5));
    let fresh = try_take(&theirs).unwrap();
    assert!(fresh.attempt() == 2 && fresh.fence() > stale.fence());

    let codes = [
        code(stale.complete(&1).wait()),
        code(stale.fail("").wait()),
        code(stale.progress(&1).wait()),
        code(pages.put("p", &1).under(&stale).wait()),
        code(db.transact_blocking(|tx| stale.complete(&1).inside(tx).wait()).wait()),
    ];
    assert_eq!(codes, [Code::LeaseLost; 5]);
    drop(stale);
    fresh.complete(&2).wait().unwrap();
    assert_eq!(mine.outcome("a").wait().unwrap(), JobOutcome::Done(2));
}

fn a_jobs_writes_and_its_completion_commit_together_once(place: Place) {
    let db = place.open();
    let (queue, pages) = (queue(&db), db.collection::<u32>("pages"));
    push_all(&queue, ["a"]);
    let finish = |job: &leasehold::Job<_, _>, last: &(dyn Fn() -> leasehold::Result<()> + Sync)| {
        let both = db.transact_blocking(|tx| {
            let count = tx.get(&pages, "count").wait()?.map_or(0, |record| record.value);
            tx.put(&pages, "count", &(count + 1))?;
            job.complete(&count).inside(tx).wait().and_then(|()| last())
        });
        both.wait().map_err(|error| error.code())
    };
    let first = try_take(&queue).unwrap();
    assert_eq!(finish(&first, &|| Err(Error::other("no"))), Err(Code::Other));
    // The job's record still names this worker, so only the commit can tell.
    assert_eq!(
        finish(&first, &|| db.locks().revoke(first.fence(), "").wait()),
        Err(Code::LeaseLost)
    );
    let second = try_take(&queue).unwrap();
    assert_eq!(finish(&second, &|| Ok(())), Ok(()));
    assert_eq!(finish(&second, &|| Ok(())), Err(Code::LeaseLost));
    assert_eq!(
        (pages.get("count").wait().unwrap().unwrap().value, state(&queue, "a")),
        (1, JobState::Done)
    );
}

fn a_failure_is_retried_with_backoff_until_the_attempts_are_used_up(place: Place) {
    let db = place.open();
    push_all(&queue(&db).attempts(3).backoff(secs(10)), ["a"]);
    let queue = queue(&db);
    for backoff in [secs(10), secs(20)] {
        try_take(&queue).unwrap().fail("not yet").wait().unwrap();
        place.clock.advance(backoff - ms(1));
        assert!(try_take(&queue).is_none());
        place.clock.advance(ms(1));
    }
    assert_eq!(code(queue.retry("a").wait()), Code::Conflict);
    try_take(&queue).unwrap().fail("é".repeat(5_000)).wait().unwrap();
    place.clock.advance(secs(365 * 24 * 3600));
    assert!(try_take(&queue).is_none());
    assert_eq!(queue.outcome("a").wait().unwrap(), JobOutcome::Failed("é".repeat(4_096)));

    queue.retry("a").wait().unwrap();
    assert_eq!(try_take(&queue).unwrap().attempt(), 1);
}

fn a_job_that_keeps_losing_its_workers_ends_as_failed(place: Place) {
    let queue = queue(&place.open()).attempts(2);
    push_all(&queue, ["a"]);
    drop(try_take(&queue).unwrap());
    assert_eq!(state(&queue, "a"), JobState::Waiting);
    let last = try_take(&queue).unwrap();
    // Nobody takes a job from here on, so it is the wait that has to notice.
    let outcome = Task::pending(queue.outcome("a"));
    drop(last);
    assert!(
        matches!(outcome.finish().unwrap(), JobOutcome::Failed(why) if why.contains("its worker"))
    );
}

fn a_job_that_is_given_back_keeps_its_place_and_its_attempts(place: Place) {
    let queue = queue(&place.open()).attempts(1);
    push_all(&queue, ["a", "b"]);
    let job = try_take(&queue).unwrap();
    job.give_back().wait().unwrap();
    let reserved = queue.reserve().wait().unwrap();
    assert_eq!((&*reserved.id, reserved.attempt), ("a", 1));
    assert_eq!(code(job.give_back().wait()), Code::LeaseLost);
    queue.give_back(reserved.reservation.id()).wait().unwrap();
    assert_eq!(drain(&queue), ["a", "b"]);
}

fn a_dropped_job_goes_to_a_waiting_worker_with_its_progress(place: Place) {
    let (mine, theirs) = (queue(&place.open()), queue(&place.open()));
    push_all(&mine, ["a"]);
    let job = try_take(&mine).unwrap();
    assert_eq!(job.last_progress::<u32>().unwrap(), None);
    job.progress(&40).wait().unwrap();
    let worker = Task::pending(theirs.take());
    drop(job);
    let job = worker.finish().unwrap();
    assert_eq!((job.attempt(), job.last_progress().unwrap()), (2, Some(40)));
    assert_eq!(code(job.last_progress::<String>()), Code::TypeMismatch);
}

fn nothing_that_a_job_is_given_can_hold_up_its_queue(place: Place) {
    let (queue, largest) = (queue(&place.open()), "x".repeat((4 << 20) - 2));
    assert_eq!(code(queue.push(&format!("{largest}x")).wait()), Code::LimitExceeded);
    queue.push(&largest).wait().unwrap();
    let job = try_take(&queue).unwrap();
    for note in ["1e999".to_owned(), "[".repeat(100) + &"]".repeat(100), format!("\"{largest}x\"")]
    {
        assert!(
            job.progress(&serde_json::value::RawValue::from_string(note).unwrap()).wait().is_err()
        );
    }
    job.progress(&largest).wait().unwrap();
    drop(job);
    assert_eq!(queue.take().wait().unwrap().attempt(), 2);
}

fn a_lost_job_is_found_among_many_that_are_running(place: Place) {
    let db = place.open();
    let queue = queue(&db);
    let push = db.transact_blocking(|tx| {
        (0..132).try_for_each(|_| queue.push(&"".into()).inside(tx).wait().map(drop))
    });
    push.wait().unwrap();
    let mut jobs: Vec<_> = std::iter::from_fn(|| try_take(&queue)).collect();
    for place in [131, 0] {
        let id = jobs.remove(place).id().to_owned();
        assert_eq!(drain(&queue), [id]);
    }
}

fn a_cancelled_job_is_lost_to_its_worker(place: Place) {
    let db = place.open();
    let (mine, theirs) = (queue(&db), queue(&place.open()));
    push_all(&mine, ["running", "waiting", "done"]);
    let job = try_take(&mine).unwrap();
    let told = Task::pending(job.lost());
    for id in ["running", "waiting", "running"] {
        theirs.cancel(id).wait().unwrap();
    }
    assert!(
        matches!(told.finish().unwrap(), Loss::Revoked { reason, .. } if reason.contains("cancelled"))
    );
    assert!(job.complete(&1).wait().unwrap_err().to_string().contains("cancelled"));
    assert_eq!(code(db.collection("pages").put("p", &1).under(&job).wait()), Code::LeaseLost);

    assert_eq!(
        (drain(&mine), mine.outcome("running").wait().unwrap()),
        (vec!["done".into()], JobOutcome::Cancelled)
    );
    assert_eq!(
        [code(mine.cancel("done").wait()), code(mine.cancel("none").wait())],
        [Code::Conflict, Code::NotFound]
    );
}

fn a_cancel_that_races_a_completion_leaves_one_final_state(place: Place) {
    let (mine, theirs, barrier) = (queue(&place.open()), queue(&place.open()), Barrier::new(2));
    for _ in 0..15 {
        let id = mine.push(&"".into()).wait().unwrap();
        let job = try_take(&mine).unwrap();
        let (completed, cancelled) = thread::scope(|scope| {
            let cancel = scope.spawn(|| {
                barrier.wait();
                theirs.cancel(&id).wait().is_ok()
            });
            barrier.wait();
            (job.complete(&1).wait().is_ok(), cancel.join().unwrap())
        });
        assert_ne!(completed, cancelled);
        let expected = if completed { JobState::Done } else { JobState::Cancelled };
        assert_eq!([state(&mine, &id), state(&theirs, &id)], [expected; 2]);
    }
}

fn each_job_goes_to_one_of_many_workers(place: Place) {
    let queues = [queue(&place.open()), queue(&place.open())];
    let mut pushed: Vec<_> = (0..60).map(|_| queues[0].push(&"".into()).wait().unwrap()).collect();
    let mut taken: Vec<_> = thread::scope(|scope| {
        let work = |queue| {
            scope.spawn(move || {
                let take = |_| leasehold::Queue::take(queue).wait().unwrap();
                let finish = |job: leasehold::Job<String, u32>| {
                    job.complete(&0).wait().unwrap();
                    (job.id().to_owned(), job.attempt())
                };
                (0..10).map(take).map(finish).collect::<Vec<_>>()
            })
        };
        let workers: Vec<_> = queues.iter().cycle().take(6).map(work).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    taken.sort();
    pushed.sort();
    assert!(taken.into_iter().eq(pushed.into_iter().map(|id| (id, 1))));
}

fn the_key_of_a_job_that_is_done_comes_free_with_no_further_call(place: Place) {
    let (mine, theirs) = (queue(&place.open()), place.open().locks());
    push_all(&mine, ["a"]);
    let job = mine.take().wait().unwrap();
    let key = theirs.holders().wait().unwrap().remove(0).keys.remove(0);
    job.complete(&1).wait().unwrap();
    let mut request = Task::new(theirs.exclusive(key));
    let next = if let Poll::Ready(granted) = request.poll() { granted } else { request.finish() };
    assert!(next.unwrap().fence() > job.fence());
}
