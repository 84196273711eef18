//! Rate limits.

use std::time::Duration;

use leasehold::{Code, Rate};

use crate::support::{
    Child, Place, Task, child_role, code, eventually, ms, on_every_backend, on_shared_backends,
    secs,
};

on_every_backend!(
    a_refusal_says_when_to_come_back_and_costs_nothing,
    a_call_waits_for_its_turn_if_that_is_within_its_timeout,
    two_rates_under_one_name_pass_no_more_than_the_higher,
);

on_shared_backends!(eight_processes_that_share_a_rate_of_120_pass_exactly_120);

fn a_refusal_says_when_to_come_back_and_costs_nothing(place: Place) {
    let [mine, theirs] =
        [(); 2].map(|()| place.open().rate_limiter("api", Rate::per_minute(6).burst(2)));
    let now = |owner| theirs.acquire(owner).timeout(Duration::ZERO).wait();
    mine.acquire("ada").wait().unwrap();
    now("ada").unwrap();
    for left in [10_000, 4_000] {
        let error = now("ada").unwrap_err();
        assert_eq!(
            (error.code(), error.report().retry_after_ms),
            (Code::LimitExceeded, Some(left))
        );
        place.clock.advance(ms(left.min(6_000)));
    }
    now("ada").unwrap();
    assert_eq!(code(mine.acquire("ada").timeout(secs(9)).wait()), Code::LimitExceeded);
    now("").unwrap();
    assert_eq!(code(now(&"x".repeat(1025))), Code::LimitExceeded);

    let db = place.open();
    place.clock.advance(secs(20));
    assert_eq!(db.collection::<()>("leasehold-rate-1/api").len().wait().unwrap(), 0);
    assert_eq!(
        code(db.rate_limiter("", Rate::per_second(1)).acquire("ada").wait()),
        Code::InvalidInput
    );
}

fn a_call_waits_for_its_turn_if_that_is_within_its_timeout(place: Place) {
    let api = place.open().rate_limiter("api", Rate::per_second(1));
    api.acquire("ada").wait().unwrap();
    assert_eq!(code(api.acquire("ada").cancel_on(async {}).wait()), Code::Cancelled);
    let (mut call, mut waited) = (Task::pending(api.acquire("ada")), 0);
    eventually("it passes", || {
        place.clock.advance(ms(5));
        waited += 5;
        call.poll().map(Result::unwrap).is_ready()
    });
    assert!(waited >= 1_000);
}

fn two_rates_under_one_name_pass_no_more_than_the_higher(place: Place) {
    let limits = [2, 5].map(|calls| place.open().rate_limiter("api", Rate::per_minute(calls)));
    let calls = limits
        .iter()
        .cycle()
        .take(20)
        .map(|limit| limit.acquire("ada").timeout(Duration::ZERO).wait());
    assert_eq!(calls.filter(Result::is_ok).count(), 5);

    // A refusal by the smaller burst gives the larger nothing back.
    let bursts =
        [10, 1].map(|burst| place.open().rate_limiter("bursts", Rate::per_minute(60).burst(burst)));
    let calls = bursts
        .iter()
        .cycle()
        .take(60)
        .map(|limit| limit.acquire("ada").timeout(Duration::ZERO).wait());
    assert_eq!(calls.filter(Result::is_ok).count(), 10);

    // A rate that has been raised holds from then on.
    place.open().rate_limiter("raised", Rate::per_hour(1)).acquire("ada").wait().unwrap();
    place.clock.advance(secs(1));
    place
        .open()
        .rate_limiter("raised", Rate::per_second(1))
        .acquire("ada")
        .timeout(Duration::ZERO)
        .wait()
        .unwrap();
}

fn eight_processes_that_share_a_rate_of_120_pass_exactly_120(place: Place) {
    if let Some(role) = child_role() {
        let api = role.open().rate_limiter("api", Rate::new(120, secs(365 * 24 * 3600)));
        role.say("ready");
        role.hear();
        let refusals = (0..25).filter_map(|_| api.acquire("all").wait().err());
        let refused =
            refusals.inspect(|error| assert_eq!(error.code(), Code::LimitExceeded, "{error}"));
        return role.say(25 - refused.count());
    }
    let _db = place.open();
    let mut children: Vec<_> = (0..8).map(|part| place.spawn(part)).collect();
    children.iter_mut().for_each(|child| assert_eq!(child.hear(), "ready"));
    children.iter_mut().for_each(|child| child.say("go"));
    assert_eq!(
        children.iter_mut().map(|child| child.hear().parse::<u32>().unwrap()).sum::<u32>(),
        120
    );
    children.into_iter().for_each(Child::join);
}
