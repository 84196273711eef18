//! Listings, refusals and counters.

use super::*;

fn owned(owner: &str, keys: &str) -> Box<LockRequest> {
    Box::new(LockRequest { owner: Some(owner.into()), ..*lease(keys) })
}

#[test]
fn listings_give_the_users_claims_and_not_the_crates() {
    let mut table = table();
    table.granted(internal());
    table.queued(internal());
    let held = table.granted(lease("a? b"));
    let ticket = table.queued(lease("b"));
    table.advance(at(2));

    let ([holder], [(place, waiter)]) = (&table.holders()[..], &table.waiters()[..]) else {
        panic!("{table:?}");
    };
    assert_eq!((holder.fence, holder.expires_in_ms), (held.fence, 28_000));
    assert_eq!([holder.keys.join(" "), holder.shared_keys.join(" ")], ["a b", "a"]);
    assert_eq!((*place, waiter.waited_ms), (ticket, 2000));
    assert_eq!(table.conflicts(&claims("a")), table.holders());
}

#[test]
fn a_refusal_says_who_is_in_the_way_and_whether_that_is_the_caller() {
    let mut table = table();
    table.granted(owned("ada", "a k"));
    let first = table.queued(owned("bob", "k"));
    let refused = table.request(owned("ada", "k"), secs(0)).unwrap_err();
    assert_eq!(
        refused.report().message,
        r#""k" is held for 30 s more by "ada" (your own earlier request); "k" goes first to "bob""#
    );
    let late = table.refusal(Some(first), at(10));
    assert_eq!(late.report().message, r#""k" is held for 20 s more by "ada""#);
}

#[test]
fn a_refusal_names_at_most_eight_holders_and_eight_waiters() {
    let mut table = table();
    (0..9).for_each(|_| _ = table.granted(lease("k?")));
    (0..9).for_each(|_| _ = table.queued(lease("k")));
    let refused = table.request(lease("k"), secs(0)).unwrap_err();
    assert_eq!((refused.report().holders.len(), refused.report().waiters.len()), (8, 8));
}

#[test]
fn counters_count_the_users_requests_and_not_the_crates() {
    let asks: [(fn() -> _, u64); 2] = [(|| lease("k"), 1), (internal, 0)];
    for (request, each) in asks {
        let mut table = table();
        let held = table.granted(request());
        let [first, second] = [request(), request()].map(|request| table.queued(request));
        table.request(request(), secs(0)).unwrap_err();
        table.refusal(Some(second), at(0));
        table.refusal(None, at(0));
        let stats = table.stats();
        assert_eq!([stats.held, stats.waiting, stats.waited], [each, 2 * each, 2 * each]);
        assert_eq!(stats.busy, 2 * each + 1);

        assert_eq!(table.revoke(held.fence, String::new()).is_ok(), each == 1);
        for (ticket, now) in [(first, 30), (second, 60)] {
            table.advance(at(now));
            table.answered(ticket).unwrap();
        }
        table.advance(at(90));
        let stats = table.stats();
        assert_eq!([stats.granted, stats.expired, stats.revoked], [3 * each, 2 * each, each]);
        assert_eq!([stats.held, stats.waiting], [0, 0]);
    }
}
