//! Real workers that are killed and stopped.

use leasehold::Clock;
#[cfg(unix)]
use leasehold::{Code, queue::JobOutcome};

use crate::support::{PATIENCE, Place, child_role, on_shared_backends};
#[cfg(unix)]
use crate::support::{code, ms};
use crate::{push_all, queue};

on_shared_backends!(a_killed_workers_job_goes_to_another_long_before_its_ttl);
#[cfg(unix)]
on_shared_backends!(a_stopped_worker_that_resumes_cannot_complete_its_job);

fn a_killed_workers_job_goes_to_another_long_before_its_ttl(place: Place) {
    if let Some(role) = child_role() {
        let job = queue(&role.open()).take().ttl(100 * PATIENCE).wait().unwrap();
        role.say(job.id());
        return drop(role.hear());
    }
    let queue = queue(&place.open_with(Clock::system()));
    push_all(&queue, ["a"]);
    let mut worker = place.spawn("");
    assert_eq!(worker.hear(), "a");
    let successor = crate::support::Task::pending(queue.take().timeout(PATIENCE));
    worker.kill();
    assert_eq!(successor.finish().unwrap().attempt(), 2);
}

#[cfg(unix)]
fn a_stopped_worker_that_resumes_cannot_complete_its_job(place: Place) {
    if let Some(role) = child_role() {
        let db = role.open();
        // It is never renewed, so the worker is not stopped in the middle of a commit.
        let job = queue(&db).take().ttl(ms(1_500)).keep_alive(ms(1_500)).wait().unwrap();
        role.say("taken");
        role.hear();
        assert_eq!(code(job.complete(&1).wait()), Code::LeaseLost);
        return assert_eq!(
            code(db.collection("pages").put("p", &1).under(&job).wait()),
            Code::LeaseLost
        );
    }
    let queue = queue(&place.open_with(Clock::system()));
    push_all(&queue, ["a"]);
    let mut worker = place.spawn("");
    assert_eq!(worker.hear(), "taken");
    worker.stop();
    let job = queue.take().timeout(PATIENCE).wait().unwrap();
    worker.resume();
    worker.say("go on");
    worker.join();
    job.complete(&2).wait().unwrap();
    assert_eq!(queue.outcome("a").wait().unwrap(), JobOutcome::Done(2));
}
