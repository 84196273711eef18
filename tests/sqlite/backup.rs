//! Copying a database while it is in use.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use leasehold::{Claim, Clock, Code, Database};
use tempfile::TempDir;

use crate::support::{Place, code, eventually, ms, secs};

/// The counters lie far apart in the file, with several steps of the copy between them.
fn add_counters_and_ballast(db: &Database) {
    db.collection::<u64>("first").put("n", &0).wait().unwrap();
    db.collection("ballast").put("b", &"x".repeat(4 << 20)).wait().unwrap();
    db.collection("ballast").put("c", &"x".repeat(3000)).wait().unwrap();
    db.collection::<u64>("last").put("n", &0).wait().unwrap();
}

fn counters(db: &Database) -> [u64; 2] {
    ["first", "last"].map(|name| db.collection(name).get("n").wait().unwrap().unwrap().value)
}

#[test]
fn a_backup_taken_under_load_opens_and_is_consistent() {
    for place in [Place::sqlite(), Place::sqlite_rollback()] {
        let [db, other] = [(); 2].map(|()| place.open_with(Clock::system()));
        add_counters_and_ballast(&db);
        let (acknowledged, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
        let write = || {
            let [first, last] = ["first", "last"].map(|name| other.collection::<u64>(name));
            for n in (1..).take_while(|_| !is_over.load(SeqCst)) {
                other.batch().put(&first, "n", &n).put(&last, "n", &n).wait().unwrap();
                acknowledged.store(n, SeqCst);
            }
        };
        let folder = TempDir::new().unwrap();
        let back_up = |round: u32| {
            let (earlier, path) =
                (acknowledged.load(SeqCst), folder.path().join(round.to_string()));
            eventually("the writer is at work", || acknowledged.load(SeqCst) > earlier);
            let at_least = acknowledged.load(SeqCst);
            futures::executor::block_on(db.backup(&path).into_future()).unwrap();
            // Opening checks every page.
            let [first, last] = counters(&Database::open(&path).wait().unwrap());
            assert!(first == last && first >= at_least, "{first}, {last} and {at_least}");
        };
        thread::scope(|scope| {
            scope.spawn(write);
            let outcome = scope.spawn(|| (0..5).for_each(back_up)).join();
            is_over.store(true, SeqCst);
            outcome.unwrap();
        });
    }
}

#[test]
fn a_backup_is_one_file_with_the_reservations_and_without_the_leases() {
    let (place, folder) = (Place::sqlite(), TempDir::new().unwrap());
    let (db, path) = (place.open_with(Clock::system()), folder.path().join("copy.db"));
    let _lease = db.locks().exclusive("leased").ttl(secs(3600)).wait().unwrap();
    let held = db.locks().reserve([Claim::exclusive("reserved")]).ttl(secs(3600)).wait().unwrap();
    db.backup(&path).wait().unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);

    let locks = Database::open(&path).wait().unwrap().locks();
    assert!(locks.exclusive("leased").wait().unwrap().fence() > held.fence());
    locks.release(held.id()).wait().unwrap();
}

#[test]
fn a_backup_that_cannot_be_made_says_why_and_leaves_nothing() {
    let (place, folder) = (Place::sqlite_rollback(), TempDir::new().unwrap());
    let (db, path) = (place.open_with(Clock::system()), |name| folder.path().join(name));
    fs::write(path("old.db-wal"), "").unwrap();
    assert_eq!(code(db.backup(place.location()).wait()), Code::AlreadyExists);
    assert_eq!(code(db.backup(path("old.db")).wait()), Code::AlreadyExists);
    assert_eq!(code(db.backup(path("missing/copy.db")).wait()), Code::Storage);
    assert_eq!(code(db.backup(path("${NAME}.db")).wait()), Code::InvalidInput);
    assert_eq!(code(Database::memory().backup(path("copy.db")).wait()), Code::InvalidInput);

    db.collection("ballast").put("b", &"x".repeat(8 << 20)).wait().unwrap();
    assert_eq!(code(db.backup(path("copy.db")).timeout(ms(1) / 1000).wait()), Code::TimedOut);
    let writer = rusqlite::Connection::open(place.location()).unwrap();
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_eq!(code(db.backup(path("copy.db")).timeout(ms(100)).wait()), Code::TimedOut);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
