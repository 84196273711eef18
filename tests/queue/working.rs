//! The helper that runs a handler.

use std::sync::Barrier;
use std::thread;

use futures::channel::oneshot;
use futures::executor::block_on;
use futures::{FutureExt, StreamExt, future};
use leasehold::queue::{JobOutcome, JobState};
use leasehold::{Code, Error};

use crate::support::{Place, Task, code, ms, on_every_backend, secs};
use crate::{push_all, queue, state};

on_every_backend!(
    what_a_handler_returns_completes_or_fails_its_job,
    a_stop_lets_the_running_handlers_finish_and_takes_no_other_job,
    work_that_ends_with_its_server_uses_up_no_attempt,
);

fn what_a_handler_returns_completes_or_fails_its_job(place: Place) {
    let queue = queue(&place.open()).attempts(1);
    let ids = ["ok", "error", "panic", "completes itself"];
    push_all(&queue, ids);
    let outcomes = future::try_join_all(ids.map(|id| queue.outcome(id).into_future()))
        .map(Result::unwrap)
        .shared();
    let work = queue.work(2, async |job| match job.id() {
        "ok" => Ok(1),
        "error" => Err(Error::other("no")),
        "panic" => panic!("as planned"),
        _ => job.complete(&2).await.map(|()| 3),
    });
    block_on(work.cancel_on(outcomes.clone()).into_future()).unwrap();
    let failed = |why: &str| JobOutcome::Failed(why.into());
    assert_eq!(
        block_on(outcomes),
        [JobOutcome::Done(1), failed("no"), failed("the handler panicked"), JobOutcome::Done(2)]
    );
    assert_eq!(code(queue.work(0, async |_| Ok(0)).wait()), Code::InvalidInput);
}

fn a_stop_lets_the_running_handlers_finish_and_takes_no_other_job(place: Place) {
    let queue = queue(&place.open());
    push_all(&queue, ["a", "b", "c", "d"]);
    let ((stop, stopped), together) = (oneshot::channel::<()>(), Barrier::new(4));
    thread::scope(|scope| {
        let work = queue.work_blocking(3, |_| {
            together.wait();
            together.wait();
            Ok(0)
        });
        let worker = scope.spawn(|| work.cancel_on(stopped).wait());
        together.wait();
        drop(stop);
        together.wait();
        worker.join().unwrap().unwrap();
    });
    let stats = queue.stats().wait().unwrap();
    assert_eq!((stats.done, stats.waiting), (3, 1));
}

fn work_that_ends_with_its_server_uses_up_no_attempt(place: Place) {
    let queue = queue(&place.open()).attempts(1);
    push_all(&queue, ["a"]);
    for _ in 0..3 {
        let (started, has_started) = futures::channel::mpsc::unbounded();
        let work = queue.work(2, async |job| {
            started.unbounded_send(job.attempt()).unwrap();
            future::pending().await
        });
        let server = has_started.into_future().map(|(attempt, _)| Ok::<_, Error>(attempt));
        assert_eq!(block_on(work.grace(secs(0)).beside(server)).unwrap(), Some(1));
        assert_eq!(state(&queue, "a"), JobState::Waiting);
    }
}

#[test]
fn after_a_stop_a_handler_has_its_grace_and_no_longer() {
    let place = Place::memory();
    let queue = queue(&place.open());
    push_all(&queue, ["quick", "slow"]);
    let ((stop, stopped), (finish, finished)) =
        (oneshot::channel::<()>(), oneshot::channel::<()>());
    let finished = finished.shared();
    let work = queue.work(2, async |job| match job.id() {
        "quick" => Ok(finished.clone().map(|_| 0).await),
        _ => future::pending().await,
    });
    let mut work = Task::pending(work.grace(secs(5)).cancel_on(stopped));
    let mut states = || {
        while work.poll().is_pending() && work.is_woken() {}
        ["quick", "slow"].map(|id| state(&queue, id))
    };
    assert_eq!(states(), [JobState::Running; 2]);
    drop(stop);
    assert_eq!(states(), [JobState::Running; 2]);
    place.clock.advance(secs(5) - ms(1));
    drop(finish);
    assert_eq!(states(), [JobState::Done, JobState::Running]);
    place.clock.advance(ms(1));
    assert_eq!(states(), [JobState::Done, JobState::Waiting]);
}

#[test]
fn a_failure_of_the_work_or_of_its_server_ends_both() {
    let queue = queue(&Place::memory().open());
    let endless = future::pending::<leasehold::Result<()>>;
    assert_eq!(
        code(block_on(queue.work(0, async |_| Ok(0)).beside(endless()))),
        Code::InvalidInput
    );
    assert_eq!(
        code(block_on(queue.work_blocking(1, |_| Ok(0)).beside(endless()))),
        Code::InvalidInput
    );
    let failing = future::err::<(), _>(Error::other("no"));
    assert_eq!(code(block_on(queue.work(1, async |_| Ok(0)).beside(failing))), Code::Other);
}

#[test]
fn dropping_the_work_gives_its_jobs_back() {
    let queue = queue(&Place::memory().open());
    push_all(&queue, ["a"]);
    let work = Task::pending(queue.work(1, |_| future::pending()));
    assert_eq!(state(&queue, "a"), JobState::Running);
    drop(work);
    assert_eq!(state(&queue, "a"), JobState::Waiting);
}

#[test]
fn a_clone_that_outlives_its_handler_does_not_keep_the_job() {
    let (queue, kept) = (queue(&Place::memory().open()), std::sync::Mutex::new(None));
    push_all(&queue, ["a"]);
    drop(Task::pending(queue.work(1, |job| {
        *kept.lock().unwrap() = Some(job);
        future::pending()
    })));
    assert!(kept.lock().unwrap().is_some());
    assert_eq!(state(&queue, "a"), JobState::Waiting);
}

#[test]
#[cfg(feature = "sqlite")]
fn a_database_that_is_stuck_holds_up_a_stop_for_five_seconds_after_the_grace() {
    use std::sync::atomic::{AtomicBool, Ordering};

    for is_finished in [false, true] {
        let place = Place::sqlite();
        let queue = queue(&place.open());
        push_all(&queue, ["a"]);
        let ((stop, stopped), has_started) = (oneshot::channel::<()>(), AtomicBool::new(false));
        let stopped = stopped.shared();
        let work = queue.work(1, async |_| {
            has_started.store(true, Ordering::Relaxed);
            if is_finished { Ok(stopped.clone().map(|_| 0).await) } else { future::pending().await }
        });
        let mut work = Task::new(work.grace(secs(0)).cancel_on(stopped.clone()));
        while work.poll().is_pending() && !has_started.load(Ordering::Relaxed) {
            work.wait_until_woken();
        }

        let blocker = rusqlite::Connection::open(place.location()).unwrap();
        blocker.execute_batch("BEGIN EXCLUSIVE").unwrap();
        drop(stop);
        assert!(work.poll().is_pending());
        place.clock.advance(secs(5));
        work.finish().unwrap();
    }
}
