//! Committing one draft more than once.

use leasehold::store::Draft;
use leasehold::{Code, Collection};
use serde_json::Value;

use crate::support::{self, Place, code, on_every_backend};
use crate::{Task, task, tasks, value};

on_every_backend!(
    a_draft_that_is_committed_again_sends_only_what_is_new,
    a_commit_that_another_has_overtaken_is_refused,
    a_dropped_commit_is_settled_only_by_its_repeat,
    a_retry_key_never_marks_other_changes_as_committed,
    a_commit_that_failed_can_be_made_again,
    a_draft_cannot_delete_what_it_was_merged_with,
);

fn draft_with_a_comment(tasks: &Collection<Task>) -> Draft<Task> {
    tasks.put("t", &task("a")).wait().unwrap();
    let mut draft = tasks.checkout().wait().unwrap();
    draft.get_mut("t").unwrap().comments.push("first".into());
    draft
}

fn a_draft_that_is_committed_again_sends_only_what_is_new(place: Place) {
    let tasks = tasks(&place.open());
    tasks.insert("t", &task("first")).wait().unwrap();
    let mut draft = tasks.checkout().wait().unwrap();
    draft.insert("t", Task { comments: vec!["once".into()], ..task("second") });
    draft.insert("brief", task("a"));
    tasks.commit(&draft).wait().unwrap();

    tasks.update("t", |task| task.votes += 1).wait().unwrap();
    draft.get_mut("t").unwrap().title = "first".into();
    draft.remove("brief");
    for _ in 0..2 {
        tasks.commit(&draft).wait().unwrap();
        assert_eq!(
            value(&tasks, "t"),
            Task { comments: vec!["once".into()], votes: 1, ..task("first") }
        );
        assert_eq!(tasks.len().wait().unwrap(), 1);
    }
}

fn a_commit_that_another_has_overtaken_is_refused(place: Place) {
    let tasks = tasks(&place.open());
    let mut draft = draft_with_a_comment(&tasks);
    let (first, twin) = (tasks.commit(&draft), tasks.commit(&draft));
    draft.get_mut("t").unwrap().comments.clear();
    let undo = tasks.commit(&draft);
    first.wait().unwrap();
    assert_eq!([code(twin.wait()), code(undo.wait())], [Code::InvalidInput; 2]);
    assert_eq!(value(&tasks, "t").comments, ["first"]);

    tasks.commit(&draft).wait().unwrap();
    assert_eq!(value(&tasks, "t"), task("a"));
}

fn a_dropped_commit_is_settled_only_by_its_repeat(place: Place) {
    let tasks = tasks(&place.open());
    for polls in 1.. {
        let (mut draft, key) = (draft_with_a_comment(&tasks), format!("key {polls}"));
        let mut commit = support::Task::new(tasks.commit(&draft).retry_key(&key));
        let has_finished = (0..polls).any(|poll| {
            (poll > 0).then(|| commit.wait_until_woken());
            commit.poll().is_ready()
        });
        drop(commit);
        if !has_finished {
            assert_eq!(code(tasks.commit(&draft).wait()), Code::InvalidInput);
        }
        tasks.commit(&draft).retry_key(&key).wait().unwrap();
        draft.get_mut("t").unwrap().comments.push("second".into());
        tasks.commit(&draft).wait().unwrap();
        assert_eq!(value(&tasks, "t").comments, ["first", "second"]);
        if has_finished {
            break;
        }
    }
}

fn a_retry_key_never_marks_other_changes_as_committed(place: Place) {
    let tasks = tasks(&place.open());
    let mut draft = draft_with_a_comment(&tasks);
    tasks.commit(&draft).retry_key("k").wait().unwrap();
    draft.insert("u", task("b"));
    assert_eq!(code(tasks.commit(&draft).retry_key("k").wait()), Code::InvalidInput);
    tasks.commit(&draft).wait().unwrap();
    assert_eq!(value(&tasks, "u"), task("b"));

    // A call that is sent again checks out anew, and gets the first outcome.
    let mut resent = tasks.checkout().wait().unwrap();
    resent.get_mut("t").unwrap().comments.push("first".into());
    tasks.commit(&resent).retry_key("k").wait().unwrap();
    assert_eq!(code(tasks.commit(&resent).wait()), Code::InvalidInput);
    assert_eq!(value(&tasks, "t").comments, ["first"]);
}

fn a_commit_that_failed_can_be_made_again(place: Place) {
    let tasks = tasks(&place.open());
    let draft = draft_with_a_comment(&tasks);
    tasks.insert("u", &task("b")).wait().unwrap();
    assert_eq!(code(tasks.commit(&draft).if_version(draft.version()).wait()), Code::Conflict);
    tasks.commit(&draft).wait().unwrap();
    assert_eq!(value(&tasks, "t").comments, ["first"]);
}

fn a_draft_cannot_delete_what_it_was_merged_with(place: Place) {
    let db = place.open();
    let (tasks, untyped) = (tasks(&db), db.collection::<Value>("tasks"));
    // Only the version tells of an edit of a field that `Task` lacks.
    for field in ["votes", "unknown"] {
        let mut draft = draft_with_a_comment(&tasks);
        untyped.update("t", |task| task[field] = 1.into()).wait().unwrap();
        tasks.commit(&draft).wait().unwrap();
        draft.remove("t");
        assert_eq!(code(tasks.commit(&draft).wait()), Code::Conflict, "{field}");
    }
}
