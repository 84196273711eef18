//! One of the database's files is removed or replaced while it is open.
#![cfg(unix)]

use std::fs;
use std::path::Path;

use leasehold::{Code, Database, Version};

use crate::support::{Place, Task, child_role, code};
use crate::{ids, numbers};

fn remove(place: &Place, suffixes: &[&str]) {
    suffixes.iter().for_each(|suffix| fs::remove_file(place.location() + suffix).unwrap());
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: leasehold::Result<T>, cause: &str) {
    let error = result.unwrap_err();
    let is_named = error.to_string().contains(&format!("{cause} has been removed or replaced"));
    assert!(error.code() == Code::Storage && is_named, "{error}");
}

#[test]
fn nobody_opens_some_of_the_files_that_another_process_has_open_without_the_rest() {
    if let Some(role) = child_role() {
        let _db = role.open();
        role.say("open");
        return drop(role.hear());
    }
    let cases: [(&[&str], _); 4] = [
        (&[""], "the database's file"),
        (&["-wal", "-shm"], "(its -wal file)"),
        (&["-wal"], "(its -wal file)"),
        (&["-shm"], "(its -shm file)"),
    ];
    for (suffixes, cause) in cases {
        let place = Place::sqlite();
        let mut child = place.spawn("");
        child.hear();
        remove(&place, suffixes);
        assert_refused(Database::open(place.location()).wait(), cause);

        child.kill();
        numbers(&place.open()).insert("a", &0).wait().unwrap();
    }
}

#[test]
fn a_backup_that_is_moved_into_place_is_not_opened_with_the_old_log() {
    let (place, backup) = (Place::sqlite(), Place::sqlite());
    backup.open().close().wait().unwrap();
    let _old = place.open();
    fs::rename(backup.location(), place.location()).unwrap();
    assert_refused(Database::open(place.location()).wait(), "the database's file");
}

#[test]
fn a_process_whose_log_is_removed_is_refused_and_saves_what_it_had_acknowledged() {
    if let Some(role) = child_role() {
        let db = role.open();
        numbers(&db).insert("acknowledged", &0).wait().unwrap();
        let lease = db.locks().exclusive("k").wait().unwrap();
        role.say("written");
        role.hear();
        assert_refused(numbers(&db).insert("late", &0).under(&lease).wait(), "(its -wal file)");
        assert_refused(numbers(&db).get("acknowledged").wait(), "(its -wal file)");
        assert_refused(lease.renew().wait(), "(its -wal file)");
        role.say("refused");
        return drop(role.hear());
    }
    let place = Place::sqlite();
    let mut child = place.spawn("");
    child.hear();
    remove(&place, &["-wal", "-shm"]);
    child.say("go on");
    child.hear();
    child.kill();
    assert_eq!(ids(&place.open()), ["acknowledged"]);
}

#[test]
fn reads_and_waits_fail_like_writes_once_the_folder_has_been_made_again() {
    let place = Place::sqlite();
    let old = place.open();
    let version = numbers(&old).insert("old", &0).wait().unwrap().version;
    assert_eq!(ids(&old), ["old"]);
    let _held = old.locks().exclusive("k").wait().unwrap();
    let mut waiter = Task::pending(old.locks().exclusive("k"));
    old.locks().waiters().wait().unwrap();
    assert!(waiter.poll().is_pending());
    let watcher = Task::pending(numbers(&old).changed(version));

    let folder = Path::new(&place.location()).parent().unwrap().to_owned();
    fs::remove_dir_all(&folder).unwrap();
    fs::create_dir_all(&folder).unwrap();
    let new = place.open();
    numbers(&new).insert("new", &0).wait().unwrap();

    assert_refused(numbers(&old).get("old").wait(), "the database's file");
    assert_refused(numbers(&old).changes(Version::ZERO).wait(), "the database's file");
    assert_eq!([code(watcher.finish()), code(waiter.finish())], [Code::Storage; 2]);
    assert_eq!(ids(&new), ["new"]);
}
