//! Rows as a database has them, read by a process that takes no part in them.

use serde_json::json;

use super::*;
use crate::lock::table::{LeaseRow, LeaseSnapshot, StandingReservation};

/// The table's rows at `now`, the newest first, since a database gives them in any order.
fn snapshot(table: &Table, now: Time) -> LeaseSnapshot {
    let mut snapshot = LeaseSnapshot::new(now);
    for id in table.rows.select(|_| true).into_iter().rev() {
        snapshot.add(id, &serde_json::to_string(&table.row(id)).unwrap()).unwrap();
    }
    snapshot
}

#[test]
fn a_kind_of_row_from_a_later_release_is_skipped_and_a_damaged_row_is_refused() {
    let decode = |json| LeaseRow::decode(RowId(1), json).map(|row| row.is_some());
    assert!(!decode(r#"{"lent":{}}"#).unwrap());
    for json in [r#"{"held":{}}"#, r#"{"lent":{},"lost":{}}"#, "{}", "held"] {
        assert_eq!(decode(json).unwrap_err().code(), Code::Corrupt, "{json}");
    }
}

#[test]
fn a_snapshot_lists_neither_what_has_expired_nor_the_leases_of_the_dead() {
    let mut table = replica(OTHER);
    table.granted(lease("orphaned"));
    table.act_as(ME);
    table.granted(Box::new(LockRequest { ttl: secs(5), ..*lease("expired") }));
    let live = table.granted(lease("live")).fence;

    let mut snapshot = snapshot(&table, at(5));
    assert_eq!(snapshot.highest_id(), live.get());
    snapshot.find_dead(|process| Ok(process == OTHER)).unwrap();
    assert_eq!(Vec::from_iter(snapshot.into_table().list_holders().map(|it| it.fence)), [live]);
}

#[test]
fn only_live_reservations_are_carried_and_each_has_the_time_that_it_had_left() {
    let mut table = table();
    table.granted(reservation("expires-just-then", None, None));
    table.advance(at(10));
    let [first, ended, second] = ["a", "b", "c"].map(|k| table.granted(reservation(k, None, None)));
    table.pin(ended.handle).unwrap();
    table.release(ended.handle).unwrap();
    table.granted(lease("leased"));

    let carried = Vec::from_iter(snapshot(&table, at(30)).into_reservations());
    let terms = Vec::from_iter(carried.iter().map(|it| (it.fence.fence(), it.time_left)));
    assert_eq!(terms, [(first.fence, secs(10)), (second.fence, secs(10))]);

    let rows = carried.into_iter().map(|it| (it.fence, Some(it.into_row(at(100)))));
    let mut restored = replica(OTHER);
    restored.copy(table.counter(), rows.collect());
    restored.advance(at(100));
    assert_eq!(restored.time_left(first.handle).unwrap(), secs(10));
}

#[test]
fn a_reservation_from_a_file_is_sound_only_if_it_could_have_been_granted() {
    let request = reservation("a b?", None, None);
    let id = request.reservation_id();
    let sound = json!(StandingReservation { fence: RowId(1), time_left: TTL, request });
    let id_after = |edit: fn(&mut serde_json::Value)| {
        let mut stored = sound.clone();
        edit(&mut stored["request"]);
        serde_json::from_value::<StandingReservation>(stored).unwrap().id_if_sound()
    };
    assert_eq!(id_after(|_| ()), id);
    assert_eq!(id_after(|request| request["reservation"] = json!(null)), None);
    assert_eq!(id_after(|request| request["claims"] = json!([])), None);
    assert_eq!(id_after(|request| request["claims"].as_array_mut().unwrap().reverse()), None);
}
