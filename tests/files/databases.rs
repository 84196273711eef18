//! A database inside the root, and the crate's own files.

use std::fs;

use leasehold::{Code, Database};

use crate::support::{Child, child_role};
use crate::{LOCKS_FOLDER, Tree, assert_all_fail, names_in};

const PARTS: [&str; 4] = ["", "-wal", "-shm", "-journal"];

fn open_in(tree: &Tree) -> Database {
    fs::create_dir_all(tree.path("data")).unwrap();
    let db = Database::open(tree.path("data/state.db")).wait().unwrap();
    db.collection("counts").put("first", &1).wait().unwrap();
    db
}

fn hard_link(tree: &Tree, original: &str, link: &str) {
    fs::create_dir_all(tree.path(link).parent().unwrap()).unwrap();
    fs::hard_link(tree.path(original), tree.path(link)).unwrap();
}

/// A process that finds no lock but its own takes itself for the last user, and removes the log as
/// it closes. Whatever the others commit after that is lost.
#[cfg(unix)]
#[test]
fn reading_an_open_database_is_refused_and_loses_no_commit() {
    if let Some(role) = child_role() {
        let db = role.open();
        role.say(db.collection::<u32>("counts").len().wait().unwrap());
        return db.close().wait().unwrap();
    }
    let tree = Tree::new();
    let db = open_in(&tree);
    tree.link("link", "data/state.db");
    hard_link(&tree, "data/state.db", "other/hard");
    let reads = ["data/state.db", "data/state.db-shm", "link", "other/hard"];
    let reads = reads.map(|path| tree.files.read(path).wait().map(drop));
    for count in 1..=2 {
        let mut other = Child::spawn([tree.path("data/state.db").display()]);
        assert_eq!(other.hear(), count.to_string());
        other.join();
        db.collection("counts").put("second", &2).wait().unwrap();
    }
    assert_all_fail(reads.into(), Code::InvalidInput, "database");
}

#[cfg(unix)]
#[test]
fn every_part_of_a_database_is_refused_by_every_name() {
    let tree = Tree::new();
    let _db = open_in(&tree);
    let check = |path: &str| assert_all_fail(tree.every_call(path), Code::InvalidInput, "database");
    tree.link("folder", "data");
    for part in PARTS {
        let name = format!("data/state.db{part}");
        tree.link(&format!("link{part}"), tree.path(&name));
        check(&name);
        check(&format!("link{part}"));
        check(&format!("folder/../data/./state.db{part}"));
        if tree.path(&name).exists() {
            hard_link(&tree, &name, &format!("other/hard{part}"));
            check(&format!("other/hard{part}"));
        }
    }
    check("data/state.db-journal/as-a-folder");
    hard_link(&tree, "data/state.db.leasehold-locks/gate", "other/gate");
    check("other/gate");

    fs::remove_dir_all(tree.path("data/state.db.leasehold-locks")).unwrap();
    PARTS.iter().for_each(|part| check(&format!("data/state.db{part}")));
    for neighbour in ["data/state.db.bak", "data/state.db-notes", "data/state", "state.db"] {
        tree.files.write(neighbour, "x").wait().unwrap();
    }
}

#[test]
fn a_database_that_only_another_process_has_open_is_refused() {
    if let Some(role) = child_role() {
        let db = role.open();
        db.collection("counts").put("first", &1).wait().unwrap();
        role.say("open");
        return drop(role.hear());
    }
    let tree = Tree::new();
    let mut other = Child::spawn([tree.path("state.db").display()]);
    other.hear();
    hard_link(&tree, "state.db", "other/hard");
    hard_link(&tree, "state.db-wal", "log");
    let parts = PARTS.map(|part| format!("state.db{part}"));
    for path in parts.iter().map(String::as_str).chain(["other/hard", "log"]) {
        assert_all_fail(tree.every_call(path), Code::InvalidInput, "database");
    }
}

#[test]
fn a_closed_database_without_its_folder_is_an_ordinary_file() {
    let tree = Tree::new();
    open_in(&tree).close().wait().unwrap();
    fs::remove_dir_all(tree.path("data/state.db.leasehold-locks")).unwrap();
    assert!(tree.files.read("data/state.db").wait().unwrap().bytes().starts_with(b"SQLite"));
}

#[test]
fn lock_files_and_temporary_files_are_refused_by_every_name() {
    let tree = Tree::new();
    tree.files.write("a", "plain").wait().unwrap();
    let lock = names_in(&tree.path(LOCKS_FOLDER)).into_iter().find(|name| name.ends_with("lock"));
    let lock = format!("{LOCKS_FOLDER}/{}", lock.unwrap());
    #[cfg(unix)]
    tree.link("link", &lock);
    hard_link(&tree, &lock, "other/hard");
    let inside = format!("{LOCKS_FOLDER}/new");
    for path in [
        &*lock,
        &inside,
        #[cfg(unix)]
        "link",
        "other/hard",
        ".LEASEHOLD-tmp-1",
        ".a.leasehold-lock",
    ] {
        assert_all_fail(tree.every_call(path), Code::InvalidInput, "lock file");
    }

    hard_link(&tree, "a", "other/a");
    tree.files.append("other/a", " and more").wait().unwrap();
    assert_eq!((tree.text("a"), tree.text("other/a")), ("plain".into(), "plain and more".into()));
}
