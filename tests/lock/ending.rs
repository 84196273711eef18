//! TTLs, renewal, keep-alive and revoking.

use std::time::Duration;

use leasehold::report::Loss;
use leasehold::{Claim, Clock, Code, Fence, LockManager};

use crate::support::{Place, code, ms, on_every_backend, on_shared_backends, secs};
use crate::{assert_waits, is_free, queue};

on_every_backend!(
    a_holder_that_outlives_its_ttl_is_replaced_and_can_do_no_harm,
    a_long_wait_leaves_the_ttl_whole,
    renewing_never_acquires_again,
    renewing_restarts_the_ttl_and_keeps_a_waiter_waiting,
    a_shortened_ttl_lets_a_waiter_in_sooner,
    keep_alive_renews_up_to_its_cap,
    keep_alive_ends_with_the_lease,
    a_revoked_holder_learns_the_reason_and_the_next_is_granted,
    only_the_latest_losses_keep_their_reasons,
    the_longest_duration_is_legal_everywhere,
);
on_shared_backends!(a_clock_that_steps_back_revives_nothing, fences_rise_across_restarts);

fn loss<T: std::fmt::Debug>(result: leasehold::Result<T>) -> Loss {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Code::LeaseLost);
    error.report().loss.clone().unwrap()
}

fn a_holder_that_outlives_its_ttl_is_replaced_and_can_do_no_harm(place: Place) {
    let (db, other) = (place.open(), place.open().locks());
    let a = db.locks().exclusive("k").ttl(ms(50)).wait().unwrap();
    let mut b = queue(&other, other.exclusive("k"));
    place.clock.advance(ms(49));
    assert_waits(&other, &mut b);
    place.clock.advance(ms(1));
    let b = b.finish().unwrap();

    assert!(b.fence() > a.fence());
    assert_eq!(loss(a.renew().wait()), Loss::Expired);
    assert_eq!(loss(db.collection("c").put("k", &1).under(&a).wait()), Loss::Expired);
    assert_eq!(
        loss(a.fenced(|| -> leasehold::Result<()> { panic!("it ran") }).wait()),
        Loss::Expired
    );
    drop(a);
    assert_eq!(db.locks().holders().wait().unwrap()[0].fence, b.fence());
}

fn a_long_wait_leaves_the_ttl_whole(place: Place) {
    let locks = place.open().locks();
    let _a = locks.exclusive("k").ttl(secs(10)).wait().unwrap();
    let b = queue(&locks, locks.exclusive("k").ttl(secs(2)));
    place.clock.advance(secs(10));
    let _b = b.finish().unwrap();
    assert_eq!(locks.holders().wait().unwrap()[0].expires_in_ms, 2000);
}

fn renewing_never_acquires_again(place: Place) {
    let locks = place.open().locks();
    let [contested, alone] =
        ["a", "b"].map(|key| locks.exclusive(key).ttl(secs(1)).wait().unwrap());
    place.clock.advance(secs(1));
    drop(locks.exclusive("a").wait().unwrap());

    for lease in [contested, alone] {
        assert_eq!(loss(lease.renew().wait()), Loss::Expired);
        assert_eq!(loss(lease.release().wait()), Loss::Expired);
    }
    assert_eq!(locks.holders().wait().unwrap(), []);
}

fn renewing_restarts_the_ttl_and_keeps_a_waiter_waiting(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("k").ttl(secs(4)).wait().unwrap();
    let mut waiter = queue(&locks, locks.exclusive("k"));
    place.clock.advance(secs(3));
    assert_eq!(lease.renew().wait().unwrap(), secs(4));
    place.clock.advance(secs(3));
    assert_waits(&locks, &mut waiter);
    place.clock.advance(secs(1));
    drop(waiter.finish().unwrap());
}

fn a_shortened_ttl_lets_a_waiter_in_sooner(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let lease = locks.exclusive("k").ttl(secs(20)).wait().unwrap();
    let mut waiter = queue(&other, other.exclusive("k"));
    lease.renew().ttl(secs(1)).wait().unwrap();
    // The renewal may have woken it, and only the expiry is to do that.
    assert_waits(&other, &mut waiter);
    place.clock.advance(secs(1));
    drop(waiter.finish().unwrap());
}

fn keep_alive_renews_up_to_its_cap(place: Place) {
    let locks = place.open().locks();
    let lease = locks.exclusive("k").ttl(secs(3)).keep_alive(secs(10)).wait().unwrap();
    for second in 1..10 {
        place.clock.advance(secs(1));
        let left = locks.holders().wait().unwrap()[0].expires_in_ms;
        assert_eq!(left, 1000 * (10 - second).min(3));
    }
    place.clock.advance(secs(1));
    assert_eq!(loss(lease.renew().wait()), Loss::Expired);
}

fn keep_alive_ends_with_the_lease(place: Place) {
    let locks = place.open().locks();
    let keep = |key| locks.exclusive(key).ttl(secs(3)).keep_alive(Duration::MAX).wait().unwrap();
    let (dropped, revoked, stalled) = (keep("a"), keep("b"), keep("c"));
    drop(dropped);
    locks.revoke(revoked.fence(), "").wait().unwrap();

    // As if the machine had slept through the TTL.
    place.clock.advance(secs(3));
    assert_eq!(locks.holders().wait().unwrap(), []);
    assert_eq!(loss(stalled.renew().wait()), Loss::Expired);
}

fn a_revoked_holder_learns_the_reason_and_the_next_is_granted(place: Place) {
    let (locks, other) = (place.open().locks(), place.open().locks());
    let lease = locks.exclusive("k").wait().unwrap();
    let waiter = queue(&locks, locks.exclusive("k"));
    other.revoke(lease.fence(), "agent is gone").wait().unwrap();

    let _next = waiter.finish().unwrap();
    assert!(
        matches!(loss(lease.renew().wait()), Loss::Revoked { reason, .. } if reason == "agent is gone")
    );
    for fence in [lease.fence(), Fence::new(0), Fence::new(u64::MAX)] {
        assert_eq!(code(other.revoke(fence, "again").wait()), Code::NotFound);
    }
}

fn only_the_latest_losses_keep_their_reasons(place: Place) {
    let (locks, behind) = (place.open().locks(), place.open().locks());
    let kept = behind.exclusive("kept").ttl(secs(600)).wait().unwrap();
    let lease = |n: u32| locks.exclusive(n.to_string()).ttl(secs(1)).into_future();
    let oldest = locks.exclusive("oldest").ttl(ms(1)).wait().unwrap();
    place.clock.advance(ms(1));
    assert_eq!(loss(oldest.renew().wait()), Loss::Expired);
    let latest =
        futures::executor::block_on(futures::future::try_join_all((0..1024).map(lease))).unwrap();

    place.clock.advance(secs(1));
    locks.holders().wait().unwrap();
    assert_eq!(loss(oldest.renew().wait()), Loss::Unknown);
    assert_eq!(loss(latest[0].renew().wait()), Loss::Expired);
    // This process has missed more than a database's log keeps.
    assert_eq!(
        behind.holders().wait().unwrap().iter().map(|holder| holder.fence).collect::<Vec<_>>(),
        [kept.fence()]
    );
}

fn the_longest_duration_is_legal_everywhere(place: Place) {
    let locks = place.open().locks();
    let forever =
        || locks.exclusive("k").ttl(Duration::MAX).timeout(Duration::MAX).keep_alive(Duration::MAX);
    let lease = forever().wait().unwrap();
    let mut waiter = queue(&locks, forever());
    lease.renew().ttl(Duration::MAX).timeout(Duration::MAX).wait().unwrap();

    place.clock.advance(secs(100 * 365 * 86_400));
    assert_waits(&locks, &mut waiter);
    assert!(locks.holders().wait().unwrap()[0].expires_in_ms < 1 << 53);
    drop(lease);
    drop(waiter.finish().unwrap());
}

fn a_clock_that_steps_back_revives_nothing(place: Place) {
    let earlier = place.open_with(Clock::manual()).locks();
    let locks = place.open().locks();
    let held = earlier.reserve([Claim::exclusive("k")]).ttl(secs(60)).wait().unwrap();

    place.clock.advance(secs(3600));
    assert_eq!(loss(locks.renew(held.id()).wait()), Loss::Expired);
    assert_eq!(loss(earlier.renew(held.id()).wait()), Loss::Expired);
}

fn fences_rise_across_restarts(place: Place) {
    let mut last = Fence::new(0);
    for _ in 0..3 {
        let db = place.open();
        let fence = db.locks().exclusive("k").wait().unwrap().fence();
        assert!(fence > last);
        last = fence;
        db.close().wait().unwrap();
    }
}

#[test]
fn the_system_clock_ends_leases_and_waits() {
    let locks = LockManager::new();
    let a = locks.exclusive("k").ttl(ms(50)).wait().unwrap();
    let b = locks.exclusive("k").ttl(secs(3600)).wait().unwrap();
    assert_eq!(loss(a.renew().wait()), Loss::Expired);
    assert!(b.fence() > a.fence());
    assert!(locks.holders().wait().unwrap()[0].expires_in_ms <= 3_600_000);
    assert_eq!(code(locks.exclusive("k").timeout(ms(20)).wait()), Code::Busy);
    assert!(!is_free(&locks, Claim::shared("k")));
}
