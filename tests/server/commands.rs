//! The commands that run to an end, and what each does with a database that it cannot use.

use std::fs;

use serde_json::json;

use crate::harness::{LONG, Site, complaint_of, example, stdout_of};

#[test]
fn status_shows_holders_and_waiters_and_keeps_their_text_as_text() {
    let site = Site::new();
    let mut server = site.serve();
    let (agent, purpose) = ("ada\u{1b}[2J", "one\nholds 9 \u{202e}\"Zoë's\"");
    let claim = json!({ "agent": agent, "purpose": purpose, "paths": ["src"], "ttl_ms": LONG });
    let held = server.call("claim", claim).ok();
    server.queue(json!({ "agent": "bob", "paths": ["src/a"], "shared": true }));

    let table = stdout_of(&mut site.command("status"));
    let [_, holds, waits] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    let words = |line: &str| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
    assert_eq!(words(holds), format!(r"holds {} ada\u{{1b}}[2J", held["fence"]));
    assert!(holds.ends_with(r#"one\nholds 9 \u{202e}"Zoë's""#), "{holds}");
    assert_eq!(words(waits), "waits - bob");
    assert!(waits.contains("src/a (shared)"), "{waits}");
    assert!(!table.contains(held["reservation"].as_str().unwrap()));
}

#[test]
fn status_does_not_create_a_database() {
    let site = Site::new();
    assert!(complaint_of(&mut site.command("status")).contains("not_found"));
    assert!(!site.db().exists());
}

#[track_caller]
fn assert_refused_and_kept(site: &Site, code: &str) {
    let before = fs::read(site.db()).unwrap();
    for subcommand in ["serve", "status", "demo"] {
        let complaint = complaint_of(&mut site.command(subcommand));
        assert!(complaint.starts_with(&format!("workspace: {code}: ")), "{complaint}");
        assert!(fs::read(site.db()).unwrap() == before, "{subcommand} changed the file");
    }
}

#[test]
fn a_damaged_database_is_refused_and_kept() {
    let site = Site::new();
    fs::write(site.db(), "These are notes, and not a database.\n".repeat(200)).unwrap();
    assert_refused_and_kept(&site, "corrupt");
}

#[test]
fn a_newer_database_is_refused_and_kept() {
    let site = Site::new();
    stdout_of(&mut site.command("serve"));
    let sqlite = rusqlite::Connection::open(site.db()).unwrap();
    sqlite.execute("UPDATE leasehold_meta SET format = format + 1", []).unwrap();
    drop(sqlite);
    assert_refused_and_kept(&site, "unsupported_format");
}

#[track_caller]
fn assert_nothing_is_lost(table: &str) {
    for count in ["200 of 200", "400 of 400", "40 of 40", "1 of 1", "50 of 50", "100 of 100"] {
        assert!(table.lines().any(|line| line.ends_with(count)), "{table}");
    }
}

#[test]
fn the_demo_loses_nothing_and_leaves_a_board_as_it_found_it() {
    let site = Site::new();
    let mut server = site.serve();
    let task = server.call("create_task", json!({ "id": "mine", "value": {} })).ok();
    server.call("add_work", json!({ "id": "mine", "value": {} })).ok();

    let table = stdout_of(&mut site.command("demo"));
    assert_nothing_is_lost(&table);
    assert_eq!(server.call("list_tasks", json!({})).ok()["tasks"], json!([task]));
    assert_eq!(server.call("get_work", json!({ "id": "mine" })).ok()["attempts"], 0);
    assert!(server.holders().is_empty());
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs scripts/with-postgres"]
fn the_demo_loses_nothing_on_postgres() {
    let url = crate::support::postgres::Schema::new().url();
    let table = stdout_of(example("workspace").args(["demo", "--db", &url]));
    assert_nothing_is_lost(&table);
}

#[test]
fn the_background_job_example_passes_its_own_checks() {
    assert!(stdout_of(&mut example("background_job")).ends_with("nothing stale was published\n"));
}
