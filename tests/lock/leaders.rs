//! Waiting for the loss of a lease, which is how a lease elects a leader.

use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Clock, Code, Lease, LockManager};

use crate::support::{
    Child, Place, Role, child_role, code, eventually, ms, on_every_backend, on_shared_backends,
    secs,
};
use crate::{Waiting, assert_waits, queue};

on_every_backend!(
    all_who_wait_for_a_lease_hear_that_it_was_revoked,
    a_lease_is_lost_at_its_ttl_and_not_while_it_is_kept_alive,
    a_shortened_ttl_is_heard_of_in_time,
    a_loss_is_heard_of_while_fenced_work_still_pins_the_claims,
    a_lease_that_its_holder_gives_up_ends_the_wait,
    waiting_for_a_loss_ends_as_asked_and_leaves_the_lease_held,
);
on_shared_backends!(a_killed_leader_is_replaced);
#[cfg(unix)]
on_shared_backends!(a_stopped_leader_learns_that_it_lost);

/// A lease that only an event can end, and a wait for its loss that only a signal can end.
fn watched(locks: &LockManager) -> (Lease, Waiting<Loss>) {
    let lease = locks.exclusive("leader").ttl(Duration::MAX).wait().unwrap();
    let lost = queue(locks, lease.lost());
    (lease, lost)
}

fn all_who_wait_for_a_lease_hear_that_it_was_revoked(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let (lease, first) = watched(&locks);
    let [gone, second] = [(); 2].map(|()| queue(&locks, lease.lost()));
    drop(gone);
    assert_eq!((locks.stats().waiting, other.waiters().wait().unwrap()), (0, vec![]));

    other.revoke(lease.fence(), "moved").wait().unwrap();
    for loss in [first.finish(), second.finish(), lease.lost().wait()] {
        assert!(matches!(loss.unwrap(), Loss::Revoked { reason, .. } if reason == "moved"));
    }
}

fn a_lease_is_lost_at_its_ttl_and_not_while_it_is_kept_alive(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("leader").ttl(secs(30)).keep_alive(secs(90)).wait().unwrap();
    let mut lost = queue(&locks, lease.lost());
    for step in [secs(10); 8].into_iter().chain([ms(9_999)]) {
        place.clock.advance(step);
        assert_waits(&locks, &mut lost);
    }
    place.clock.advance(ms(1));
    assert_eq!(lost.finish().unwrap(), Loss::Expired);
}

fn a_shortened_ttl_is_heard_of_in_time(place: Place) {
    let locks = place.open().locks();
    let (lease, lost) = watched(&locks);
    lease.renew().ttl(secs(1)).wait().unwrap();
    place.clock.advance(secs(1));
    assert_eq!(lost.finish().unwrap(), Loss::Expired);
}

fn a_loss_is_heard_of_while_fenced_work_still_pins_the_claims(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let (lease, lost) = watched(&locks);
    let fence = lease.fence();
    let work = move || other.revoke(fence, "").wait().and_then(|()| lost.finish());
    assert!(matches!(lease.fenced(work).wait().unwrap(), Loss::Revoked { .. }));
}

fn a_lease_that_its_holder_gives_up_ends_the_wait(place: Place) {
    let locks = place.open().locks();
    for give_up in [drop, |lease: Lease| lease.release().wait().unwrap()] {
        let (lease, lost) = watched(&locks);
        give_up(lease);
        assert_eq!(lost.finish().unwrap(), Loss::Unknown);
    }
}

fn waiting_for_a_loss_ends_as_asked_and_leaves_the_lease_held(place: Place) {
    let locks = place.open().locks();
    let (lease, mut patient) = watched(&locks);
    assert_eq!(code(lease.lost().timeout(Duration::ZERO).wait()), Code::TimedOut);
    assert_eq!(code(lease.lost().cancel_on(async {}).wait()), Code::Cancelled);

    let timed = queue(&locks, lease.lost().timeout(secs(3600)));
    place.clock.advance(secs(3600));
    assert_eq!(code(timed.finish()), Code::TimedOut);
    assert_waits(&locks, &mut patient);
    lease.renew().wait().unwrap();
}

/// Stands for election, says its fence once it leads, and then says how that ended.
fn stand_for_election(role: &Role, ttl: Duration) {
    let locks = role.open().locks();
    let request = locks.exclusive("leader").ttl(ttl).keep_alive(Duration::MAX);
    let lease = request.timeout(Duration::MAX).wait().unwrap();
    role.say(lease.fence());
    role.say(format!("{:?}", lease.lost().wait()));
}

fn fence_of(leader: &mut Child) -> u64 {
    leader.hear().parse().unwrap()
}

fn a_killed_leader_is_replaced(place: Place) {
    if let Some(role) = child_role() {
        // No TTL runs out, so only the death can free the lease.
        return stand_for_election(&role, secs(3600));
    }
    let (locks, mut leader) = (place.open_with(Clock::system()).locks(), place.spawn(""));
    let fence = fence_of(&mut leader);
    let mut successor = place.spawn("");
    eventually("the successor queues", || locks.waiters().wait().unwrap().len() == 1);

    assert_eq!(leader.kill(), [""; 0], "it led until it was killed");
    assert!(fence_of(&mut successor) > fence);
}

#[cfg(unix)]
fn a_stopped_leader_learns_that_it_lost(place: Place) {
    if let Some(role) = child_role() {
        return stand_for_election(&role, secs(1));
    }
    let (locks, mut leader) = (place.open_with(Clock::system()).locks(), place.spawn(""));
    let fence = fence_of(&mut leader);
    crate::processes::stop_outside_a_transaction(&leader, &locks);
    let successor = locks.exclusive("leader").wait().unwrap();
    assert!(successor.fence().get() > fence);

    leader.resume();
    assert_eq!(leader.hear(), "Ok(Expired)");
}
