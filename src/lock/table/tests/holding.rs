//! Renewal, pins, and the ways in which a grant ends.

use super::*;
use crate::lock::table::Handle;

#[test]
fn renewing_sets_the_expiry_and_extending_only_delays_it() {
    let mut table = table();
    let held = table.granted(lease("k")).handle;
    table.advance(at(10));
    assert_eq!((table.renew(held, None).unwrap(), table.next_due()), (TTL, at(40)));
    table.renew(held, Some(secs(5))).unwrap();
    table.extend(held, secs(1));
    assert_eq!(table.next_due(), at(15));
    table.extend(held, secs(9));
    table.advance(at(18));
    assert_eq!(table.next_due(), at(19));
    table.advance(at(19));
    assert_eq!(loss(table.renew(held, None)), Loss::Expired);
}

#[test]
fn a_write_needs_an_exclusive_claim_that_covers_each_of_its_keys() {
    let mut table = table();
    let (both, reader) = (table.granted(lease("a b?")), table.granted(lease("b?")));
    assert_eq!(table.check_write(both.handle, &[key("a"), key("a/x")]).unwrap(), both.fence);
    let refusal = |grant: Grant, keys: &[Key]| {
        table.check_write(grant.handle, keys).unwrap_err().report().message.clone()
    };
    let uncovered = r#"the lease has no exclusive claim that covers "b""#;
    assert_eq!(refusal(both, &[key("a"), key("b")]), uncovered);
    assert_eq!(refusal(reader, &[]), "the lease has only shared claims");
    let foreign = Handle::Lease(both.fence, ProcessId(8));
    assert_eq!(loss(table.check_write(foreign, &[])), Loss::Unknown);
}

#[test]
fn a_grant_is_in_everybodys_way_but_its_own() {
    let mut table = table();
    let own = table.granted(lease("k")).handle;
    assert!(table.is_held_by_another(&claims("k"), None));
    assert!(!table.is_held_by_another(&claims("k"), Some(own)));
}

#[test]
fn a_pinned_grant_is_dead_at_once_and_keeps_its_claims_until_the_last_pin_goes() {
    let mut table = table();
    let held = table.granted(lease("k"));
    let [first, second] = [(); 2].map(|()| table.pin(held.handle).unwrap().1);
    let waiter = table.queued(lease("k"));
    table.revoke(held.fence, "enough".into()).unwrap();
    assert_eq!(table.revoke(held.fence, "again".into()).unwrap_err().code(), Code::NotFound);
    assert_eq!(loss(table.pin(held.handle)), Loss::Revoked { reason: "enough".into() });

    table.unpin(held.fence, first);
    assert_eq!(table.woken(), []);
    table.unpin(held.fence, second);
    assert_eq!(table.woken(), [waiter]);
}

#[test]
fn an_ended_grant_that_is_still_pinned_is_never_due() {
    let mut table = table();
    let held = table.granted(lease("k")).handle;
    table.pin(held).unwrap();
    table.release(held).unwrap();
    assert_eq!(table.next_due(), Time::NEVER);
}

#[test]
fn the_reason_for_a_loss_is_kept_only_while_somebody_may_ask() {
    let mut table = table();
    let [released, discarded, expired] = ["a", "b", "c"].map(|k| table.granted(lease(k)).handle);
    let group = ["d", "e"].map(|keys| table.granted(reservation(keys, Some("g"), None)).handle);
    table.release(released).unwrap();
    table.discard(discarded);
    assert_eq!([(); 2].map(|()| table.release_group(secret("g"))), [2, 0]);
    table.advance(at(30));

    let losses = [released, discarded, expired, group[0]].map(|it| loss(table.release(it)));
    assert_eq!(losses, [Loss::Unknown, Loss::Unknown, Loss::Expired, Loss::Released]);
    let error = table.release(group[1]).unwrap_err();
    assert_eq!(error.report().message, "the reservation has been released");
    table.discard(expired);
    assert_eq!(loss(table.release(expired)), Loss::Unknown);
}

#[test]
fn a_lease_that_is_dropped_during_fenced_work_keeps_its_claims_until_that_ends() {
    let mut table = table();
    let held = table.granted(lease("k"));
    let (_, pin) = table.pin(held.handle).unwrap();
    let waiter = table.queued(lease("k"));
    table.discard(held.handle);
    assert_eq!((table.woken(), table.holders().len()), (vec![], 1));
    table.unpin(held.fence, pin);
    assert!(table.woken().contains(&waiter));
}

#[test]
fn the_table_knows_the_time_and_when_its_owner_has_work() {
    let mut table = table();
    assert_eq!(table.nothing_due_before(), Time::NEVER);
    let held = table.granted(lease("k")).handle;
    table.advance(at(4));
    assert_eq!((table.now(), table.nothing_due_before()), (at(4), at(30)));
    assert_eq!(table.time_left(held).unwrap(), secs(26));
    table.queued(lease("k"));
    assert!(!table.has_news());
    table.release(held).unwrap();
    assert!(table.has_news());
}
