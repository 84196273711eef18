//! `merge` and `commit` against what others have done since. The rules themselves are unit-tested.

use std::thread;

use leasehold::{Code, Database, OnConflict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{Place, code, on_every_backend};
use crate::{Task, task, tasks, value};

on_every_backend!(
    separate_working_copies_create_update_and_delete_at_once,
    an_older_copy_does_not_undo_an_edit_of_another_record,
    two_comments_on_one_task_both_stand,
    a_stale_copy_leaves_a_deleted_record_deleted,
    a_base_from_before_the_record_was_created_again_conflicts,
    a_conflict_gives_three_values_and_writes_nothing,
    a_preferred_side_wins_and_lists_what_it_overrode,
    equal_inserts_of_one_id_agree_and_unequal_ones_conflict,
    a_program_that_knows_less_keeps_the_rest,
    a_draft_commits_only_to_its_own_collection,
    a_deletion_conflicts_with_an_edit_that_its_type_cannot_see,
);

fn separate_working_copies_create_update_and_delete_at_once(place: Place) {
    let board = tasks(&place.open());
    board.insert("kept", &task("old")).wait().unwrap();
    board.insert("doomed", &task("old")).wait().unwrap();

    let copies = (0..7).map(|n| {
        let tasks = tasks(&place.open());
        let mut draft = tasks.checkout().wait().unwrap();
        match n {
            5 => draft.get_mut("kept").unwrap().title = "new".into(),
            6 => drop(draft.remove("doomed")),
            n => drop(draft.insert(format!("t{n}"), task("created"))),
        }
        (tasks, draft)
    });
    let copies: Vec<_> = copies.collect();
    thread::scope(|scope| {
        for (tasks, draft) in &copies {
            scope.spawn(|| tasks.commit(draft).wait().unwrap());
        }
    });

    let after = board.checkout().wait().unwrap();
    assert!(after.iter().map(|(id, _)| id).eq(["kept", "t0", "t1", "t2", "t3", "t4"]));
    assert_eq!(after.get("kept"), Some(&task("new")));
}

fn an_older_copy_does_not_undo_an_edit_of_another_record(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("1", &task("one")).wait().unwrap();
    tasks.insert("2", &task("two")).wait().unwrap();
    let mut older = tasks.checkout().wait().unwrap();

    tasks.put("1", &task("by a")).wait().unwrap();
    older.iter_mut().filter(|(id, _)| *id == "2").for_each(|(_, task)| task.title = "by b".into());
    tasks.commit(&older).wait().unwrap();
    assert_eq!((value(&tasks, "1"), value(&tasks, "2")), (task("by a"), task("by b")));
}

fn two_comments_on_one_task_both_stand(place: Place) {
    let tasks = tasks(&place.open());
    let base = tasks.insert("t", &task("a")).wait().unwrap();
    let commented = Task { comments: vec!["+1".into()], ..task("a") };
    tasks.merge(&base, &commented).wait().unwrap();
    let merged = tasks.merge(&base, &commented).wait().unwrap();
    assert_eq!(merged.record.value.comments, ["+1", "+1"]);
    assert_eq!((tasks.get("t").wait().unwrap(), merged.overridden), (Some(merged.record), vec![]));
}

fn a_stale_copy_leaves_a_deleted_record_deleted(place: Place) {
    let tasks = tasks(&place.open());
    let base = tasks.insert("t", &task("a")).wait().unwrap();
    let [untouched, mut edited, mut removed] = [(); 3].map(|()| tasks.checkout().wait().unwrap());
    edited.insert("t", task("b"));
    removed.remove("t");
    tasks.delete("t").wait().unwrap();

    tasks.commit(&untouched).wait().unwrap();
    tasks.commit(&removed).wait().unwrap();
    assert_eq!(code(tasks.commit(&edited).wait()), Code::Conflict);
    assert_eq!(code(tasks.merge(&base, &task("b")).wait()), Code::Conflict);
    assert_eq!(code(tasks.merge(&base, &base.value).wait()), Code::NotFound);
    assert_eq!(tasks.len().wait().unwrap(), 0);

    tasks.merge(&base, &task("b")).on_conflict(OnConflict::PreferMine).wait().unwrap();
    assert_eq!(value(&tasks, "t"), task("b"));
}

fn a_base_from_before_the_record_was_created_again_conflicts(place: Place) {
    let tasks = tasks(&place.open());
    let base = tasks.insert("t", &task("a")).wait().unwrap();
    let mut removal = tasks.checkout().wait().unwrap();
    removal.remove("t");
    tasks.delete("t").wait().unwrap();
    let namesake = tasks.insert("t", &task("a")).wait().unwrap();

    assert_eq!(code(tasks.merge(&base, &task("b")).wait()), Code::Conflict);
    assert_eq!(code(tasks.commit(&removal).wait()), Code::Conflict);
    tasks.update("t", |task| task.votes += 1).wait().unwrap();
    tasks.merge(&namesake, &task("b")).wait().unwrap();
}

fn a_conflict_gives_three_values_and_writes_nothing(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("t", &task("base")).wait().unwrap();
    let mut draft = tasks.checkout().wait().unwrap();
    draft.insert("t", task("mine"));
    draft.insert("a", task("innocent"));
    let current = tasks.put("t", &task("theirs")).wait().unwrap();

    let error = tasks.commit(&draft).wait().unwrap_err();
    assert_eq!(
        json!(error.report().conflicts),
        json!([{"id": "t", "pointer": "/title", "base": "base", "mine": "mine", "current": "theirs"}])
    );
    assert_eq!(tasks.list().wait().unwrap().records, [current]);
}

fn a_preferred_side_wins_and_lists_what_it_overrode(place: Place) {
    let tasks = tasks(&place.open());
    for (side, title) in [(OnConflict::PreferMine, "mine"), (OnConflict::PreferCurrent, "theirs")] {
        let base = tasks.put("t", &task("base")).wait().unwrap();
        tasks.put("t", &task("theirs")).wait().unwrap();
        let merged = tasks
            .merge(&base, &Task { votes: 1, ..task("mine") })
            .on_conflict(side)
            .wait()
            .unwrap();
        assert_eq!(merged.record.value, Task { votes: 1, ..task(title) });
        assert!(merged.overridden.iter().map(|conflict| &conflict.pointer).eq(["/title"]));
    }
}

fn equal_inserts_of_one_id_agree_and_unequal_ones_conflict(place: Place) {
    let tasks = tasks(&place.open());
    let drafts = ["a", "a", "b"].map(|title| {
        let mut draft = tasks.checkout().wait().unwrap();
        draft.insert("t", task(title));
        draft
    });
    let outcomes = drafts.map(|draft| tasks.commit(&draft).wait().err().map(|error| error.code()));
    assert_eq!(outcomes, [None, None, Some(Code::Conflict)]);
}

fn a_program_that_knows_less_keeps_the_rest(place: Place) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newer {
        title: String,
        budget: u128,
        ratio: f64,
    }
    #[derive(Serialize, Deserialize)]
    struct Older {
        title: String,
    }

    let db = place.open();
    let newer = |title: &str| Newer { title: title.into(), budget: u128::MAX, ratio: 0.1 + 0.2 };
    db.collection("tasks").insert("t", &newer("a")).wait().unwrap();
    db.collection::<Value>("unknown").insert("u", &json!(null)).wait().unwrap();

    let older = db.collection::<Older>("tasks");
    let base = older.update("t", |task| task.title += "b").wait().unwrap();
    older.merge(&base, &Older { title: "abc".into() }).wait().unwrap();
    let mut draft = older.checkout().wait().unwrap();
    draft.get_mut("t").unwrap().title += "d";
    older.commit(&draft).wait().unwrap();

    assert_eq!(value(&db.collection::<Newer>("tasks"), "t"), newer("abcd"));
    assert_eq!(value(&db.collection::<Value>("unknown"), "u"), json!(null));
}

fn a_draft_commits_only_to_its_own_collection(place: Place) {
    let db = place.open();
    let draft = tasks(&db).checkout().wait().unwrap();
    let foreign = tasks(&Database::memory());
    assert_eq!(code(db.collection("other").commit(&draft).wait()), Code::InvalidInput);
    assert_eq!(code(foreign.commit(&draft).wait()), Code::InvalidInput);
    assert_eq!(code(db.batch().put(&foreign, "t", &task("a")).wait()), Code::InvalidInput);
}

fn a_deletion_conflicts_with_an_edit_that_its_type_cannot_see(place: Place) {
    #[derive(Serialize, Deserialize)]
    struct Blind {}

    let db = place.open();
    tasks(&db).insert("t", &task("a")).wait().unwrap();
    let blind = db.collection::<Blind>("tasks");
    let mut draft = blind.checkout().wait().unwrap();
    draft.remove("t");
    tasks(&db).update("t", |task| task.votes += 1).wait().unwrap();
    assert_eq!(code(blind.commit(&draft).wait()), Code::Conflict);
}
