//! Jobs that come after others.

use leasehold::queue::{JobOutcome, JobState};
use leasehold::{Code, Queue};

use crate::support::{Place, code, on_every_backend, secs};
use crate::{drain, push_all, queue, state, try_take};

on_every_backend!(
    a_job_waits_for_all_that_it_comes_after_and_for_its_delay,
    jobs_after_a_failed_one_are_blocked_until_it_is_retried,
    a_dependency_that_is_unknown_or_purged_gives_a_stated_result,
);

fn push_after<const N: usize>(queue: &Queue<String, u32>, id: &str, after: [&str; N]) {
    queue.push(&id.into()).id(id).after(after).priority(1).wait().unwrap();
}

fn a_job_waits_for_all_that_it_comes_after_and_for_its_delay(place: Place) {
    let queue = queue(&place.open());
    push_all(&queue, ["a", "b", "unrelated"]);
    let a = try_take(&queue).unwrap();
    push_after(&queue, "both", ["a", "b", "a"]);
    queue.push(&"".into()).id("late").after(["b"]).delay(secs(5)).wait().unwrap();
    assert_eq!(drain(&queue), ["b", "unrelated"]);
    assert_eq!(queue.get("both").wait().unwrap().unwrap().waits_for, ["a"]);

    a.complete(&0).wait().unwrap();
    push_after(&queue, "after the done", ["a"]);
    assert_eq!(drain(&queue), ["both", "after the done"]);
    place.clock.advance(secs(5));
    assert_eq!(drain(&queue), ["late"]);
}

fn jobs_after_a_failed_one_are_blocked_until_it_is_retried(place: Place) {
    let queue = queue(&place.open()).attempts(1);
    push_all(&queue, ["root"]);
    push_after(&queue, "left", ["root"]);
    push_after(&queue, "right", ["root"]);
    push_after(&queue, "join", ["left", "right"]);
    try_take(&queue).unwrap().fail("no").wait().unwrap();
    push_after(&queue, "later", ["join"]);

    let blocked_by = |ids: &[&str]| JobOutcome::Blocked(ids.iter().map(|&id| id.into()).collect());
    assert_eq!(queue.outcome("join").wait().unwrap(), blocked_by(&["left", "right"]));
    assert_eq!(queue.outcome("later").wait().unwrap(), blocked_by(&["join"]));
    queue.cancel("right").wait().unwrap();
    queue.retry("root").wait().unwrap();
    assert_eq!(drain(&queue), ["root", "left"]);
    assert_eq!(queue.outcome("join").wait().unwrap(), blocked_by(&["right"]));
    queue.retry("right").wait().unwrap();
    assert_eq!(drain(&queue), ["right", "join", "later"]);
}

fn a_dependency_that_is_unknown_or_purged_gives_a_stated_result(place: Place) {
    let queue = queue(&place.open()).keep_finished(secs(60));
    assert_eq!(code(queue.push(&"".into()).id("self").after(["self"]).wait()), Code::NotFound);
    push_all(&queue, ["done", "cancelled"]);
    queue.push(&"".into()).id("slow").after(["done"]).delay(secs(90)).wait().unwrap();
    push_after(&queue, "orphan", ["cancelled"]);
    queue.cancel("cancelled").wait().unwrap();
    assert_eq!(drain(&queue), ["done"]);

    place.clock.advance(secs(90));
    assert_eq!(code(queue.push(&"".into()).after(["done"]).wait()), Code::NotFound);
    assert_eq!((drain(&queue), state(&queue, "orphan")), (vec!["slow".into()], JobState::Blocked));

    // A new job with the old id is another job, also once it has dependents of its own.
    push_all(&queue, ["cancelled"]);
    push_after(&queue, "heir", ["cancelled"]);
    assert_eq!(drain(&queue), ["cancelled", "heir"]);
    assert_eq!(
        queue.outcome("orphan").wait().unwrap(),
        JobOutcome::Blocked(vec!["cancelled".into()])
    );
}
