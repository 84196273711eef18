//! `status` and `revoke`.

use leasehold::report::Loss;
use leasehold::request::RequestFuture;
use leasehold::{Claim, Lease, LockManager};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::harness::{Site, cells, on_both};
use crate::support::{Task, eventually, secs};

on_both!(
    status_shows_who_is_in_the_way_and_points_out_a_deadlock,
    status_shows_queues_and_collections_while_servers_write,
    revoking_frees_the_key_and_tells_the_holder_why,
);

fn hold(locks: &LockManager, owner: &str, key: &str) -> Lease {
    locks.exclusive(key).owner(owner).ttl(secs(3600)).wait().unwrap()
}

fn queue(locks: &LockManager, owner: &str, key: &str) -> Task<RequestFuture<'static, Lease>> {
    let before = locks.waiters().wait().unwrap().len();
    let mut task = Task::new(locks.exclusive(key).owner(owner).timeout(secs(3600)));
    eventually("it queues", || {
        task.poll().is_pending() && locks.waiters().wait().unwrap().len() > before
    });
    task
}

fn status_shows_who_is_in_the_way_and_points_out_a_deadlock(site: Site) {
    let locks = site.open().locks();
    let idle =
        locks.reserve([Claim::shared("docs")]).purpose("read").ttl(secs(3600)).wait().unwrap();
    let (ada, bob) = (hold(&locks, "ada", "src"), hold(&locks, "bob", "tests/a"));
    let _first = queue(&locks, "ada", "tests");
    let _behind = queue(&locks, "eve", "tests/b");
    assert!(!site.run(&["status"]).ok().contains("Deadlock"));
    let _second = queue(&locks, "bob", "src/lib.rs");

    let [idle, ada, bob] = [idle.fence(), ada.fence(), bob.fence()];
    let table = site.run(&["status"]).ok();
    let rows = cells(&table);
    let without_times = |row: &Vec<&str>| [&row[..3], &row[5..]].concat().join(" | ");
    assert_eq!(
        Vec::from_iter(rows[1..7].iter().map(without_times)),
        [
            format!("holds | {ada} | ada | src | blocks bob | -"),
            format!("holds | {bob} | bob | tests/a | blocks ada | -"),
            format!("holds | {idle} | - | docs (shared) | - | read"),
            format!("waits | - | ada | tests | blocked by bob (fence {bob}) | -"),
            "waits | - | eve | tests/b | behind ada | -".into(),
            format!("waits | - | bob | src/lib.rs | blocked by ada (fence {ada}) | -"),
        ]
    );
    assert!(rows[3][4].ends_with(" (reserved)"), "{table}");
    let deadlock = format!("Deadlock: ada and bob wait for each other (fences {ada} and {bob}).");
    assert_eq!(rows[7..], [[deadlock]]);

    let [state] = &site.run(&["status", "--json"]).json()[..] else { panic!() };
    assert_eq!(state["cycles"], json!([{ "owners": ["ada", "bob"], "fences": [ada, bob] }]));
    assert_eq!(state["waiters"][0]["waits_for"], json!([bob]));
    assert_eq!(state["waiters"][1]["behind"], json!([0]));
}

#[test]
fn status_says_since_when_a_claim_has_been_held() {
    let site = Site::new();
    let _lease = site.open().locks().exclusive("src").ttl(secs(3600)).wait().unwrap();
    let age =
        || site.run(&["status", "--json"]).json()[0]["holders"][0]["held_ms"].as_u64().unwrap();
    let first = age();
    assert!(first < 600_000 && age() > first);
    let table = site.run(&["status"]).ok();
    assert!(cells(&table)[1][3].ends_with('s') && cells(&table)[1][4].contains("min"), "{table}");
}

fn status_shows_queues_and_collections_while_servers_write(site: Site) {
    let db = site.open();
    assert_eq!(site.run(&["status"]).ok(), "Nothing is held, and nobody waits.\n");
    let crawl = db.queue::<u8, ()>("crawl");
    (0..3).for_each(|n| drop(crawl.push(&n).wait().unwrap()));
    crawl.take().wait().unwrap().complete(&()).wait().unwrap();
    let notes = db.collection::<Value>("notes").guarded_by("notes").wait().unwrap();
    notes.index("by_name", ["/name"]).unique().wait().unwrap();

    let table = site.while_servers_write(|| site.run(&["status"]).ok());
    let row = |name| cells(&table).into_iter().find(|row| row.first() == Some(&name)).unwrap();
    assert_eq!(row("crawl"), ["crawl", "2", "0", "0", "0", "0", "1"]);
    assert_eq!([row("accounts")[1], row("accounts")[4]], ["20", "by_balance (/balance)"]);
    assert_eq!(row("notes"), ["notes", "0", "0", "notes", "by_name (unique /name)"]);
    assert!(!table.contains("leasehold-"), "{table}");
    assert!(site.run(&["status", "--all"]).ok().contains("leasehold-queue-1/crawl"));
}

#[test]
fn columns_line_up_after_wide_characters_and_stored_text_stays_text() {
    let site = Site::new();
    let locks = site.open().locks();
    let owners = ["ada", "山田太郎", "Zoe\u{308}", "🦀", "a\u{1b}[2J\r\n\u{9b}\u{202e}\u{2066}b"];
    let _held =
        Vec::from_iter((0..).zip(owners).map(|(n, it)| hold(&locks, it, &format!("key{n}"))));

    let table = site.run(&["status"]).ok();
    let start_of = |line: &str, cell| line[..line.find(cell).unwrap()].width();
    let (header, rows) = table.split_once('\n').unwrap();
    let starts = rows.lines().map(|line| start_of(line, "key"));
    assert_eq!(Vec::from_iter(starts), [start_of(header, "KEYS"); 5]);
    let shown = Vec::from_iter(cells(rows).into_iter().map(|row| row[2]));
    assert_eq!(shown, [&owners[..4], &[r"a\u{1b}[2J\r\n\u{9b}\u{202e}\u{2066}b"]].concat());

    let json = site.run(&["status", "--json"]).ok();
    assert!(json.contains(r#""a\u001b[2J\r\n\u009b\u202e\u2066b""#), "{json}");
}

#[test]
fn of_many_holders_the_one_in_the_way_is_shown_first() {
    let site = Site::new();
    let locks = site.open().locks();
    let _held = Vec::from_iter((0..60).map(|n| hold(&locks, "ada", &format!("k{n}"))));
    let _waiter = queue(&locks, "bob", "k59");
    let table = site.run(&["status"]).ok();
    assert_eq!((cells(&table)[1][5], table.lines().count()), ("k59", 53));
    assert!(table.ends_with("There are 60 holders and 1 waiter. --all shows every one.\n"));
    assert_eq!(site.run(&["status", "--all"]).ok().lines().count(), 62);
}

#[test]
fn a_watched_status_follows_the_table() {
    let site = Site::new();
    let locks = site.open().locks();
    let watch = site.start(&["status", "--watch", "--json"]);
    assert!(watch.line().starts_with(r#"{"holders":[]"#));
    let _lease = hold(&locks, "ada", "src");
    eventually("it shows the holder", || watch.line().contains(r#""owner":"ada""#));
}

fn revoking_frees_the_key_and_tells_the_holder_why(site: Site) {
    let locks = site.open().locks();
    let (lease, waiter) = (hold(&locks, "ada", "src"), queue(&locks, "bob", "src"));
    let fence = lease.fence().to_string();
    let revoked = site.run(&["revoke", &fence, "--reason", "stuck"]);
    assert_eq!(revoked.stderr, "leasehold: revoked \"src\" from \"ada\"\n");
    assert!(waiter.finish().unwrap().fence() > lease.fence());
    assert!(
        matches!(lease.lost().wait().unwrap(), Loss::Revoked { reason, .. } if reason == "stuck")
    );
    site.run(&["revoke", &fence]).fails(1, "nothing is held");
}
