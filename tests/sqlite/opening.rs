//! Opening and closing.

use std::fs;

#[cfg(unix)]
use leasehold::Claim;
use leasehold::database::{Durability, Journal};
use leasehold::{Code, Database};

use crate::support::{self, Child, Place, child_role, code, eventually, secs};
use crate::{ids, numbers, raw};

fn journal_mode(place: &Place) -> String {
    raw(place).query_one("PRAGMA journal_mode", [], |row| row.get(0)).unwrap()
}

#[test]
fn sixteen_processes_open_a_missing_database_at_once() {
    if let Some(role) = child_role() {
        loop {
            role.say("ready");
            let db = Database::open(role.hear()).wait().unwrap();
            numbers(&db).insert(role.part(), &0).wait().unwrap();
        }
    }
    let mut children: Vec<_> = (0..16).map(|part| Child::spawn([0, part])).collect();
    children.iter_mut().for_each(|child| assert_eq!(child.hear(), "ready"));
    for _ in 0..5 {
        let place = Place::sqlite();
        children.iter_mut().for_each(|child| child.say(place.location()));
        children.iter_mut().for_each(|child| assert_eq!(child.hear(), "ready"));
        assert_eq!((journal_mode(&place).as_str(), ids(&place.open()).len()), ("wal", 16));
    }
}

#[test]
fn closing_a_second_handle_loses_no_write() {
    if let Some(role) = child_role() {
        // As the last to close, it would remove the log if the parent's locks had been dropped.
        let db = role.open();
        numbers(&db).insert(role.part(), &0).wait().unwrap();
        return db.close().wait().unwrap();
    }
    let place = Place::sqlite();
    let kept = place.open();
    numbers(&kept).insert("a", &0).wait().unwrap();
    place.open().close().wait().unwrap();

    place.spawn("b").join();
    numbers(&kept).insert("c", &0).wait().unwrap();
    place.spawn("d").join();
    assert_eq!(ids(&kept), ["a", "b", "c", "d"]);
    kept.close().wait().unwrap();
    assert_eq!(ids(&place.open()), ["a", "b", "c", "d"]);
}

#[test]
fn closing_waits_for_the_other_handles_and_leaves_one_whole_file() {
    let (place, copy) = (Place::sqlite(), Place::sqlite());
    let db = place.open();
    let (numbers, lease) = (numbers(&db), db.locks().exclusive("k").wait().unwrap());
    numbers.insert("a", &0).wait().unwrap();
    assert_eq!(numbers.len().wait().unwrap(), 1);

    let (early, late) = (
        support::Task::pending(db.clone().close().timeout(secs(1))),
        support::Task::pending(db.close()),
    );
    place.clock.advance(secs(1));
    assert_eq!(code(early.finish()), Code::TimedOut);
    drop((numbers, lease));
    late.finish().unwrap();

    fs::copy(place.location(), copy.location()).unwrap();
    assert_eq!(ids(&copy.open()), ["a"]);
    assert_eq!(fs::read_dir(place.location() + ".leasehold-locks").unwrap().count(), 1);
}

#[test]
fn the_rollback_journal_is_kept_by_those_who_open_the_file_later() {
    let place = Place::sqlite();
    for (id, journal, mode) in
        [("a", None, "wal"), ("b", Some(Journal::Rollback), "delete"), ("c", None, "delete")]
    {
        let db = Database::builder().journal(journal).open(place.location()).wait().unwrap();
        numbers(&db).insert(id, &0).wait().unwrap();
        assert_eq!(fs::exists(place.location() + "-shm").unwrap(), mode == "wal");
        db.close().wait().unwrap();
        assert_eq!(journal_mode(&place), mode);
    }
    assert_eq!(ids(&place.open()), ["a", "b", "c"]);
}

#[test]
fn the_tables_can_live_in_the_users_own_database() {
    let place = Place::sqlite();
    let own = raw(&place);
    own.execute_batch(
        "CREATE TABLE records (n); INSERT INTO records VALUES (7); PRAGMA user_version = 9",
    )
    .unwrap();

    let db =
        Database::builder().durability(Durability::Relaxed).open(place.location()).wait().unwrap();
    numbers(&db).insert("a", &0).wait().unwrap();
    let kept = "SELECT n, user_version FROM records, pragma_user_version";
    assert_eq!(own.query_one(kept, [], |row| row.try_into()), Ok((7, 9)));
    assert_eq!(journal_mode(&place), "delete");
}

#[test]
#[cfg(unix)]
fn every_spelling_of_the_path_shares_the_leases() {
    let (place, elsewhere) = (Place::sqlite(), Place::sqlite());
    let _lease = place.open().locks().exclusive("k").wait().unwrap();
    std::os::unix::fs::symlink(place.location(), elsewhere.location()).unwrap();
    assert_eq!(elsewhere.open().locks().conflicts([Claim::shared("k")]).wait().unwrap().len(), 1);
}

#[test]
fn a_process_whose_lock_files_are_removed_loses_its_leases_and_goes_on() {
    let place = Place::sqlite();
    let (locks, other) = (place.open().locks(), place.open().locks());
    let old = locks.exclusive("k").wait().unwrap();
    let tidy = || fs::remove_dir_all(place.location() + ".leasehold-locks").unwrap();
    tidy();
    old.renew().wait().expect("nobody else has noticed yet");
    tidy();

    drop(other.exclusive("k").wait().unwrap());
    assert_eq!(code(old.renew().wait()), Code::LeaseLost);
    let new = locks.exclusive("k").wait().unwrap();
    assert_eq!(other.holders().wait().unwrap()[0].fence, new.fence());
}

#[test]
fn a_location_that_cannot_be_a_database_gets_a_clear_error() {
    let folder = tempfile::tempdir().unwrap();
    for location in ["", ":memory:", "mysql://user:hunter2@127.0.0.1/db"] {
        let error = Database::open(location).wait().unwrap_err();
        assert!(error.code() == Code::InvalidInput && !format!("{error:?}").contains("hunter2"));
    }
    for path in [
        folder.path().to_owned(),
        folder.path().join("missing/state.db"),
        folder.path().join("a\0b"),
    ] {
        let error = Database::open(path).wait().unwrap_err();
        assert!(
            error.code() == Code::Storage && error.to_string().contains("cannot open"),
            "{error}"
        );
    }
    let error = Database::open(folder.path().join("missing/state.db")).wait().unwrap_err();
    assert!(error.to_string().ends_with("missing\" does not exist"), "{error}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn tombstones_changes_and_receipts_are_swept() {
    let place = Place::sqlite();
    let db = place.open();
    let numbers = numbers(&db);
    for round in 0..5 {
        let ids = (0..2500).map(|n| format!("{round}-{n}"));
        let churn =
            ids.fold(db.batch(), |batch, id| batch.put(&numbers, &id, &0).delete(&numbers, id));
        churn.retry_key(round.to_string()).wait().unwrap();
        place.clock.advance(secs(3600));
    }
    let count = |table| {
        raw(&place).query_one(&format!("SELECT count(*) FROM leasehold_{table}"), [], |row| {
            row.get::<_, u32>(0)
        })
    };
    assert_eq!(["records", "changes"].map(count), [Ok(7500), Ok(7500)]);
    eventually("the last retry key is removed too", || count("receipts") == Ok(0));
}
