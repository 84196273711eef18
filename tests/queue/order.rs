//! Pushing jobs, and which of them is next.

use std::time::Duration;

use leasehold::queue::{JobOutcome, JobState};
use leasehold::{Code, Error};

use crate::support::{Place, Task, code, eventually, on_every_backend, secs};
use crate::{drain, push_all, queue, state, try_take};

on_every_backend!(
    the_highest_priority_goes_first_and_then_the_oldest,
    a_delayed_job_wakes_a_waiting_worker_when_it_is_due,
    a_push_from_another_process_wakes_a_waiting_worker,
    a_push_inside_a_transaction_stands_or_falls_with_it,
    an_id_is_taken_until_its_finished_job_is_no_longer_kept,
    a_repeated_push_adds_one_job,
    a_payload_that_does_not_fit_fails_its_job_and_the_queue_goes_on,
    jobs_are_listed_and_counted_by_state,
    any_name_and_id_within_the_limits_work_and_others_are_refused,
);

fn the_highest_priority_goes_first_and_then_the_oldest(place: Place) {
    let db = place.open();
    let (mine, theirs) = (queue(&db), queue(&place.open()));
    let jobs = [("z", 0), ("low", i32::MIN), ("y", 0), ("high", i32::MAX), ("x", 0)];
    for (n, (id, priority)) in jobs.into_iter().enumerate() {
        [&mine, &theirs][n % 2].push(&id.into()).id(id).priority(priority).wait().unwrap();
    }
    let together = db.transact_blocking(|tx| {
        ["w", "v"]
            .into_iter()
            .try_for_each(|id| mine.push(&id.into()).id(id).inside(tx).wait().map(drop))
    });
    together.wait().unwrap();
    push_all(&theirs, ["u"]);
    assert_eq!(drain(&mine), ["high", "z", "y", "x", "w", "v", "u", "low"]);
}

fn a_delayed_job_wakes_a_waiting_worker_when_it_is_due(place: Place) {
    let queue = queue(&place.open());
    for (id, seconds, priority) in [("soon", 9, 0), ("urgent", 10, 1), ("never", u64::MAX, 9)] {
        queue.push(&id.into()).id(id).delay(secs(seconds)).priority(priority).wait().unwrap();
    }
    place.clock.advance(secs(8));
    assert!(try_take(&queue).is_none());
    place.clock.advance(secs(2));
    assert_eq!(drain(&queue), ["urgent", "soon"]);

    queue.push(&"last".into()).delay(secs(1)).wait().unwrap();
    let mut worker = Task::pending(queue.take().timeout(Duration::MAX));
    let mut job = None;
    eventually("it is taken", || {
        place.clock.advance(crate::support::ms(1));
        job = match worker.poll() {
            std::task::Poll::Ready(job) => Some(job.unwrap()),
            std::task::Poll::Pending => None,
        };
        job.is_some()
    });
    assert_eq!(job.unwrap().payload(), "last");
}

fn a_push_from_another_process_wakes_a_waiting_worker(place: Place) {
    let (mine, theirs) = (queue(&place.open()), queue(&place.open()));
    let worker = Task::pending(mine.take());
    let id = theirs.push(&"a".into()).wait().unwrap();
    let job = worker.finish().unwrap();
    assert_eq!((job.id(), job.attempt(), id.len()), (&*id, 1, 32));

    let outcome = Task::pending(theirs.outcome(&id));
    job.complete(&7).wait().unwrap();
    assert_eq!(outcome.finish().unwrap(), JobOutcome::Done(7));
    assert_eq!(code(mine.take().cancel_on(async {}).wait()), Code::Cancelled);
}

fn a_push_inside_a_transaction_stands_or_falls_with_it(place: Place) {
    let db = place.open();
    let queue = queue(&db);
    let refused = db.transact_blocking(|tx| {
        queue.push(&"a".into()).inside(tx).wait()?;
        Err::<(), _>(Error::other("no"))
    });
    assert_eq!(code(refused.wait()), Code::Other);
    let chain = db.transact_blocking(|tx| {
        let first = queue.push(&"b".into()).id("b").inside(tx).wait()?;
        queue.push(&"c".into()).id("c").priority(1).after([first]).inside(tx).wait()
    });
    chain.wait().unwrap();
    assert_eq!(drain(&queue), ["b", "c"]);
}

fn an_id_is_taken_until_its_finished_job_is_no_longer_kept(place: Place) {
    let queue = queue(&place.open()).keep_finished(secs(60));
    push_all(&queue, ["a"]);
    let again = || queue.push(&"again".into()).id("a").wait();
    assert!(
        again()
            .unwrap_err()
            .to_string()
            .contains(r#"already_exists: the queue "jobs" already has a job "a""#)
    );
    drain(&queue);
    place.clock.advance(secs(59));
    assert_eq!((code(again()), state(&queue, "a")), (Code::AlreadyExists, JobState::Done));
    place.clock.advance(secs(1));
    assert_eq!(
        (queue.get("a").wait().unwrap(), code(queue.outcome("a").wait())),
        (None, Code::NotFound)
    );
    again().unwrap();
    assert_eq!(drain(&queue), ["a"]);
}

fn a_repeated_push_adds_one_job(place: Place) {
    let queue = queue(&place.open());
    let push =
        |text: &str| queue.push(&text.into()).retry_key("k").by("ada").arguments(&text).wait();
    assert_eq!(push("a").unwrap(), push("a").unwrap());
    assert_eq!(code(push("b")), Code::InvalidInput);
    assert_eq!(drain(&queue).len(), 1);
}

fn a_payload_that_does_not_fit_fails_its_job_and_the_queue_goes_on(place: Place) {
    let db = place.open();
    let (queue, numbers) = (queue(&db), db.queue::<u32, u32>("jobs"));
    (0..20).for_each(|n| drop(numbers.push(&n).id(n.to_string()).wait().unwrap()));
    push_all(&queue, ["fits"]);
    assert_eq!(drain(&queue), ["fits"]);
    let outcome = queue.outcome("7").wait().unwrap();
    assert!(
        matches!(&outcome, JobOutcome::Failed(why) if why.contains("expected a string")),
        "{outcome:?}"
    );
    assert_eq!(queue.list(JobState::Failed).wait().unwrap().jobs[0].payload, None);

    queue.retry("7").wait().unwrap();
    assert_eq!(*numbers.take().wait().unwrap().payload(), 7);
}

fn jobs_are_listed_and_counted_by_state(place: Place) {
    let queue = queue(&place.open()).attempts(1);
    push_all(&queue, ["done", "failed", "running", "cancelled", "w1", "w2"]);
    queue.push(&"".into()).id("blocked").after(["cancelled"]).wait().unwrap();
    queue.push(&"".into()).id("w3").after(["running"]).priority(9).wait().unwrap();
    try_take(&queue).unwrap().complete(&1).wait().unwrap();
    try_take(&queue).unwrap().fail("no").wait().unwrap();
    let running = queue.take().owner("ada").wait().unwrap();
    running.progress(&[1, 2]).wait().unwrap();
    queue.cancel("cancelled").wait().unwrap();

    let stats = queue.stats().wait().unwrap();
    assert_eq!(
        [stats.waiting, stats.running, stats.done, stats.failed, stats.cancelled, stats.blocked],
        [3, 1, 1, 1, 1, 1]
    );
    let first = queue.list(JobState::Waiting).limit(2).wait().unwrap();
    let second = queue.list(JobState::Waiting).after(first.next).wait().unwrap();
    assert!(first.jobs.iter().chain(&second.jobs).map(|job| &job.id).eq(["w1", "w2", "w3"]));
    let listed = queue.list(JobState::Running).wait().unwrap().jobs.remove(0);
    assert_eq!(
        (listed.owner.as_deref(), listed.progress),
        (Some("ada"), Some(serde_json::json!([1, 2])))
    );
}

fn any_name_and_id_within_the_limits_work_and_others_are_refused(place: Place) {
    let (db, other) = (place.open(), place.open());
    let name = "/".repeat(256);
    let queue = db.queue::<String, u32>(&name);
    let ids = ["%".repeat(1024), "..".into(), "a/\0".into(), "a".into()];
    ids.iter().for_each(|id| drop(queue.push(id).id(id).wait().unwrap()));
    let jobs = ids.each_ref().map(|_| try_take(&queue).unwrap());
    assert!(jobs.iter().map(|job| job.id()).eq(&ids));
    assert_eq!(other.queue::<String, u32>(&name).stats().wait().unwrap().running, 4);

    let push = || queue.push(&String::new());
    assert_eq!(code(push().id("").wait()), Code::InvalidInput);
    assert_eq!(code(push().id("x".repeat(1025)).wait()), Code::LimitExceeded);
    assert_eq!(code(push().after(std::iter::repeat("a")).wait()), Code::LimitExceeded);
    assert_eq!(code(queue.push(&"x".repeat(16 << 20)).wait()), Code::LimitExceeded);
    assert_eq!(
        code(queue.take().ttl(Duration::ZERO).timeout(Duration::ZERO).wait()),
        Code::InvalidInput
    );
    assert_eq!(code(db.queue::<u32, u32>("").push(&1).wait()), Code::InvalidInput);
    assert_eq!(code(db.queue::<u32, u32>(name + "/").take().wait()), Code::LimitExceeded);
}

#[test]
fn a_push_does_not_wake_every_worker() {
    let queue = queue(&Place::memory().open());
    let mut workers: Vec<_> = (0..20).map(|_| Task::pending(queue.take())).collect();
    push_all(&queue, ["a"]);
    let (mut wakes, mut jobs) = (0, Vec::new());
    while let Some(place) = workers.iter().position(Task::is_woken) {
        wakes += 1;
        if let std::task::Poll::Ready(job) = workers[place].poll() {
            jobs.push(job.unwrap());
            workers.remove(place);
        }
    }
    // One takes the job, and the next takes over the watch.
    assert_eq!((jobs.len(), wakes), (1, 2));
}
