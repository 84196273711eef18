//! `backup`, `restore` and `check`.

use std::fs;
use std::path::Path;

use leasehold::{Claim, Code};
use serde_json::{Value, json};

use crate::harness::{Site, TOTAL, on_both};
use crate::support::{Place, code, secs};

on_both!(a_restore_that_is_cut_short_leaves_room_for_a_whole_one);

#[test]
fn a_database_in_use_is_copied_to_another_file() {
    moves_while_in_use(Site::new(), Site::new());
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_database_in_use_moves_from_sqlite_to_postgres_with_two_commands() {
    moves_while_in_use(Site::new(), Site::on(Place::postgres()));
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_database_in_use_moves_from_postgres_to_sqlite() {
    moves_while_in_use(Site::on(Place::postgres()), Site::new());
}

fn moves_while_in_use(from: Site, to: Site) {
    let db = from.open();
    let notes = db.collection::<u8>("notes").guarded_by("notes").wait().unwrap();
    let version = notes.put("a", &1).retry_key("call-1").wait().unwrap().version;
    let claim = db.locks().reserve([Claim::exclusive("notes/a")]).owner("ada").ttl(secs(3600));
    let claim = claim.wait().unwrap();
    let session = db.sessions::<u8>("agents").open("ada", &7).wait().unwrap();
    db.queue::<u8, ()>("crawl").push(&9).wait().unwrap();

    from.while_servers_write(|| {
        from.run(&["backup", "state.backup"]).ok();
        from.run(&["restore", "state.backup", "--db", &to.place.location()]).ok();
        for site in [&from, &to] {
            assert!(site.run(&["check"]).ok().starts_with("ok: "));
        }
    });

    let accounts = to.run(&["list", "accounts", "--index", "by_balance", "--json"]).json();
    let balances = accounts.iter().map(|account| account["value"]["balance"].as_i64().unwrap());
    assert_eq!((accounts.len(), balances.sum()), (20, TOTAL));
    let db = to.open();
    let notes = db.collection::<u8>("notes");
    assert_eq!(code(notes.put("a", &2).timeout(secs(0)).wait()), Code::Busy);
    let repeat = notes.put("a", &3).under(&claim).retry_key("call-1").wait().unwrap();
    assert_eq!((repeat.version, repeat.value), (version, 1));
    assert!(notes.put("a", &4).under(&claim).wait().unwrap().version > version);
    assert!(db.locks().exclusive("other").wait().unwrap().fence() > claim.fence());
    let session = json!(session);
    let resumed = db.sessions::<u8>("agents").resume("ada", session.as_str().unwrap());
    assert_eq!(resumed.wait().unwrap(), 7);
    assert_eq!(*db.queue::<u8, ()>("crawl").take().wait().unwrap().payload(), 9);
}

#[test]
fn a_backup_is_private_and_never_overwrites() {
    let site = Site::new();
    site.run(&["put", "tasks", "t1", "1"]).ok();
    assert_eq!(site.run(&["backup", "b", "--json"]).json()[0]["records"], 1);
    #[cfg(unix)]
    {
        use std::os::unix::fs::{PermissionsExt, symlink};
        assert_eq!(fs::metadata(site.path("b")).unwrap().permissions().mode() & 0o777, 0o600);
        symlink("nowhere", site.path("link")).unwrap();
        site.run(&["backup", "link"]).fails(1, "never overwritten");
        fs::remove_file(site.path("link")).unwrap();
    }
    let first = fs::read(site.path("b")).unwrap();
    site.run(&["put", "tasks", "t2", "2"]).ok();
    site.run(&["backup", "b"]).fails(1, "never overwritten");
    site.run(&["backup", &site.place.location()]).fails(1, "never overwritten");
    site.run(&["backup", "no/b"]).fails(1, "could not create \"no/b\"");
    assert_eq!((site.files(), fs::read(site.path("b")).unwrap()), (vec!["b".into()], first));
}

#[test]
#[cfg(unix)]
fn a_backup_that_does_not_fit_leaves_no_file() {
    use crate::harness::{Finished, PROGRAM};

    let site = Site::new();
    site.feed(&["put", "tasks", "t1", "-"], json!("x".repeat(1 << 20)).to_string()).ok();
    for line in ["backup b", "export tasks b"] {
        let script = format!("trap '' XFSZ; ulimit -f 200; exec \"$0\" {line}");
        Finished::of(site.program("sh").args(["-c", &script, PROGRAM]), b"").fails(1, "too large");
        assert_eq!(site.files(), [""; 0]);
    }
}

#[test]
#[cfg(unix)]
#[ignore = "needs scripts/with-postgres"]
fn a_backup_from_postgres_that_is_interrupted_leaves_no_file() {
    use std::os::unix::process::ExitStatusExt;

    let site = Site::on(Place::postgres());
    site.run(&["put", "tasks", "t1", "1"]).ok();
    let sql = site.place.schema().unwrap().sql();
    sql.run("BEGIN; LOCK TABLE leasehold_receipts");
    let mut backup = site.start(&["backup", "b"]);
    crate::support::eventually("it has begun", || !site.files().is_empty());
    assert!(site.files()[0].ends_with(".partial"));
    backup.signal(rustix::process::Signal::TERM);
    assert_eq!((backup.status().signal(), site.files()), (Some(15), vec![]));
}

fn a_restore_that_is_cut_short_leaves_room_for_a_whole_one(site: Site) {
    let source = Site::new();
    let lines = (0..2000).map(|id| format!("{}\n", json!({ "id": id, "value": "x".repeat(200) })));
    source.feed(&["import", "tasks"], String::from_iter(lines)).ok();
    let backup = source.run(&["backup", "-"]).ok();
    let assert_empty = || assert_eq!(site.run(&["list", "tasks", "--json"]).stdout, "");

    let (all_but_the_end, _) = backup.trim_end().rsplit_once('\n').unwrap();
    for part in [&backup[..backup.len() / 2], all_but_the_end] {
        site.feed(&["restore", "-"], part).fails(1, "corrupt");
        assert_empty();
    }
    site.feed(&["restore", "-"], source.run(&["export", "tasks"]).ok()).fails(1, "invalid_input");

    // It is more than a pipe holds, so the restore is well under way once this is written.
    let mut interrupted = site.start(&["restore", "-"]);
    interrupted.say(all_but_the_end);
    drop(interrupted);
    assert_empty();

    assert_eq!(site.feed(&["restore", "-", "--json"], &backup).json()[0]["records"], 2000);
    site.feed(&["restore", "-"], &backup).fails(1, "already_exists");
    assert!(site.run(&["export", "tasks"]).ok() == source.run(&["export", "tasks"]).ok());
}

#[test]
fn check_names_a_record_that_was_edited_behind_its_index() {
    let site = Site::new();
    let tasks = site.open().collection::<Value>("tasks");
    tasks.index("by_status", ["/status"]).wait().unwrap();
    tasks.put("t1", &json!({ "status": "todo" })).wait().unwrap();
    site.run(&["check"]).ok();
    let sqlite = rusqlite::Connection::open(site.place.location()).unwrap();
    sqlite.execute("DELETE FROM leasehold_entries", []).unwrap();

    let check = site.run(&["check"]);
    assert!(check.stdout.contains("\"t1\"") && check.stdout.contains("\"by_status\""), "{check:?}");
    assert_eq!((check.status, &*check.stderr), (Some(1), "leasehold: corrupt: found 1 fault\n"));
    assert_eq!(site.run(&["check", "--json"]).status, Some(1));
}

#[test]
fn a_database_of_format_1_is_inspected_and_backed_up_as_it_is() {
    let site = Site::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/database");
    let location = site.place.location();
    fs::copy(fixture.join("state.db"), &location).unwrap();
    fs::copy(fixture.join("state.db-wal"), format!("{location}-wal")).unwrap();

    let status = site.run(&["status", "--json"]).json().remove(0);
    let name = status["collections"][0]["name"].as_str().unwrap();
    let records = site.run(&["list", name]).ok();
    assert!(records.lines().count() > 1 && status["holders"][0]["reserved"] == true, "{status}");
    site.run(&["check"]).ok();
    site.run(&["backup", "b"]).ok();
    site.run(&["delete", name, "no such id"]).fails(1, "not_found");
    site.run(&["revoke", "999999"]).fails(1, "not_found");
    let sqlite = rusqlite::Connection::open(&location).unwrap();
    assert_eq!(sqlite.query_row("SELECT format FROM leasehold_meta", [], |row| row.get(0)), Ok(1));

    site.run(&["restore", "b", "--db", "new.db"]).ok();
    assert_eq!(site.run(&["list", name, "--db", "new.db"]).ok(), records);
}

#[test]
fn a_job_that_was_running_has_used_its_attempt_after_a_move() {
    use leasehold::queue::JobState;

    let (from, to) = (Site::new(), Site::new());
    let queue = from.open().queue::<u8, ()>("crawl").attempts(1);
    queue.push(&1).id("last").wait().unwrap();
    let _running = queue.take().ttl(secs(3600)).wait().unwrap();
    let backup = from.run(&["backup", "b"]).stderr;
    for counts in [backup, from.run(&["check"]).ok()] {
        assert!(counts.contains("counting any of the library's own"), "{counts}");
    }
    from.run(&["restore", "b", "--db", &to.place.location()]).ok();
    from.run(&["status", "--db", "b"])
        .fails(1, "\"b\" is not a SQLite database; if it is a backup");

    let queue = to.open().queue::<u8, ()>("crawl").attempts(1);
    crate::support::eventually("it has failed", || {
        assert!(queue.take().timeout(secs(0)).wait().is_err());
        queue.get("last").wait().unwrap().unwrap().state == JobState::Failed
    });
    to.run(&["jobs", "crawl", "retry", "last"]).ok();
    assert_eq!(*queue.take().wait().unwrap().payload(), 1);
}
