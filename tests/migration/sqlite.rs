//! A migration of a file that fails or is killed.

use std::thread;
use std::time::{Duration, Instant};

use leasehold::Database;
use rusqlite::Connection;
use serde_json::Value;

use crate::released::Released;
use crate::support::{Child, PATIENCE, Place, Role, child_role, eventually};
use crate::{contents, contents_of, fill, migrate, query, run_sql, stored_format};

pub fn raw(place: &Place) -> Connection {
    let raw = Connection::open(place.location()).unwrap();
    raw.busy_timeout(PATIENCE).unwrap();
    raw
}

/// A file of format 1 in this journal mode, and its contents.
fn filled(journal: &str) -> (Place, Value) {
    let place = Place::sqlite();
    let before = fill(&mut Released::open(&place));
    assert_eq!(query(&place, &format!("PRAGMA journal_mode = {journal}")), [journal]);
    (place, before)
}

const JOURNALS: [&str; 2] = ["wal", "delete"];

/// Runs `action` when the migration has altered the tables and has yet to set the format.
fn before_the_last_step(place: &Place, action: &str) {
    let when = "BEFORE UPDATE OF format ON leasehold_meta";
    run_sql(place, &format!("CREATE TRIGGER fault {when} BEGIN {action}; END"));
}

/// Checks that the file is of one format, that the release opens it if that is 1, and that this
/// release opens it either way. Gives the format that it found.
#[track_caller]
fn assert_whole(place: &Place, before: &Value) -> u32 {
    let format = stored_format(place);
    let columns = query(place, "SELECT name FROM pragma_table_info('leasehold_meta')");
    assert_eq!(columns.contains(&"features".into()), format == 2);
    assert_eq!(query(place, "PRAGMA integrity_check"), ["ok"]);
    if format == 1 {
        let mut released = Released::open(place);
        assert_eq!(&contents(|call| released.answer(call)), before);
    }
    run_sql(place, "DROP TRIGGER IF EXISTS fault");
    assert_eq!(&contents_of(&migrate(place)), before);
    format
}

fn migrate_when_told(role: &Role) {
    role.say("ready");
    role.hear();
    let _db = role.open();
    role.say("open");
    role.hear();
}

fn start_migrating(place: &Place) -> Child {
    let mut child = place.spawn("");
    assert_eq!(child.hear(), "ready");
    child.say("go");
    child
}

#[test]
fn a_migration_that_fails_at_its_last_step_leaves_format_1() {
    for journal in JOURNALS {
        let (place, before) = filled(journal);
        before_the_last_step(&place, "SELECT RAISE(FAIL, 'a planted fault')");
        Database::open(place.location()).wait().unwrap_err();
        assert_eq!(assert_whole(&place, &before), 1);
    }
}

#[test]
fn a_kill_between_the_steps_leaves_format_1() {
    if let Some(role) = child_role() {
        return migrate_when_told(&role);
    }
    for journal in JOURNALS {
        let (place, before) = filled(journal);
        // This fills the cache, so that the transaction's pages reach the disk, and then never ends.
        run_sql(&place, "CREATE TABLE ballast (bytes BLOB)");
        before_the_last_step(
            &place,
            "INSERT INTO ballast VALUES (zeroblob(100000000));
             SELECT count(*) FROM (WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n FROM up) SELECT n FROM up)",
        );
        let child = start_migrating(&place);
        let grown = place.location() + if journal == "wal" { "-wal" } else { "" };
        eventually("the migration writes to the disk", || {
            std::fs::metadata(&grown).is_ok_and(|file| file.len() > 1 << 20)
        });
        assert_eq!(child.kill(), [""; 0]);
        assert_eq!(assert_whole(&place, &before), 1);
    }
}

#[test]
fn a_kill_at_any_moment_leaves_one_format_or_the_other() {
    const MOMENTS: u32 = 12;
    if let Some(role) = child_role() {
        return migrate_when_told(&role);
    }
    for journal in JOURNALS {
        let (original, before) = filled(journal);
        // The first run is killed once it has opened the file, and the others at shares of its time.
        let mut whole_time: Option<Duration> = None;
        for moment in 0..=MOMENTS {
            let place = Place::sqlite();
            std::fs::copy(original.location(), place.location()).unwrap();
            let (mut child, began) = (start_migrating(&place), Instant::now());
            match whole_time {
                Some(time) => thread::sleep(time * moment / MOMENTS),
                None => assert_eq!(child.hear(), "open"),
            }
            whole_time.get_or_insert(began.elapsed());
            let has_opened = !child.kill().is_empty() || moment == 0;
            assert!(assert_whole(&place, &before) == 2 || !has_opened);
        }
    }
}
