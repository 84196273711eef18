//! Files that are damaged, from a newer release, or on a disk that is full.

use std::fs;

use leasehold::{Code, Database};

use crate::support::{Place, code};
#[cfg(unix)]
use crate::{ids, support::child_role};
use crate::{numbers, raw};

/// A closed database with enough records to fill several pages.
fn filled() -> Place {
    let place = Place::sqlite();
    let db = place.open();
    (0..1000)
        .fold(db.batch(), |batch, n| batch.insert(&numbers(&db), n.to_string(), &n))
        .wait()
        .unwrap();
    db.close().wait().unwrap();
    place
}

#[track_caller]
fn assert_refused_untouched(place: &Place, expected: Code) {
    let before = fs::read(place.location()).unwrap();
    assert_eq!(code(Database::open(place.location()).wait()), expected);
    assert!(fs::read(place.location()).unwrap() == before);
}

#[test]
fn a_file_that_is_not_a_database_is_refused_and_kept() {
    for content in ["\n", "{}", r#"{"tasks": []}"#, &"not a database\n".repeat(1000)] {
        let place = Place::sqlite();
        fs::write(place.location(), content).unwrap();
        assert_refused_untouched(&place, Code::Corrupt);
    }
}

#[test]
fn a_damaged_file_is_refused_and_kept() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |file| file[..16].fill(0),
        |file| file.truncate(file.len() / 2),
        |file| file.truncate(100),
        |file| file.rchunks_mut(4096).nth(2).unwrap().fill(0xa5),
    ];
    for damage in damages {
        let place = filled();
        let mut file = fs::read(place.location()).unwrap();
        damage(&mut file);
        fs::write(place.location(), file).unwrap();
        assert_refused_untouched(&place, Code::Corrupt);
    }
}

#[test]
fn tables_that_have_lost_their_format_are_not_taken_for_new() {
    for damage in [
        "DROP TABLE leasehold_meta",
        "DELETE FROM leasehold_meta",
        "UPDATE leasehold_meta SET format = 0",
    ] {
        let place = filled();
        raw(&place).execute_batch(damage).unwrap();
        assert_refused_untouched(&place, Code::Corrupt);
    }
}

#[test]
fn rows_and_tables_that_are_unreadable_never_read_as_empty() {
    let place = filled();
    let _ = place.open().locks().reserve([leasehold::Claim::exclusive("k")]).wait().unwrap();
    raw(&place)
        .execute_batch("UPDATE leasehold_leases SET row = '{'; DROP TABLE leasehold_records")
        .unwrap();

    let db = place.open();
    assert_eq!(code(db.locks().exclusive("k").wait()), Code::Corrupt);
    assert_eq!(code(numbers(&db).list().wait()), Code::Corrupt);
    assert_eq!(code(numbers(&db).get("1").wait()), Code::Corrupt);
}

#[test]
fn a_newer_format_is_refused_untouched_even_by_a_process_that_has_it_open() {
    let place = filled();
    let db = place.open();
    raw(&place)
        .execute_batch("UPDATE leasehold_meta SET format = 3; DROP TABLE leasehold_records")
        .unwrap();
    assert_eq!(code(numbers(&db).get("1").wait()), Code::UnsupportedFormat);
    assert_eq!(code(numbers(&db).delete("1").wait()), Code::UnsupportedFormat);
    assert_eq!(code(db.locks().exclusive("k").wait()), Code::UnsupportedFormat);
    db.close().wait().unwrap();
    assert_refused_untouched(&place, Code::UnsupportedFormat);
}

#[test]
fn a_fence_counter_that_has_gone_back_is_refused() {
    let place = filled();
    let _ = place.open().locks().reserve([leasehold::Claim::exclusive("a")]).wait().unwrap();
    raw(&place).execute_batch("UPDATE leasehold_meta SET lease_counter = 0").unwrap();
    assert_eq!(code(place.open().locks().exclusive("b").wait()), Code::Corrupt);
}

#[test]
fn a_damaged_record_can_be_deleted() {
    let place = filled();
    let damage = "UPDATE leasehold_records SET value = CAST(x'ff' AS TEXT) WHERE id = '1'";
    raw(&place).execute_batch(damage).unwrap();
    let numbers = numbers(&place.open());
    assert_eq!(code(numbers.get("1").wait()), Code::Corrupt);
    numbers.delete("1").wait().unwrap();
    assert_eq!(numbers.checkout().wait().unwrap().len(), 999);
}

#[test]
#[cfg(unix)]
fn nothing_is_acknowledged_once_the_file_has_been_replaced() {
    let place = Place::sqlite();
    let old = place.open();
    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(place.location() + suffix).unwrap();
    }
    let _new = place.open();
    assert_eq!(code(numbers(&old).insert("a", &0).wait()), Code::Storage);
    assert_eq!(code(numbers(&old).get("a").wait()), Code::Storage);
    assert_eq!(code(old.locks().exclusive("k").wait()), Code::Storage);
}

#[cfg(unix)]
mod full_disk {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    use super::*;

    /// Lets no file of this process grow past `bytes`, as on a disk that is full.
    fn limit_files_to(bytes: Option<u64>) {
        setrlimit(Resource::Fsize, Rlimit { current: bytes, ..getrlimit(Resource::Fsize) })
            .unwrap();
    }

    fn writes_fail_whole_and_work_again_once_there_is_room(place: Place) {
        let Some(role) = child_role() else {
            let db = place.open();
            place.spawn("").join();
            assert_eq!(ids(&db), ["after", "before"]);
            return;
        };
        // With a handler for this signal, the write fails instead of killing the process.
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let too_large =
            tokio::signal::unix::SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw());
        let _handler = runtime.block_on(async { tokio::signal::unix::signal(too_large) }).unwrap();

        let db = role.open();
        let (locks, texts) = (db.locks(), db.collection::<String>("texts"));
        numbers(&db).insert("before", &0).wait().unwrap();
        let dropped = locks.exclusive("dropped").wait().unwrap();

        limit_files_to(Some(256 << 10));
        let large = db.batch().insert(&numbers(&db), "lost", &0).insert(
            &texts,
            "lost",
            &"x".repeat(4 << 20),
        );
        assert_eq!(code(large.wait()), Code::Storage);

        limit_files_to(Some(0));
        drop(dropped);
        assert_eq!(code(numbers(&db).insert("lost", &0).wait()), Code::Storage);
        assert_eq!(code(locks.exclusive("refused").wait()), Code::Storage);

        limit_files_to(None);
        assert_eq!(locks.holders().wait().unwrap(), []);
        numbers(&db).insert("after", &0).wait().unwrap();
    }

    #[test]
    fn with_the_log() {
        writes_fail_whole_and_work_again_once_there_is_room(Place::sqlite());
    }

    #[test]
    fn with_the_rollback_journal() {
        writes_fail_whole_and_work_again_once_there_is_room(Place::sqlite_rollback());
    }
}
