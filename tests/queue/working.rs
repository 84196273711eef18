//! The helper that runs a handler.

use std::sync::Barrier;
use std::thread;

use futures::channel::oneshot;
use futures::executor::block_on;
use futures::{FutureExt, future};
use leasehold::queue::{JobOutcome, JobState};
use leasehold::{Code, Error};

use crate::support::{Place, Task, code, on_every_backend};
use crate::{push_all, queue, state};

on_every_backend!(
    what_a_handler_returns_completes_or_fails_its_job,
    a_stop_lets_the_running_handlers_finish_and_takes_no_other_job,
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
