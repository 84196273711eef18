//! Dumping a database, and restoring it into another.

use std::io::{self, Cursor, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use leasehold::database::{DumpSummary, Journal};
use leasehold::{Claim, Code, Database, Result, Version};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{
    self, PATIENCE, Place, child_role, code, eventually, on_shared_backends, secs,
};
use crate::{fill, ids, task, tasks, value};

on_shared_backends!(
    everything_survives_a_move_through_sqlite_and_back,
    a_feed_keeps_its_oldest_cursor_and_its_last_version,
    a_reservation_has_as_long_left_as_it_had,
    a_dump_is_of_one_instant_while_others_write,
    a_dump_that_is_stuck_holds_up_no_writer_and_ends_at_its_deadline,
    a_database_that_is_not_empty_is_refused_and_left_as_it_is,
    a_database_that_is_open_but_empty_sees_what_is_restored,
    a_dump_that_is_truncated_anywhere_restores_nothing,
    a_restore_that_is_killed_or_cancelled_leaves_nothing,
);

fn dump(db: &Database) -> String {
    String::from_utf8(db.dump(Vec::new()).wait().unwrap().0).unwrap()
}

fn restore(place: &Place, dump: impl Into<Vec<u8>>) -> Result<DumpSummary> {
    let builder = Database::builder().clock(place.clock.clone()).journal(place.journal());
    builder.restore(place.location(), Cursor::new(dump.into())).wait()
}

#[track_caller]
fn assert_has_no_database(place: &Place) {
    assert_eq!(
        code(Database::builder().read_only(true).open(place.location()).wait()),
        Code::NotFound
    );
}

/// A dump with a line of each kind.
fn sample(place: &Place) -> String {
    let db = place.open();
    tasks(&db).index("by_title", ["/title"]).wait().unwrap();
    tasks(&db).put("t1", &task("Zoë")).retry_key("put").wait().unwrap();
    tasks(&db).put("t2", &task("gone")).wait().unwrap();
    tasks(&db).delete("t2").wait().unwrap();
    let _held = db.locks().reserve([Claim::exclusive("src")]).wait().unwrap();
    dump(&db)
}

fn everything_survives_a_move_through_sqlite_and_back(place: Place) {
    let db = place.open();
    let users = |db: &Database| db.collection::<Value>("users\0\n");
    let by_email = |db: &Database| users(db).index("by_email", ["/email"]).unique().wait().unwrap();
    by_email(&db);
    users(&db).put("ada\0", &json!({ "email": "a\0@example.com" })).wait().unwrap();
    users(&db).put("null", &Value::Null).expires_in(secs(100)).wait().unwrap();
    let raw = |db: &Database| db.collection::<Box<serde_json::value::RawValue>>("raw");
    raw(&db).put("r", &serde_json::from_str("[1.50,\r\n 1e99]").unwrap()).wait().unwrap();
    db.collection::<u32>("shaped").schema(3, |_, _| Ok(())).put("s", &1).wait().unwrap();
    let vote =
        |db: &Database| tasks(db).update("t1", |task| task.votes += 1).retry_key("vote").wait();
    tasks(&db).guarded_by("tasks").wait().unwrap().put("t1", &task("a")).wait().unwrap();
    let voted = vote(&db).unwrap();

    let carts = |db: &Database| db.sessions::<u32>("carts");
    let cart = carts(&db).open("ada", &5).wait().unwrap();
    let claim = |db: &Database| {
        let claim = db.locks().reserve([Claim::exclusive("tasks/t1"), Claim::shared("docs")]);
        claim
            .owner("ada")
            .purpose("a\0b")
            .group("g")
            .retry_key("claim")
            .ttl(secs(600))
            .wait()
            .unwrap()
    };
    let reservation = claim(&db);
    let jobs = |db: &Database| db.queue::<u32, u32>("jobs");
    jobs(&db).push(&1).id("reserved").wait().unwrap();
    let reserved = jobs(&db).reserve().ttl(secs(600)).wait().unwrap();
    jobs(&db).push(&2).id("leased").wait().unwrap();
    let leased = jobs(&db).take().wait().unwrap();

    let (first, between, last) = (dump(&db), place.sqlite_beside(), place.another());
    let summary = restore(&between, first.clone()).unwrap();
    assert_eq!((summary.reservations, summary.retry_keys > 0), (2, true));
    assert_eq!(restore(&last, dump(&between.open_read_only())).unwrap(), summary);
    assert_eq!(dump(&last.open_read_only()), first);

    for moved in [between.open(), last.open()] {
        assert_eq!(moved.check().wait().unwrap().findings, []);
        assert_eq!(moved.collections().wait().unwrap(), db.collections().wait().unwrap());
        assert_eq!(
            ids(by_email(&moved).find("a\0@example.com").wait().unwrap().records),
            ["ada\0"]
        );
        let twin = users(&moved).put("eve", &json!({ "email": "a\0@example.com" }));
        assert_eq!(code(twin.wait()), Code::AlreadyExists);
        let text = |db| raw(db).get("r").wait().unwrap().unwrap().value.get().to_owned();
        assert_eq!(text(&moved), text(&db));
        assert_eq!(
            code(moved.collection::<u32>("shaped").get("s").wait()),
            Code::UnsupportedFormat
        );
        assert_eq!(carts(&moved).resume("ada", &cart).wait().unwrap(), 5);

        assert_eq!(vote(&moved).unwrap(), voted);
        let stranger = tasks(&moved).put("t1", &task("b")).timeout(secs(0));
        assert_eq!(code(stranger.wait()), Code::Busy);
        let own = tasks(&moved).put("t1", &task("b")).under(reservation.id()).wait().unwrap();
        assert_eq!(own.version.get(), voted.version.get() + 1);
        let again = claim(&moved);
        assert_eq!((again.id(), again.fence()), (reservation.id(), reservation.fence()));
        assert_eq!(moved.locks().release_group("g").wait().unwrap(), 1);

        let retaken = jobs(&moved).take().wait().unwrap();
        assert_eq!((retaken.id(), retaken.attempt()), ("leased", 2));
        assert!(retaken.fence() > leased.fence());
        jobs(&moved).complete(reserved.reservation.id(), &9).wait().unwrap();
    }
    place.clock.advance(secs(100));
    assert_eq!(ids(users(&last.open()).list().wait().unwrap().records), ["ada\0"]);
}

fn a_feed_keeps_its_oldest_cursor_and_its_last_version(place: Place) {
    let (db, target) = (place.open(), place.another());
    let numbers = db.collection::<u32>("numbers");
    numbers.put("old", &0).wait().unwrap();
    (0..11_000).fold(db.batch(), |batch, n| batch.put(&numbers, "busy", &n)).wait().unwrap();
    numbers.delete("busy").wait().unwrap();
    restore(&target, dump(&db)).unwrap();

    let moved = target.open().collection::<u32>("numbers");
    assert_eq!(code(moved.changes(Version::new(1_000)).wait()), Code::Expired);
    let since = Version::new(1_001);
    assert_eq!(moved.changes(since).wait().unwrap(), numbers.changes(since).wait().unwrap());
    assert_eq!(moved.put("busy", &1).wait().unwrap().version.get(), 11_003);
}

fn a_reservation_has_as_long_left_as_it_had(place: Place) {
    let (db, target) = (place.open(), place.another());
    for (key, ttl) in
        [("brief", secs(10)), ("long", secs(70)), ("endless", std::time::Duration::MAX)]
    {
        let _held = db.locks().reserve([Claim::exclusive(key)]).ttl(ttl).wait().unwrap();
    }
    place.clock.advance(secs(10));
    let dump = dump(&db);
    place.clock.advance(secs(86_400));
    restore(&target, dump).unwrap();
    let left = target.open().locks().holders().wait().unwrap();
    assert_eq!((left.len(), left[0].expires_in_ms), (2, 60_000));
    assert!(left[1].expires_in_ms > 1_000_000_000_000);
}

/// Runs `between` each time that it is written to.
struct Interleaved<F>(Vec<u8>, F);

impl<F: FnMut()> Write for Interleaved<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.1)();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn a_dump_is_of_one_instant_while_others_write(place: Place) {
    let (db, target) = (place.open(), place.another());
    let accounts = |db: &Database| ["a", "z"].map(|name| db.collection::<(i64, String)>(name));
    for accounts in accounts(&db) {
        fill(&db, &accounts, 100, |_| (0, "x".repeat(2_000)));
    }
    let transfer = move |db: &Database, n: u32| {
        let ([from, to], id) = (accounts(db), format!("n{:04}", n % 100));
        let both = db.transact_blocking(|tx| {
            let [mut debit, mut credit] = [&from, &to].map(|it| value(it, &id));
            (debit.0, credit.0) = (-i64::from(n), i64::from(n));
            tx.put(&from, &id, &debit).and_then(|()| tx.put(&to, &id, &credit))
        });
        both.retry_key(n.to_string()).wait().unwrap();
    };

    // With a rollback journal a writer waits for the dump, so the dump cannot wait for it.
    let (other, may_wait, mut n) = (place.open(), place.journal() != Some(Journal::Rollback), 0);
    let writer = Interleaved(Vec::new(), move || {
        n += 1;
        may_wait.then(|| transfer(&other, 1_000_000 + n));
    });
    let (is_done, (started, has_started)) = (AtomicBool::new(false), mpsc::channel());
    let dump = thread::scope(|scope| {
        scope.spawn(|| {
            for n in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                transfer(&db, n);
                started.send(()).unwrap();
            }
        });
        has_started.recv().unwrap();
        let dump = db.dump(writer).wait();
        is_done.store(true, Ordering::Relaxed);
        dump.unwrap().0.0
    });

    let summary = restore(&target, dump).unwrap();
    let [from, to] = accounts(&target.open());
    let balances = [&from, &to].into_iter().flat_map(|it| it.stream().blocking());
    assert_eq!(balances.map(|record| record.unwrap().value.0).sum::<i64>(), 0);
    // Each transfer has left a version in both collections, and a retry key.
    let transfers = [from, to].map(|it| it.list().wait().unwrap().version.get() - 100);
    assert_eq!(transfers, [summary.retry_keys; 2]);
}

fn a_dump_that_is_stuck_holds_up_no_writer_and_ends_at_its_deadline(place: Place) {
    let db = place.open();
    fill(&db, &tasks(&db), 200, |_| task(&"x".repeat(2_000)));
    let ((is_stuck, stuck), (go_on, goes_on)) = (mpsc::channel(), mpsc::channel::<()>());
    let writer = Interleaved(Vec::new(), move || _ = (is_stuck.send(()), goes_on.recv()));
    let dump = support::Task::pending(db.dump(writer).timeout(secs(60)));
    stuck.recv_timeout(PATIENCE).unwrap();
    if place.journal() != Some(Journal::Rollback) {
        let lease = db.locks().exclusive("a").wait().unwrap();
        tasks(&db).put("n0199", &task("new")).under(&lease).wait().unwrap();
    }
    place.clock.advance(secs(60));
    assert_eq!(dump.finish().map(drop).unwrap_err().code(), Code::TimedOut);
    // The dump lets go of the database, although its writer is still stuck.
    let mut closing = support::Task::new(db.close());
    eventually("the database is closed", || closing.poll().map(Result::unwrap).is_ready());
    let db = place.open();
    drop(go_on);
    eventually("the writer is dropped", || {
        stuck.try_recv() == Err(mpsc::TryRecvError::Disconnected)
    });

    let full = db.dump(Cursor::new([0; 100])).wait().unwrap_err();
    assert!(full.code() == Code::Storage && full.into_source().unwrap().is::<io::Error>());
    tasks(&db).put("after", &task("it still works")).wait().unwrap();
}

fn a_database_that_is_not_empty_is_refused_and_left_as_it_is(place: Place) {
    let sample = sample(&place);
    let uses: [fn(&Database); 3] = [
        |db| drop(tasks(db).put("mine", &task("a")).wait().unwrap()),
        |db| drop(tasks(db).guarded_by("tasks").wait().unwrap()),
        |db| drop(db.locks().reserve([Claim::shared("a")]).wait().unwrap()),
    ];
    for first_use in uses {
        let target = place.another();
        let db = target.open();
        first_use(&db);
        let before = dump(&db);
        assert_eq!(code(restore(&target, &*sample)), Code::AlreadyExists);
        assert_eq!(dump(&db), before);
    }
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs scripts/with-postgres"]
fn a_schema_in_use_is_refused_without_asking_for_the_locks_of_its_writers() {
    let place = Place::postgres();
    let (sample, db, blocker) = (sample(&place), place.open(), place.schema().unwrap().sql());
    blocker.run("BEGIN; LOCK leasehold_records IN SHARE MODE");
    let mut write = support::Task::new(tasks(&db).put("slow", &task("a")));
    // A write gives its locks up after a while, so the blocker takes a share in them.
    let share = "SELECT pg_advisory_xact_lock_shared(classid::bigint << 32 | objid::bigint) FROM pg_locks
        WHERE locktype = 'advisory' AND mode = 'ShareLock' AND pid IN (
            SELECT pid FROM pg_locks WHERE relation = 'leasehold_records'::regclass AND NOT granted)";
    eventually("the write waits", || write.poll().is_pending() && !blocker.run(share).is_empty());

    let refusal = Database::restore(place.location(), Cursor::new(sample)).timeout(PATIENCE).wait();
    assert_eq!(code(refusal), Code::AlreadyExists);
    blocker.run("COMMIT");
    write.finish().unwrap();
}

fn a_database_that_is_open_but_empty_sees_what_is_restored(place: Place) {
    let target = place.another();
    let db = target.open();
    let fences = [(); 5].map(|()| {
        let lease = db.locks().exclusive("early").wait().unwrap();
        (lease.fence(), lease.release().wait().unwrap()).0
    });
    restore(&target, sample(&place)).unwrap();
    assert_eq!(code(db.locks().exclusive("src").timeout(secs(0)).wait()), Code::Busy);
    assert!(db.locks().exclusive("late").wait().unwrap().fence() > fences[4]);
    tasks(&db).put("t3", &task("new")).wait().unwrap();
    assert_eq!(db.check().wait().unwrap().index_entries, 2);
}

fn a_dump_that_is_truncated_anywhere_restores_nothing(place: Place) {
    let (sample, target) = (sample(&place), place.another());
    let mut start = 0;
    for (line, text) in (1..).zip(sample.lines()) {
        let cuts = [(text.len() / 2, "in the middle of"), (text.len() + 1, "after")];
        for (cut, how) in cuts.into_iter().filter(|(cut, _)| start + cut < sample.len()) {
            let refusal = restore(&target, &sample.as_bytes()[..start + cut]).unwrap_err();
            assert_eq!(
                refusal.to_string(),
                format!("corrupt: the dump is truncated: it ends {how} line {line}")
            );
            assert_has_no_database(&target);
        }
        start += text.len() + 1;
    }
    assert_eq!(restore(&target, sample.trim_end()).unwrap().records, 1);
}

/// Gives a dump but for its last line, and then runs a closure in place of ending.
fn unending(dump: &str, stall: impl FnMut() + Send + 'static) -> impl Read + Send + 'static {
    struct Stall<F>(F);
    impl<F: FnMut()> Read for Stall<F> {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            (self.0)();
            Ok(0)
        }
    }
    let (start, end) = dump.split_at(dump.trim_end().rfind('\n').unwrap());
    Cursor::new(start.to_owned()).chain(Stall(stall)).chain(Cursor::new(end.to_owned()))
}

fn a_restore_that_is_killed_or_cancelled_leaves_nothing(place: Place) {
    if let Some(role) = child_role() {
        let (location, dump) =
            (role.args[0].clone(), std::fs::read_to_string(role.part()).unwrap());
        let stalled = unending(&dump, move || {
            role.say("half way");
            role.hear();
        });
        return drop(Database::restore(location, stalled).wait());
    }
    // This is more than a batch, so rows have been sent by the time that the reader stalls.
    let (origin, folder) = (place.sqlite_beside(), tempfile::tempdir().unwrap());
    let source = origin.open();
    fill(&source, &tasks(&source), 30, |_| task(&"x".repeat(100_000)));
    let (dump, file) = (dump(&source), folder.path().join("dump.jsonl"));
    std::fs::write(&file, &dump).unwrap();

    let mut child = place.spawn(file.display());
    assert_eq!(child.hear(), "half way");
    child.kill();
    assert_has_no_database(&place);

    let ((is_stuck, stuck), (go_on, goes_on)) = (mpsc::channel(), mpsc::channel::<()>());
    let stalled = unending(&dump, move || _ = (is_stuck.send(()), goes_on.recv()));
    let request = support::Task::pending(Database::restore(place.location(), stalled));
    stuck.recv_timeout(PATIENCE).unwrap();
    drop(request);
    // The restore lets go of the database, although its reader is still stuck.
    let again = Database::restore(place.location(), Cursor::new(dump)).timeout(PATIENCE);
    assert_eq!(again.wait().unwrap().records, 30);
    drop(go_on);
    eventually("the reader is dropped", || {
        stuck.try_recv() == Err(mpsc::TryRecvError::Disconnected)
    });
}

#[test]
fn a_dump_that_an_editor_or_git_has_saved_restores_the_same() {
    let place = Place::sqlite();
    let (sample, target) = (sample(&place), place.another());
    restore(&target, format!("\u{feff}{}\r\n", sample.replace('\n', "\r\n"))).unwrap();
    assert_eq!(dump(&target.open()), sample);
}

#[test]
fn a_foreign_or_newer_file_is_named_for_what_it_is_and_creates_nothing() {
    let target = Place::sqlite();
    let newer = br#"{"leasehold_dump":{"format":2,"more":true}}"#;
    let files: [(&[u8], _, _); 6] = [
        (b"", Code::InvalidInput, "it is empty"),
        (b"{\"id\":1}\n", Code::InvalidInput, "line 1"),
        (b"SQLite format 3\0", Code::InvalidInput, "a SQLite database"),
        (b"\x1f\x8b\x08", Code::InvalidInput, "gzip"),
        (b"\xff\xfe{\0", Code::InvalidInput, "UTF-16"),
        (newer, Code::UnsupportedFormat, "has format 2"),
    ];
    for (file, code, cause) in files {
        let refusal = restore(&target, file).unwrap_err();
        assert!(refusal.code() == code && refusal.to_string().contains(cause), "{refusal}");
    }
    let endless = Database::restore(target.location(), io::repeat(b'x')).wait();
    assert_eq!(code(endless), Code::InvalidInput);
    assert!(target.files().is_empty());
}

#[test]
fn a_damaged_dump_is_refused_with_its_line_and_no_secret() {
    let place = Place::sqlite();
    let (sample, target) = (sample(&place), place.another());
    let lines: Vec<_> = sample.split_inclusive('\n').collect();
    let reservation: Value = serde_json::from_str(lines[4]).unwrap();
    let secret = reservation["reservation"]["request"]["reservation"]["id"].as_str().unwrap();
    let reordered = |order: &[usize]| order.iter().map(|&line| lines[line - 1]).collect::<String>();
    let cases = [
        (sample.replacen("Zoë", "Zoe", 1), "line 7: its checksum"),
        (reordered(&[1, 2, 4, 5, 6, 7]), "line 6: its counts"),
        (reordered(&[1, 2, 3, 3, 4, 5, 6, 7]), "line 4: it is out of order"),
        (
            reordered(&[1, 3, 4, 5, 6, 7]),
            "line 2: the record of \"tasks\" at version 1 has no collection",
        ),
        (sample.repeat(2), "line 8: it comes after"),
        (
            sample.replacen(r#"\"votes\":"#, "", 1),
            "line 3: the record of \"tasks\" at version 1 is not JSON",
        ),
        (sample.replacen(r#"[[\"title\"]]"#, "[]", 1), "line 2: the settings"),
        (sample.replacen(r#""fence":1"#, &format!(r#""fence":"{secret}""#), 1), "line 5: column"),
        (sample.replacen(r#""fence":1"#, r#""fence":9"#, 1), "line 5: reservation 9"),
        (sample.replacen(r#""src""#, r#""../src""#, 1), "line 5: reservation 1"),
        (sample.replacen(r#"{"retry_key""#, "<<<<<<<", 1), "line 6: it stops being JSON"),
    ];
    for (damaged, cause) in cases {
        let refusal = restore(&target, damaged).unwrap_err();
        assert!(
            refusal.code() == Code::Corrupt && refusal.to_string().contains(cause),
            "{refusal}"
        );
        assert!(!format!("{refusal:?}").contains(secret));
        assert_has_no_database(&target);
    }
}

#[test]
fn the_text_of_format_1_stays_readable() {
    let lines = r#"{"leasehold_dump":{"format":1,"taken_at":1,"last_fence":8}}
{"collection":{"name":"n","version":3,"floor":0,"settings":""}}
{"record":{"collection":"n","id":"a","version":2,"created":1,"expires_at":9000000000000000000,"schema":1,"value":"7"}}
{"record":{"collection":"n","id":"b","version":3,"created":3}}
{"reservation":{"fence":5,"time_left":{"secs":60,"nanos":0},"request":{"claims":[{"key":"src","mode":"shared"}],"ttl":{"secs":90,"nanos":0},"owner":"ada","purpose":null,"reservation":{"id":"5e35e25f11d4ef3dc9675fbe247caf95","group":null,"retry":null}}}}
{"retry_key":{"key":"7eb22d7bff6b6dbf4d51bed5243cf188","expires_at":9000000000000000000,"outcome":"{\"versions\":[3],\"value\":null,\"overridden\":[]}"}}
"#;
    let counts = json!({ "collections": 1, "records": 1, "reservations": 1, "retry_keys": 1 });
    let end = json!({ "end": { "counts": counts, "sha256": hex::encode(Sha256::digest(lines)) } });
    let place = Place::sqlite();
    assert_eq!(json!(restore(&place, format!("{lines}{end}")).unwrap()), counts);
    let db = place.open();
    assert!(dump(&db).lines().skip(1).take(5).eq(lines.lines().skip(1)));
    assert_eq!(db.locks().exclusive("a").wait().unwrap().fence().get(), 9);
}
