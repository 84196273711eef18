//! Sessions.

use std::thread;
use std::time::Duration;

use leasehold::shared::SharedSessions;
use leasehold::{Claim, Code, Database, SessionId};
use serde_json::{Value, json};

use crate::support::{Place, Task, code, eventually, on_every_backend, on_shared_backends, secs};

on_every_backend!(
    a_session_works_in_any_process_and_only_for_its_owner,
    each_use_starts_the_idle_time_again_and_few_write,
    an_owners_cap_holds_against_racing_processes,
    closing_a_session_releases_its_group_and_no_other,
    a_reservation_that_is_granted_after_its_session_has_ended_does_not_stay,
    an_update_keeps_the_fields_that_its_type_lacks,
);

on_shared_backends!(an_idle_sessions_group_is_released_although_its_process_has_gone);

fn carts(db: &Database) -> SharedSessions<Vec<u32>> {
    db.sessions("carts").idle(secs(80))
}

fn reserve_in(db: &Database, session: &SessionId, key: &str) {
    let reserve = db.locks().reserve([Claim::exclusive(key)]).ttl(secs(3600));
    carts(db).reserve("ada", session.as_str().to_uppercase(), reserve).wait().map(drop).unwrap();
}

fn held_keys(db: &Database) -> Vec<String> {
    db.locks().holders().wait().unwrap().into_iter().flat_map(|holder| holder.keys).collect()
}

fn a_session_works_in_any_process_and_only_for_its_owner(place: Place) {
    let (mine, theirs) = (carts(&place.open()), carts(&place.open()));
    let handle = mine.open("ada", &vec![1]).wait().unwrap();
    place.clock.advance(secs(1));
    let later = theirs.open("ada", &vec![]).wait().unwrap();
    assert_eq!(theirs.update("ada", &handle, |cart| cart.push(2)).wait().unwrap(), [1, 2]);
    assert_eq!(
        mine.resume("ada", format!(" {} ", handle.as_str().to_uppercase())).wait().unwrap(),
        [1, 2]
    );
    assert!(
        mine.list("ada")
            .wait()
            .unwrap()
            .iter()
            .map(|it| (&it.id, it.age_ms))
            .eq([(&handle, 1_000), (&later, 0)])
    );

    let foreign = mine.resume("eve", &handle).wait().unwrap_err();
    assert!(foreign.code() == Code::NotFound && !foreign.to_string().contains(handle.as_str()));
    assert_eq!(
        [code(mine.close("eve", &handle).wait()), code(mine.resume("ada", "x").wait())],
        [Code::NotFound; 2]
    );
    assert!(mine.list("eve").wait().unwrap().is_empty());

    theirs.close("ada", &handle).wait().unwrap();
    assert_eq!(
        [code(mine.resume("ada", &handle).wait()), code(mine.close("ada", &handle).wait())],
        [Code::NotFound; 2]
    );
}

fn each_use_starts_the_idle_time_again_and_few_write(place: Place) {
    let db = place.open();
    let (carts, stored) = (carts(&db), db.collection::<Value>("leasehold-sessions-1/carts"));
    let handle = carts.open("ada", &vec![]).wait().unwrap();
    let resume_after = |seconds| {
        place.clock.advance(secs(seconds));
        carts.resume("ada", &handle).wait().map(drop).map_err(|error| error.code())
    };
    assert_eq!([resume_after(5), resume_after(5)], [Ok(()); 2]);
    assert_eq!(stored.list().wait().unwrap().version.get(), 1);
    assert_eq!([resume_after(79), resume_after(79), resume_after(79)], [Ok(()); 3]);
    assert_eq!(
        [resume_after(90), resume_after(24 * 3600)],
        [Err(Code::Expired), Err(Code::NotFound)]
    );

    let lasting = carts.idle(Duration::MAX);
    lasting.open("ada", &vec![]).wait().unwrap();
    assert_eq!(lasting.list("ada").wait().unwrap()[0].expires_in_ms, None);
}

fn an_owners_cap_holds_against_racing_processes(place: Place) {
    let handles = [(); 2].map(|()| carts(&place.open()).per_owner(3));
    let opened: Vec<_> = thread::scope(|scope| {
        let open = |carts: &SharedSessions<_>| {
            let open = carts.open("ada", &vec![]);
            scope.spawn(|| open.wait())
        };
        let racers: Vec<_> = handles.iter().cycle().take(8).map(open).collect();
        racers.into_iter().filter_map(|racer| racer.join().unwrap().ok()).collect()
    });
    assert_eq!(
        (opened.len(), code(handles[0].open("ada", &vec![]).wait())),
        (3, Code::LimitExceeded)
    );
    handles[0].open("eve", &vec![]).wait().unwrap();
    handles[0].close("ada", &opened[0]).wait().unwrap();
    handles[1].open("ada", &vec![]).wait().unwrap();
}

fn closing_a_session_releases_its_group_and_no_other(place: Place) {
    let db = place.open();
    let [closed, kept] = [(); 2].map(|()| carts(&db).open("ada", &vec![]).wait().unwrap());
    reserve_in(&db, &closed, "a");
    reserve_in(&db, &kept, "b");
    carts(&place.open()).close("ada", &closed).wait().unwrap();
    assert_eq!(held_keys(&db), ["b"]);
}

fn a_reservation_that_is_granted_after_its_session_has_ended_does_not_stay(place: Place) {
    let db = place.open();
    let (carts, held) = (carts(&db), db.locks().exclusive("a").wait().unwrap());
    let session = carts.open("ada", &vec![]).wait().unwrap();
    let mut late =
        Task::pending(carts.reserve("ada", &session, db.locks().reserve([Claim::exclusive("a")])));
    eventually("it queues", || {
        late.poll().is_pending() && db.locks().waiters().wait().unwrap().len() == 1
    });
    carts.close("ada", &session).wait().unwrap();
    drop(held);
    assert_eq!(code(late.finish()), Code::NotFound);
    assert!(held_keys(&db).is_empty());
}

fn an_update_keeps_the_fields_that_its_type_lacks(place: Place) {
    #[derive(Debug, serde::Serialize, serde::Deserialize)]
    struct Old {
        count: u32,
    }
    let db = place.open();
    let (new, old) = (db.sessions::<Value>("s"), db.sessions::<Old>("s"));
    let handle = new.open("ada", &json!({ "count": 1, "note": "kept" })).wait().unwrap();
    old.update("ada", &handle, |value| value.count += 1).wait().unwrap();
    assert_eq!(new.resume("ada", &handle).wait().unwrap(), json!({ "count": 2, "note": "kept" }));
    assert_eq!(code(db.sessions::<u32>("s").resume("ada", &handle).wait()), Code::TypeMismatch);
}

fn an_idle_sessions_group_is_released_although_its_process_has_gone(place: Place) {
    // This process is there first, and makes no call on the sessions.
    let db = place.open();
    let _carts = carts(&db);
    let opener = place.open();
    reserve_in(&opener, &carts(&opener).open("ada", &vec![]).wait().unwrap(), "idle");
    reserve_in(
        &opener,
        &carts(&opener).idle(secs(3600)).open("ada", &vec![]).wait().unwrap(),
        "live",
    );
    opener.close().wait().unwrap();

    place.clock.advance(secs(90));
    eventually("its group is released", || held_keys(&db) == ["live"]);
}
