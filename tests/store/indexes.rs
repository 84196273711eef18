//! Declaring, building, dropping and querying indexes. `index_model` covers their order.

use std::sync::Barrier;
use std::thread;

use leasehold::{Code, Collection, Database, Index};
use serde_json::{Value, json};

use crate::support::{Place, child_role, code, on_every_backend, on_shared_backends};
use crate::{fill, ids};

on_every_backend!(
    every_kind_of_write_keeps_an_index_that_its_process_never_declared,
    a_duplicate_in_a_unique_index_is_refused_and_names_the_other_record,
    unique_values_can_change_places_in_one_write,
    of_two_that_insert_one_unique_value_one_wins,
    a_unique_index_over_duplicates_is_not_built_and_leaves_the_old_one,
    a_changed_definition_is_rebuilt_and_an_index_can_be_dropped,
    a_transaction_does_not_commit_on_the_strength_of_a_dropped_index,
    a_field_that_changes_between_two_pages_makes_no_other_record_skip_or_repeat,
    a_string_of_any_length_is_found_by_equality,
    bad_pointers_queries_and_cursors_are_invalid_input,
    input_past_an_indexs_limits_is_refused,
);

on_shared_backends!(an_index_whose_builder_is_killed_among_writers_equals_a_scan);

fn users(db: &Database) -> Collection<Value> {
    db.collection("users")
}

fn found(index: &Index<Value>, values: impl serde::Serialize) -> Vec<String> {
    ids(index.find(values).stream().blocking().collect::<Result<_, _>>().unwrap())
}

fn every_kind_of_write_keeps_an_index_that_its_process_never_declared(place: Place) {
    let db = place.open();
    let theirs = users(&db);
    let base = theirs.insert("merged", &json!({ "team": "old" })).wait().unwrap();
    fill(&db, &theirs, 4, |_| json!({ "team": "old" }));
    let by_team = users(&place.open()).index("by_team", ["/team"]).wait().unwrap();

    let new = json!({ "team": "new" });
    theirs.merge(&base, &new).wait().unwrap();
    theirs.update("n0000", |user| *user = new.clone()).wait().unwrap();
    db.batch()
        .put(&theirs, "n0001", &json!({ "team": "other" }))
        .put(&theirs, "n0001", &new)
        .wait()
        .unwrap();
    theirs.delete("n0002").wait().unwrap();
    let mut draft = theirs.checkout().wait().unwrap();
    draft.insert("drafted", new.clone());
    theirs.commit(&draft).wait().unwrap();

    assert_eq!(found(&by_team, "new"), ["drafted", "merged", "n0000", "n0001"]);
    assert_eq!(
        (found(&by_team, "old"), by_team.all().count().wait().unwrap()),
        (vec!["n0003".into()], 5)
    );
}

fn a_duplicate_in_a_unique_index_is_refused_and_names_the_other_record(place: Place) {
    let db = place.open();
    let (users, ada) = (users(&db), json!({ "email": "ada@example.com" }));
    self::users(&place.open()).index("by_email", ["/email"]).unique().wait().unwrap();
    users.insert("ada", &ada).wait().unwrap();
    users.put("ada", &ada).wait().unwrap();

    let error = users.insert("eve", &ada).wait().unwrap_err();
    assert_eq!(error.code(), Code::AlreadyExists);
    assert!(
        error.to_string().contains(r#""ada" has the same value in the unique index "by_email""#),
        "{error}"
    );
    let twins = db.batch().put(&users, "a", &json!({ "email": 2 })).put(
        &users,
        "b",
        &json!({ "email": 2.0 }),
    );
    assert_eq!(code(twins.wait()), Code::AlreadyExists);

    fill(&db, &users, 4, |n| if n % 2 == 0 { json!({}) } else { json!({ "email": null }) });
    assert_eq!(users.len().wait().unwrap(), 5);
}

fn unique_values_can_change_places_in_one_write(place: Place) {
    let db = place.open();
    let users = users(&db);
    let by_seat = users.index("by_seat", [""]).unique().wait().unwrap();
    db.batch().put(&users, "a", &json!(1)).put(&users, "b", &json!(2)).wait().unwrap();
    db.batch().put(&users, "a", &json!(2)).put(&users, "b", &json!(1)).wait().unwrap();
    db.batch().put(&users, "c", &json!(1)).delete(&users, "b").wait().unwrap();
    assert_eq!([found(&by_seat, 1), found(&by_seat, 2)], [["c"], ["a"]]);
}

fn of_two_that_insert_one_unique_value_one_wins(place: Place) {
    let handles = [users(&place.open()), users(&place.open())];
    let by_value = handles[0].index("by_value", [""]).unique().wait().unwrap();
    let barrier = Barrier::new(2);
    let wins: usize = thread::scope(|scope| {
        let race = |side: usize| {
            let (users, barrier) = (&handles[side], &barrier);
            scope.spawn(move || {
                let wins = |n: &u32| {
                    barrier.wait();
                    users.insert(format!("{side}-{n}"), &json!(n)).wait().is_ok()
                };
                (0..20).filter(wins).count()
            })
        };
        [race(0), race(1)].map(|racer| racer.join().unwrap()).iter().sum()
    });
    assert_eq!((wins, by_value.all().count().wait().unwrap()), (20, 20));
}

fn a_unique_index_over_duplicates_is_not_built_and_leaves_the_old_one(place: Place) {
    let db = place.open();
    let users = users(&db);
    let old = users.index("by_n", ["/n"]).wait().unwrap();
    // The two are on different pages of the build.
    fill(&db, &users, 1_002, |n| json!({ "n": n % 1_001 }));
    let error = users.index("by_n", ["/n"]).unique().wait().unwrap_err();
    let message = error.to_string();
    assert!(
        error.code() == Code::AlreadyExists
            && message.contains("n0000")
            && message.contains("n1001"),
        "{error}"
    );

    users.insert("third", &json!({ "n": 0 })).wait().unwrap();
    assert_eq!(found(&old, 0), ["n0000", "n1001", "third"]);
    db.batch().delete(&users, "third").delete(&users, "n0000").wait().unwrap();
    assert_eq!(found(&users.index("by_n", ["/n"]).unique().wait().unwrap(), 0), ["n1001"]);
}

fn a_changed_definition_is_rebuilt_and_an_index_can_be_dropped(place: Place) {
    let (mine, theirs) = (users(&place.open()), users(&place.open()));
    let before = mine.insert("ada", &json!({ "a": 1, "b": 2 })).wait().unwrap();
    let by_a = mine.index("main", ["/a"]).unique().wait().unwrap();
    let by_b = theirs.index("main", ["/b"]).wait().unwrap();
    assert_eq!((code(by_a.find(1).wait()), found(&by_b, 2)), (Code::NotFound, vec!["ada".into()]));
    assert_eq!(mine.list().wait().unwrap().version, before.version);
    mine.insert("eve", &json!({ "a": 1, "b": 3 })).wait().unwrap();

    assert!(mine.drop_index("main").wait().unwrap() && !mine.drop_index("main").wait().unwrap());
    assert_eq!(code(by_b.count(2).wait()), Code::NotFound);
    mine.delete("ada").wait().unwrap();
    mine.index("main", ["/b"]).wait().unwrap();
    assert_eq!(ids(by_b.all().wait().unwrap().records), ["eve"]);
}

fn a_transaction_does_not_commit_on_the_strength_of_a_dropped_index(place: Place) {
    let db = place.open();
    let (mine, theirs) = (users(&db), users(&place.open()));
    let by_team = mine.index("by_team", ["/team"]).wait().unwrap();
    let count_team = db.transact_blocking(|tx| {
        let members = tx.find(&by_team, "red").wait()?.len();
        if members == 0 {
            theirs.drop_index("by_team").wait()?;
            theirs.insert("ada", &json!({ "team": "red" })).wait()?;
            theirs.index("by_team", ["/team"]).wait()?;
        }
        tx.put(&mine, "count", &json!(members))
    });
    count_team.wait().unwrap();
    assert_eq!(crate::value(&mine, "count"), 1);
}

fn a_field_that_changes_between_two_pages_makes_no_other_record_skip_or_repeat(place: Place) {
    let db = place.open();
    let users = users(&db);
    let by_rank = users.index("by_rank", [""]).wait().unwrap();
    fill(&db, &users, 6, |n| json!(n / 2));
    let first = by_rank.all().limit(3).wait().unwrap();
    // The cursor's own record moves, and so does one from before it.
    db.batch().put(&users, "n0002", &json!(-1)).delete(&users, "n0000").wait().unwrap();
    let second = by_rank.all().after(first.next).wait().unwrap();
    assert_eq!(
        (ids(second.records), second.next),
        (vec!["n0003".into(), "n0004".into(), "n0005".into()], None)
    );
}

fn a_string_of_any_length_is_found_by_equality(place: Place) {
    let db = place.open();
    let users = db.collection::<Value>("c".repeat(1024));
    let index = users.index("eight", ["/s"; 8]).unique().wait().unwrap();
    // Random text, since a server compresses an entry before it finds it too long.
    let start: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
    let ids = ["a", "b", "c"].map(|last| format!("{}{last}", &start[1..1024]));
    for id in &ids {
        users.insert(id, &json!({ "s": format!("{start}{id}") })).wait().unwrap();
    }
    assert_eq!(found(&index, format!("{start}{}", ids[1])), [ids[1].clone()]);
    assert!(found(&index, &start).is_empty());
    let first = index.all().limit(1).wait().unwrap();
    assert_eq!(index.all().after(first.next).wait().unwrap().records.len(), 2);
}

fn bad_pointers_queries_and_cursors_are_invalid_input(place: Place) {
    let db = place.open();
    let users = users(&db);
    for pointers in [&["status"][..], &["/a~"], &["/a~2"], &[], &["/a/*", "/b/*"]] {
        assert_eq!(code(users.index("bad", pointers).wait()), Code::InvalidInput, "{pointers:?}");
    }
    assert_eq!(code(users.index("", ["/a"]).wait()), Code::InvalidInput);

    fill(&db, &users, 4, |n| json!({ "a": n / 2, "b": n / 2 }));
    let [by_a, by_b] = ["/a", "/b"].map(|pointer| users.index(pointer, [pointer]).wait().unwrap());
    assert_eq!(code(by_a.find((1, 2)).wait()), Code::InvalidInput);
    assert_eq!(code(by_a.find(1).range(2..).wait()), Code::InvalidInput);
    assert_eq!(code(by_a.find(1).limit(0).wait()), Code::InvalidInput);
    assert_eq!(code(by_a.find(f64::NAN).wait()), Code::InvalidInput);

    let cursor = by_a.find(0).limit(1).wait().unwrap().next.unwrap();
    for foreign in [by_b.find(0), by_a.find(1), by_a.find(0).reverse(), by_a.all()] {
        assert_eq!(code(foreign.after(&cursor).wait()), Code::InvalidInput);
    }
    for garbled in ["n0000", "é", &cursor[..cursor.len() - 1], &cursor[..12]] {
        assert_eq!(code(by_a.find(0).after(garbled).wait()), Code::InvalidInput, "{garbled}");
    }
    let moved_on = by_a.all().limit(1).wait().unwrap().next;
    assert_eq!(by_a.all().range(1..).after(moved_on).wait().unwrap().records.len(), 2);
    assert_eq!(by_a.find(0).after("").wait().unwrap().records.len(), 2);
}

fn input_past_an_indexs_limits_is_refused(place: Place) {
    let db = place.open();
    let users = users(&db);
    assert_eq!(code(users.index("wide", std::iter::repeat("/a")).wait()), Code::LimitExceeded);

    let many = |count: u32| json!({ "tags": Vec::from_iter(0..count) });
    users.insert("old", &many(10_001)).wait().unwrap();
    assert_eq!(code(users.index("by_tag", ["/tags/*"]).wait()), Code::LimitExceeded);
    users.put("old", &many(10_000)).wait().unwrap();
    let by_tag = users.index("by_tag", ["/tags/*"]).wait().unwrap();
    assert_eq!(code(users.insert("new", &many(10_001)).wait()), Code::LimitExceeded);
    assert_eq!(found(&by_tag, 9_999), ["old"]);

    let empty = db.collection::<Value>("empty");
    (0..64).for_each(|n| drop(empty.index(n.to_string(), ["/a"]).wait().unwrap()));
    assert_eq!(code(empty.index("one more", ["/a"]).wait()), Code::LimitExceeded);
    empty.index("0", ["/b"]).wait().unwrap();
}

fn an_index_whose_builder_is_killed_among_writers_equals_a_scan(place: Place) {
    const RECORDS: u32 = 9_000;
    if let Some(role) = child_role() {
        users(&role.open()).index("by_n", ["/n"]).wait().unwrap();
        return drop(role.hear());
    }
    let db = place.open();
    let users = users(&db);
    fill(&db, &users, RECORDS, |n| json!({ "n": n % 7 }));
    let passes = db.collection::<Value>("leasehold-index-passes-1");
    let pages_done = || passes.list().wait().unwrap().version.get();
    let mut writes = (0..).map(|n| {
        let id = format!("n{:04}", n * 997 % RECORDS);
        match n % 3 {
            0 => drop(users.delete(id).wait()),
            _ => drop(users.put(id, &json!({ "n": n % 5 })).wait().unwrap()),
        }
    });

    let builder = place.spawn("");
    crate::support::eventually("the build has begun", || {
        writes.next().is_some() && pages_done() >= 2
    });
    builder.kill();
    writes.by_ref().take(20).for_each(drop);
    let by_n = thread::scope(|scope| {
        let builder = scope.spawn(|| users.index("by_n", ["/n"]).wait().unwrap());
        while !builder.is_finished() {
            writes.next();
        }
        builder.join().unwrap()
    });
    assert!(pages_done() < u64::from(RECORDS / 1_000), "the second builder began again");

    let mut scanned: Vec<_> = users.stream().blocking().map(Result::unwrap).collect();
    scanned.sort_by_key(|record| record.value["n"].as_u64());
    assert!(by_n.all().stream().blocking().map(Result::unwrap).eq(scanned));
}
