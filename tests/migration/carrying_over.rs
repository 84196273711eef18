//! What the release stored, and what its processes hold, is all there after the migration.

use leasehold::{Claim, Code, Fence, ReservationId};
use serde_json::{Value, json};

use crate::program::{Call, NOTES, Program};
use crate::released::{Released, code_of, location};
use crate::support::{PATIENCE, Place, code, on_shared_backends};
use crate::{AWKWARD, contents, contents_of, fill, is_free, migrate, query, stored_format};

on_shared_backends!(
    records_and_their_retry_keys_carry_over,
    grants_and_waiters_carry_over_whatever_their_text,
    a_reservation_keeps_its_id_its_retry_key_and_its_group,
    a_waiter_keeps_its_place_until_its_process_exits,
    a_pin_holds_its_key_until_its_process_exits,
    a_grant_that_has_ended_keeps_its_cause,
    a_process_is_alive_until_it_exits_whichever_half_its_id_is_in,
    the_release_refuses_a_database_that_has_been_migrated,
    the_release_refuses_a_database_that_this_release_has_made,
);

fn fence(number: &Value) -> Fence {
    serde_json::from_value(number.clone()).unwrap()
}

fn id(reserved: &Value) -> ReservationId {
    serde_json::from_value(reserved["id"].clone()).unwrap()
}

fn records_and_their_retry_keys_carry_over(place: Place) {
    let mut released = Released::open(&place);
    let inserted = AWKWARD.map(|text| released.ok(Call::Insert(text.into())));
    released.ok(Call::Update(AWKWARD[0].into()));
    released.ok(Call::Delete(AWKWARD[1].into()));
    let before = contents(|call| released.answer(call));
    drop(released);
    assert_eq!(stored_format(&place), 1);

    let db = migrate(&place);
    assert_eq!(stored_format(&place), 2);
    let mut program = Program::new(db.clone());
    assert_eq!(AWKWARD.map(|text| program.answer(Call::Insert(text.into())).unwrap()), inserted);
    assert_eq!(contents_of(&db), before);
    assert_eq!(program.answer(Call::Put("next".into())).unwrap()["version"], AWKWARD.len() + 3);
}

fn grants_and_waiters_carry_over_whatever_their_text(place: Place) {
    let (mut released, mut last_fence) = (Released::open(&place), Value::Null);
    for text in AWKWARD {
        released.ok(Call::Lease(format!("leased/{text}")));
        released.ok(Call::Share(format!("shared/{text}")));
        last_fence = released.ok(Call::Reserve(format!("reserved/{text}")))["fence"].take();
        released.queue(&format!("leased/{text}/below"));
    }
    let before = contents(|call| released.answer(call));

    let db = migrate(&place);
    assert_eq!(contents_of(&db), before);
    for text in AWKWARD {
        for kind in ["leased", "shared", "reserved"] {
            let key = format!("{kind}/{text}");
            let conflicts = db.locks().conflicts([Claim::exclusive(&key)]).wait().unwrap();
            assert_eq!(
                Vec::from_iter(conflicts.into_iter().map(|it| it.owner)),
                [Some(key.clone())]
            );
            assert!(!is_free(&db, Claim::exclusive(format!("{key}/other"))), "{key:?}");
            assert_eq!(is_free(&db, Claim::shared(&key)), kind == "shared", "{key:?}");
            assert!(is_free(&db, Claim::exclusive(format!("{key}!"))), "{key:?}");
            assert!(!is_free(&db, Claim::exclusive(kind)));
        }
    }
    assert!(db.locks().exclusive("new").wait().unwrap().fence() > fence(&last_fence));
}

fn a_reservation_keeps_its_id_its_retry_key_and_its_group(place: Place) {
    let mut released = Released::open(&place);
    let reserved = AWKWARD.map(|text| released.ok(Call::Reserve(text.into())));
    drop(released);

    let db = migrate(&place);
    let mut program = Program::new(db.clone());
    for (text, reserved) in AWKWARD.into_iter().zip(reserved) {
        let write = || db.collection(NOTES).put(text, &1).under(id(&reserved)).wait();
        write().unwrap();
        assert_eq!(program.answer(Call::Reserve(text.into())).unwrap(), reserved);
        assert_eq!(db.locks().release_group(text).wait().unwrap(), 1);
        assert_eq!(code(write()), Code::LeaseLost);
        assert!(is_free(&db, Claim::exclusive(text)));
    }
}

fn a_waiter_keeps_its_place_until_its_process_exits(place: Place) {
    let (mut reader, mut writer) = (Released::open(&place), Released::open(&place));
    reader.ok(Call::Share("k".into()));
    writer.queue("k");

    let db = migrate(&place);
    assert!(!is_free(&db, Claim::shared("k")));
    drop(writer);
    drop(db.locks().shared("k").timeout(PATIENCE).wait().unwrap());
    assert!(!is_free(&db, Claim::exclusive("k")));
}

fn a_pin_holds_its_key_until_its_process_exits(place: Place) {
    let mut released = Released::open(&place);
    let mut pin = |key: &str| {
        let reserved = released.ok(Call::Reserve(key.into()));
        released.ok(Call::Pin(key.into()));
        reserved
    };
    let (live, ended) = (pin("live"), AWKWARD.map(pin));
    for (text, reserved) in AWKWARD.into_iter().zip(&ended) {
        released.ok(Call::Revoke(fence(&reserved["fence"]), text.into()));
    }
    let before = contents(|call| released.answer(call));

    let db = migrate(&place);
    assert_eq!(contents_of(&db), before);
    db.locks().release(id(&live)).wait().unwrap();
    let keys = || AWKWARD.into_iter().chain(["live"]);
    let assert_causes_are_kept = || {
        for (text, reserved) in AWKWARD.into_iter().zip(&ended) {
            let lost = db.locks().renew(id(reserved)).wait().unwrap_err();
            assert_eq!(json!(lost.report().loss), json!({ "cause": "revoked", "reason": text }));
        }
    };
    keys().for_each(|key| assert!(!is_free(&db, Claim::shared(key)), "{key:?}"));
    assert_causes_are_kept();

    drop(released);
    keys().for_each(|key| drop(db.locks().exclusive(key).timeout(PATIENCE).wait().unwrap()));
    assert_causes_are_kept();
}

fn a_grant_that_has_ended_keeps_its_cause(place: Place) {
    let mut released = Released::open(&place);
    let mut losses = Vec::new();
    for text in AWKWARD {
        let reserved = released.ok(Call::Reserve(text.into()));
        released.ok(Call::Revoke(fence(&reserved["fence"]), text.into()));
        losses.push((id(&reserved), json!({ "cause": "revoked", "reason": text })));
    }
    losses.push((id(&released.ok(Call::Reserve("k".into()))), json!({ "cause": "released" })));
    released.ok(Call::Release("k".into()));
    // The loss of a lease is stored too, though only its own process could ask about it.
    let lease = released.ok(Call::Lease("k".into()));
    released.ok(Call::Revoke(fence(&lease), String::new()));

    let db = migrate(&place);
    for (id, loss) in losses {
        assert_eq!(json!(db.locks().renew(id).wait().unwrap_err().report().loss), loss);
    }
    assert_eq!(db.locks().holders().wait().unwrap(), []);
}

/// The release draws 64 random bits, and half of those do not fit a signed column as they are.
fn a_process_is_alive_until_it_exits_whichever_half_its_id_is_in(place: Place) {
    let (mut halves, mut count) = ([None, None], 0);
    while halves.iter().any(Option::is_none) {
        count += 1;
        let (mut released, key) = (Released::open(&place), count.to_string());
        let fence = released.ok(Call::Lease(format!("leased/{key}")));
        let pinned = released.ok(Call::Reserve(format!("pinned/{key}")));
        released.ok(Call::Pin(format!("pinned/{key}")));
        released.ok(Call::Revoke(self::fence(&pinned["fence"]), String::new()));
        let row = query(&place, &format!("SELECT row FROM leasehold_leases WHERE id = {fence}"));
        let row: Value = serde_json::from_str(&row[0]).unwrap();
        halves[(row["held"]["process"].as_u64().unwrap() >> 63) as usize] = Some((released, key));
    }

    let db = migrate(&place);
    for (released, key) in halves.into_iter().flatten() {
        let keys = ["leased", "pinned"].map(|kind| format!("{kind}/{key}"));
        assert!(!keys.iter().any(|key| is_free(&db, Claim::shared(key))));
        drop(released);
        drop(db.locks().acquire(keys.map(Claim::exclusive)).timeout(PATIENCE).wait().unwrap());
    }
}

fn the_release_refuses_a_database_that_has_been_migrated(place: Place) {
    let before = fill(&mut Released::open(&place));
    migrate(&place).close().wait().unwrap();
    assert_eq!(code_of(Released::try_open(&location(&place))), Some(Code::UnsupportedFormat));
    assert_eq!(contents_of(&migrate(&place)), before);
}

fn the_release_refuses_a_database_that_this_release_has_made(place: Place) {
    migrate(&place).close().wait().unwrap();
    assert_eq!(code_of(Released::try_open(&location(&place))), Some(Code::UnsupportedFormat));
}
