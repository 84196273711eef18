//! A process of the release that has the database open through the migration is right or refused.

use leasehold::{Claim, Code, Version};
use serde_json::json;

use crate::program::{Call, Program};
use crate::released::{Released, code_of};
use crate::support::{PATIENCE, Place, ms, on_shared_backends};
use crate::{contents_of, is_free, migrate};

on_shared_backends!(
    every_call_that_would_change_something_is_refused,
    every_read_is_right_or_refused,
    its_waiter_is_never_granted_and_holds_nobody_up,
    its_leases_exclude_others_until_it_exits,
    its_lease_ends_at_its_ttl_or_when_it_is_revoked,
);

fn every_call_that_would_change_something_is_refused(place: Place) {
    let mut released = Released::open(&place);
    let lease = released.ok(Call::Lease("leased".into()));
    released.ok(Call::Reserve("reserved".into()));
    released.ok(Call::Put("old".into()));

    let db = migrate(&place);
    let _held = db.locks().exclusive("held by the new").ttl(crate::program::LONG).wait().unwrap();
    let before = contents_of(&db);
    let mut assert_refuses = |calls: &[fn(String) -> Call], names: &[&str]| {
        for call in calls {
            names.iter().for_each(|&name| released.assert_refuses(call(name.into())));
        }
    };
    assert_refuses(&[Call::Lease, Call::Share, Call::Reserve], &["free", "held by the new"]);
    assert_refuses(&[Call::Insert, Call::Put, Call::Batch, Call::Commit], &["new"]);
    assert_refuses(&[Call::Put, Call::Update, Call::Merge, Call::Delete], &["old"]);
    assert_refuses(
        &[Call::Renew, Call::Pin, Call::PutUnder, Call::Release],
        &["leased", "reserved"],
    );
    assert_refuses(&[Call::ReleaseGroup], &["reserved"]);
    released.assert_refuses(Call::Revoke(serde_json::from_value(lease).unwrap(), String::new()));
    assert_eq!(contents_of(&db), before);
}

fn every_read_is_right_or_refused(place: Place) {
    let reads = [
        Call::Get("kept".into()),
        Call::Get("changed".into()),
        Call::Get("deleted".into()),
        Call::Get("added".into()),
        Call::List,
        Call::Len,
        Call::Changes,
        Call::Changed(Version::ZERO),
        Call::Holders,
        Call::Waiters,
        Call::Conflicts("ended".into()),
        Call::Conflicts("taken".into()),
    ];
    let mut released = Released::open(&place);
    for id in ["kept", "changed", "deleted"] {
        released.ok(Call::Put(id.into()));
    }
    released.ok(Call::Reserve("ended".into()));
    // Whatever the release keeps of an answer is then out of date.
    reads.iter().for_each(|read| drop(released.ok(read.clone())));

    let mut program = Program::new(migrate(&place));
    let changes = [
        Call::Update("changed".into()),
        Call::Delete("deleted".into()),
        Call::Put("added".into()),
        Call::ReleaseGroup("ended".into()),
        Call::Lease("taken".into()),
    ];
    changes.into_iter().for_each(|change| drop(program.answer(change).unwrap()));
    for read in reads {
        match released.answer(read.clone()) {
            Ok(answer) => assert_eq!(answer, program.answer(read.clone()).unwrap(), "{read:?}"),
            refusal => assert_eq!(code_of(refusal), Some(Code::UnsupportedFormat), "{read:?}"),
        }
    }
}

fn its_waiter_is_never_granted_and_holds_nobody_up(place: Place) {
    let mut released = Released::open(&place);
    released.ok(Call::Reserve("k".into()));
    released.queue("k");

    let db = migrate(&place);
    assert_eq!(db.locks().release_group("k").wait().unwrap(), 1);
    let lease = db.locks().exclusive("k").timeout(PATIENCE).wait().unwrap();
    released.assert_refuses(Call::Lease("k".into()));
    let fences = db.locks().holders().wait().unwrap().into_iter().map(|holder| holder.fence);
    assert_eq!(Vec::from_iter(fences), [lease.fence()]);
    let waited = code_of(released.answer(Call::Finish("k".into())));
    assert!(matches!(waited, Some(Code::UnsupportedFormat | Code::Cancelled)), "{waited:?}");
}

fn its_leases_exclude_others_until_it_exits(place: Place) {
    let (mut released, keys) = (Released::open(&place), ["kept", "dropped", "pinned"]);
    let fences = keys.map(|key| released.ok(Call::Lease(key.into())));
    released.ok(Call::Pin("pinned".into()));

    let db = migrate(&place);
    // Being refused must not make it look dead, since it may still be at work under its leases.
    released.assert_refuses(Call::Renew("kept".into()));
    released.ok(Call::Drop("dropped".into()));
    released.assert_refuses(Call::Put("a".into()));
    released.assert_refuses(Call::Lease("other".into()));
    assert!(!is_free(&db, Claim::shared("kept")) && !is_free(&db, Claim::shared("pinned")));

    drop(released);
    let lease = db.locks().acquire(keys.map(Claim::exclusive)).timeout(PATIENCE).wait().unwrap();
    assert!(fences.iter().all(|fence| fence.as_u64() < json!(lease.fence()).as_u64()));
}

fn its_lease_ends_at_its_ttl_or_when_it_is_revoked(place: Place) {
    let mut released = Released::open(&place);
    let fence = released.ok(Call::Lease("revoked".into()));
    released.ok(Call::LeaseFor("expiring".into(), ms(1500)));

    let locks = migrate(&place).locks();
    locks.revoke(serde_json::from_value(fence).unwrap(), "").wait().unwrap();
    for key in ["revoked", "expiring"] {
        let _successor = locks.exclusive(key).timeout(PATIENCE).wait().unwrap();
        released.assert_refuses(Call::PutUnder(key.into()));
    }
}
