//! Work that runs while its lease cannot be taken over.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use leasehold::{Claim, Code, Error, Lease, LockManager};

use crate::support::{PATIENCE, Place, Task, code, ms, on_every_backend, secs};
use crate::{Waiting, assert_waits, flush, is_free, queue, reserve};

on_every_backend!(
    expiry_waits_for_fenced_work,
    revoking_waits_for_fenced_work,
    fenced_work_keeps_its_claims_when_its_request_and_lease_are_dropped,
    a_deadline_that_passes_during_fenced_work_leaves_the_outcome_unknown,
    fenced_work_that_fails_or_panics_leaves_no_pin,
    a_reservation_fences_work_until_it_is_released,
);

/// Starts fenced work, which goes on until the sender is dropped.
fn start_work(locks: &LockManager, lease: &Lease) -> (Waiting<()>, Sender<()>) {
    let ((started, has_started), (finish, must_finish)) = (channel(), channel::<()>());
    let mut task = Task::pending(lease.fenced(move || {
        started.send(()).unwrap();
        let _ = must_finish.recv();
        Ok(())
    }));
    flush(locks);
    assert!(task.poll().is_pending());
    has_started.recv_timeout(PATIENCE).unwrap();
    (task, finish)
}

fn expiry_waits_for_fenced_work(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let lease = locks.exclusive("k").ttl(secs(1)).wait().unwrap();
    let (work, finish) = start_work(&locks, &lease);
    let mut successor = queue(&other, other.exclusive("k"));

    place.clock.advance(secs(5));
    assert_waits(&other, &mut successor);
    assert_eq!(code(lease.renew().wait()), Code::LeaseLost);
    assert_eq!(other.holders().wait().unwrap()[0].expires_in_ms, 0);

    drop(finish);
    work.finish().unwrap();
    drop(successor.finish().unwrap());
}

fn revoking_waits_for_fenced_work(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("k").wait().unwrap();
    let [(first, finish_first), (second, finish_second)] =
        [(); 2].map(|()| start_work(&locks, &lease));
    locks.revoke(lease.fence(), "enough").wait().unwrap();
    assert_eq!(code(lease.fenced(|| Ok(())).wait()), Code::LeaseLost);

    drop(finish_first);
    first.finish().unwrap();
    assert!(!is_free(&locks, Claim::shared("k")));
    drop(finish_second);
    second.finish().unwrap();
    assert!(is_free(&locks, Claim::exclusive("k")));
    assert!(lease.renew().wait().unwrap_err().to_string().contains("enough"));
}

fn fenced_work_keeps_its_claims_when_its_request_and_lease_are_dropped(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("k").wait().unwrap();
    let (work, finish) = start_work(&locks, &lease);
    drop((work, lease));

    let successor = queue(&locks, locks.exclusive("k"));
    drop(finish);
    drop(successor.finish().unwrap());
}

fn a_deadline_that_passes_during_fenced_work_leaves_the_outcome_unknown(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("k").wait().unwrap();
    let (work, _finish) = start_work(&locks, &lease);
    place.clock.advance(secs(30) + ms(250));
    assert_eq!(code(work.finish()), Code::OutcomeUnknown);
    assert!(!is_free(&locks, Claim::shared("k")));
}

fn fenced_work_that_fails_or_panics_leaves_no_pin(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("k").wait().unwrap();
    assert_eq!(code(lease.fenced::<()>(|| Err(Error::other("no"))).wait()), Code::Other);
    let panic =
        catch_unwind(AssertUnwindSafe(|| lease.fenced::<()>(|| panic!("the work's own")).wait()));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"the work's own"));

    drop(lease);
    assert!(is_free(&locks, Claim::exclusive("k")));
}

fn a_reservation_fences_work_until_it_is_released(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let held = reserve(&locks, "k");
    assert_eq!(other.fenced(held.id(), || Ok(7)).wait().unwrap(), 7);
    locks.release(held.id()).wait().unwrap();
    assert_eq!(code(other.fenced(held.id(), || Ok(7)).wait()), Code::LeaseLost);
}
