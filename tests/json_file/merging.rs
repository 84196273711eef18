//! Working copies, updates, and edits made by hand.

use std::path::PathBuf;
use std::sync::Mutex;

use leasehold::{Code, Error, OnConflict};

use super::support::code;
use super::*;

#[test]
fn a_missing_file_reads_as_the_default_and_only_a_change_creates_it() {
    let it: Fixture = Fixture::missing();
    assert_eq!(it.doc.read().wait().unwrap(), Board::default());
    it.doc.update(|_| ()).wait().unwrap();
    assert!(!it.doc.path().exists());
    it.doc.update(|board| board.tasks.extend(["a", "b"].map(task))).wait().unwrap();
    assert_eq!(it.text(), TWO_TASKS);
}

#[test]
fn creates_an_update_and_a_delete_from_separate_copies_all_stand() {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let mut drafts = [(); 7].map(|()| it.doc.checkout().wait().unwrap());
    drafts[0].tasks.remove(0);
    drafts[1].tasks[1].votes = 9;
    for (draft, id) in drafts[2..].iter_mut().zip('c'..) {
        draft.tasks.push(task(id));
    }
    for draft in &drafts {
        assert_eq!(it.doc.commit(draft).wait().unwrap().overridden, []);
    }
    assert_eq!(it.summary(), "b9 c0 d0 e0 f0 g0");
}

#[test]
fn copies_of_a_missing_file_merge_and_a_deleted_file_stays_empty_of_old_tasks() {
    let it: Fixture = Fixture::missing();
    let [mut one, mut other] = [(); 2].map(|()| it.doc.checkout().wait().unwrap());
    one.tasks.push(task("a"));
    other.tasks.push(task("b"));
    it.doc.commit(&one).wait().unwrap();
    it.doc.commit(&other).wait().unwrap();
    let mut merged = it.doc.checkout().wait().unwrap();
    assert_eq!(merged.tasks, ["a", "b"].map(task));

    fs::remove_file(it.doc.path()).unwrap();
    merged.tasks.push(task("c"));
    it.doc.commit(&merged).wait().unwrap();
    assert_eq!(it.summary(), "c0");
}

#[test]
fn a_conflict_writes_nothing_unless_a_side_is_preferred() {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let mut draft = it.doc.checkout().wait().unwrap();
    draft.tasks.iter_mut().for_each(|task| task.votes = 1);
    it.doc.update(|board| board.tasks[1].votes = 2).wait().unwrap();

    let error = it.doc.commit(&draft).wait().unwrap_err();
    assert_eq!(
        (error.code(), &*error.report().conflicts[0].pointer),
        (Code::Conflict, "/tasks/1/votes")
    );
    assert_eq!(it.summary(), "a0 b2");

    let committed = it.doc.commit(&draft).on_conflict(OnConflict::PreferCurrent).wait().unwrap();
    assert_eq!(committed.overridden, error.report().conflicts);
    assert_eq!(it.summary(), "a1 b2");
}

#[test]
fn an_edit_by_hand_is_kept_between_calls_and_during_one() {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let mut draft = it.doc.checkout().wait().unwrap();
    it.save(TWO_TASKS.replace(r#""a","#, r#""a", "note": 1.10,"#));
    draft.tasks[0].votes = 1;
    it.doc.commit(&draft).wait().unwrap();

    let update = it.doc.update(|board| {
        it.save(it.text().replace(r#""b""#, r#""c""#));
        board.tasks[0].votes += 1;
    });
    update.wait().unwrap();
    assert_eq!(it.summary(), "a2 c0");
    assert!(it.text().contains(r#""a", "note": 1.10,"#));
}

#[test]
fn an_edit_by_hand_just_before_the_rename_is_kept() {
    static TO_SAVE: Mutex<Option<PathBuf>> = Mutex::new(None);
    /// Saves the file when the merged document is read back, which is after the file was read.
    #[derive(Serialize, Deserialize)]
    #[serde(from = "u8")]
    struct Intruding(u8);
    impl From<u8> for Intruding {
        fn from(number: u8) -> Self {
            if let Some(path) = TO_SAVE.lock().unwrap().take() {
                fs::write(path, "[1, 2]").unwrap();
            }
            Self(number)
        }
    }
    let it = Fixture::<Vec<Intruding>>::holding("[1]");
    let mut draft = it.doc.checkout().wait().unwrap();
    draft.push(Intruding(3));
    let commit = it.doc.commit(&draft);
    *TO_SAVE.lock().unwrap() = Some(it.doc.path().to_owned());
    commit.wait().unwrap();
    assert_eq!((&*it.text(), it.temporary_files()), ("[1, 2, 3]", 0));
}

#[test]
fn a_draft_that_is_committed_again_sends_only_what_is_new() {
    let it = Fixture::<Vec<u8>>::holding("[1]");
    let mut draft = it.doc.checkout().wait().unwrap();
    draft.push(2);
    for commit in [it.doc.commit(&draft), it.doc.commit(&draft)] {
        commit.wait().unwrap();
    }
    assert_eq!(it.text(), "[1, 2]");
    draft.pop();
    it.doc.commit(&draft).wait().unwrap();
    assert_eq!(it.text(), "[1]");

    draft.push(3);
    let overtaken = it.doc.commit(&draft);
    draft.push(4);
    it.doc.commit(&draft).wait().unwrap();
    overtaken.wait().unwrap();
    assert_eq!(it.text(), "[1, 3, 4]");
}

#[test]
fn a_second_commit_keeps_what_others_changed_before_and_after_the_first() {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let mut draft = it.doc.checkout().wait().unwrap();
    draft.tasks.push(task("c"));
    it.doc.update(|board| board.tasks[0].votes = 1).wait().unwrap();
    it.doc.commit(&draft).wait().unwrap();
    it.doc.update(|board| board.tasks.retain(|task| task.id != "c")).wait().unwrap();
    draft.tasks[1].votes = 2;
    it.doc.commit(&draft).wait().unwrap();
    assert_eq!(it.summary(), "a1 b2");
}

#[test]
fn a_closure_that_fails_or_panics_changes_nothing_and_frees_the_lock() {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let failing = it.doc.try_update(|board| {
        board.tasks.clear();
        Err::<(), _>(Error::new(Code::NotFound, "no"))
    });
    assert_eq!(code(failing.wait()), Code::NotFound);
    let doc = it.doc.clone();
    assert!(std::thread::spawn(move || doc.update(|_| panic!("oh")).wait()).join().is_err());
    assert_eq!(it.doc.update(|board| board.tasks.len()).wait().unwrap(), 2);
}

#[test]
fn a_value_that_would_not_read_back_and_a_draft_of_another_file_are_refused() {
    let it = Fixture::<Option<f64>>::holding("1.5");
    assert_eq!(code(it.doc.update(|it| *it = Some(f64::NAN)).wait()), Code::InvalidInput);
    let foreign = Fixture::missing().doc.checkout().wait().unwrap();
    assert_eq!(code(it.doc.commit(&foreign).wait()), Code::InvalidInput);
    assert_eq!(it.text(), "1.5");
}
