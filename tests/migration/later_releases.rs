//! What a later release may store in format 2.

use leasehold::report::Loss;
use leasehold::{Claim, Code, Database};

use crate::program::{Call, LONG, Program};
use crate::released::code_of;
use crate::support::{Place, Task, code, eventually, on_shared_backends};
use crate::{contents_of, is_free, query, run_sql};

on_shared_backends!(a_feature_that_this_release_lacks_refuses_opening_and_every_write);

fn a_feature_that_this_release_lacks_refuses_opening_and_every_write(place: Place) {
    let db = place.open();
    let mut program = Program::new(db.clone());
    for call in [Call::Put, Call::Lease] {
        program.answer(call("old".into())).unwrap();
    }
    program.answer(Call::Reserve("reserved".into())).unwrap();
    let before = contents_of(&db);
    let [require, undo] = if place.journal().is_none() {
        ["INSERT INTO leasehold_features VALUES ('time_travel')", "DELETE FROM leasehold_features"]
    } else {
        [
            "UPDATE leasehold_meta SET features = 'time_travel'",
            "UPDATE leasehold_meta SET features = ''",
        ]
    };

    run_sql(&place, require);
    let refusal = Database::open(place.location()).wait().unwrap_err();
    assert_eq!(refusal.code(), Code::UnsupportedFormat);
    assert!(refusal.to_string().contains("time_travel"), "{refusal}");
    let on_old = [
        Call::Put,
        Call::PutUnder,
        Call::Update,
        Call::Merge,
        Call::Delete,
        Call::Renew,
        Call::Pin,
    ];
    let on_new = [Call::Insert, Call::Batch, Call::Commit, Call::Lease, Call::Reserve];
    let on_reserved = [Call::Renew, Call::Release, Call::ReleaseGroup];
    for (calls, name) in [(&on_old[..], "old"), (&on_new, "new"), (&on_reserved, "reserved")] {
        for call in calls.iter().map(|call| call(name.into())) {
            let answer = program.answer(call.clone());
            assert_eq!(code_of(answer), Some(Code::UnsupportedFormat), "{call:?}");
        }
    }

    run_sql(&place, undo);
    assert_eq!(contents_of(&place.open()), before);
}

/// Changes the one stored row that has `old` in its JSON. A handle that is opened afterwards reads it.
fn rewrite(place: &Place, old: &str, new: &str) {
    let rows = format!("FROM leasehold_leases WHERE instr(row, '{old}')");
    assert_eq!(query(place, &format!("SELECT row {rows}")).len(), 1);
    run_sql(place, &format!("UPDATE leasehold_leases SET row = replace(row, '{old}', '{new}')"));
}

#[test]
fn a_row_of_an_unknown_kind_is_left_as_it_is() {
    let place = Place::sqlite();
    let _ = place.open().locks().reserve([Claim::exclusive("k")]).wait().unwrap();
    rewrite(&place, r#"{"held":"#, r#"{"promised":"#);
    let rows = || query(&place, "SELECT row FROM leasehold_leases");
    let before = rows();

    let db = place.open();
    assert_eq!(db.locks().holders().wait().unwrap(), []);
    assert!(is_free(&db, Claim::exclusive("k")));
    assert_eq!(rows(), before);
}

#[test]
fn a_waiter_in_an_unknown_state_is_listed_and_holds_nobody_back() {
    let place = Place::sqlite();
    let locks = place.open().locks();
    let _reader = locks.shared("k").wait().unwrap();
    let _writer = Task::pending(locks.exclusive("k").timeout(LONG));
    eventually("the writer queues", || locks.waiters().wait().unwrap().len() == 1);
    assert!(!is_free(&place.open(), Claim::shared("k")));
    rewrite(&place, r#""asleep""#, r#""dozing""#);

    let db = place.open();
    assert_eq!(db.locks().waiters().wait().unwrap().len(), 1);
    assert!(is_free(&db, Claim::shared("k")));
}

#[test]
fn a_claim_in_an_unknown_mode_excludes_every_other() {
    let place = Place::sqlite();
    let _ = place.open().locks().reserve([Claim::shared("k")]).wait().unwrap();
    rewrite(&place, r#""shared""#, r#""upgradable""#);

    let db = place.open();
    assert!(!is_free(&db, Claim::shared("k")));
    assert!(is_free(&db, Claim::exclusive("other")));
}

#[test]
fn a_loss_with_an_unknown_cause_is_still_a_loss() {
    let place = Place::sqlite();
    let locks = place.open().locks();
    let reservation = locks.reserve([Claim::exclusive("k")]).wait().unwrap();
    locks.revoke(reservation.fence(), "why").wait().unwrap();
    rewrite(&place, r#""revoked""#, r#""preempted""#);

    let db = place.open();
    let lost = db.locks().renew(reservation.id()).wait().unwrap_err();
    assert_eq!((lost.code(), &lost.report().loss), (Code::LeaseLost, &Some(Loss::Unknown)));
    assert_eq!(code(db.collection("c").put("a", &1).under(&reservation).wait()), Code::LeaseLost);
    assert!(is_free(&db, Claim::exclusive("k")));
}
