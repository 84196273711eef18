//! Runs the commands of `docs/operations.md`, in order, on a database like the one that it describes.

use std::path::Path;
use std::{env, fs};

use leasehold::{Claim, Database};
use serde_json::{Value, json};

use crate::harness::{Finished, PROGRAM, Site, cells};
use crate::support::postgres::Schema;
use crate::support::{Task, eventually, secs};

const MANUAL: &str = include_str!("../../docs/operations.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = MANUAL.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_manuals_commands_work() {
    follow_the_manual("other.db");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn the_manuals_commands_work_with_postgres() {
    follow_the_manual(&Schema::new().url());
}

fn follow_the_manual(url: &str) {
    let site = Site::new();
    let db = Database::open(site.path("state.db")).wait().unwrap();
    let locks = db.locks();
    let claim = locks.reserve([Claim::exclusive("src/parser")]).owner("ada").purpose("rename");
    let _claim = claim.ttl(secs(3600)).wait().unwrap();
    let mut bob = Task::new(locks.exclusive("src").owner("bob").timeout(secs(3600)));
    eventually("bob queues", || {
        bob.poll().is_pending() && !locks.waiters().wait().unwrap().is_empty()
    });
    let tasks = db.collection::<Value>("tasks");
    tasks.index("by_status", ["/status"]).wait().unwrap();
    tasks.put("t1", &json!({ "status": "todo" })).wait().unwrap();
    let crawl = db.queue::<u8, ()>("crawl").attempts(1);
    crawl.push(&1).id("site-1").wait().unwrap();
    crawl.take().wait().unwrap().fail("the site is down").wait().unwrap();
    crawl.push(&2).id("site-2").wait().unwrap();

    // The sample is right, apart from its times.
    let without_times = |table| {
        let mut rows = cells(table);
        rows[1..3].iter_mut().for_each(|row| drop(row.drain(3..5)));
        rows
    };
    let status = site.run(&["status", "--db", "state.db"]).ok();
    assert_eq!(without_times(&status), without_times(blocks("text").next().unwrap()));

    fs::write(site.path("Makefile"), "all:\n\techo $$LEASEHOLD_FENCE > built\n").unwrap();
    let setup = "git init -q && git config user.name test && git config user.email test@localhost";
    let commands = blocks("sh").filter(|block| !block.starts_with("cargo install"));
    let script = format!("{setup} && git add Makefile\n{}", String::from_iter(commands));
    let folders = env::var_os("PATH").unwrap();
    let folders =
        [Path::new(PROGRAM).parent().unwrap().into()].into_iter().chain(env::split_paths(&folders));
    let mut shell = site.program("bash");
    shell.args(["-euxo", "pipefail", "-c", &script]).env_clear();
    shell.env("PATH", env::join_paths(folders).unwrap()).env("POSTGRES_URL", url);
    Finished::of(&mut shell, b"").ok();

    assert!(bob.finish().is_ok());
    assert!(fs::read_to_string(site.path("built")).unwrap().trim().parse::<u64>().is_ok());
    assert!(site.run(&["get", "tasks", "t1", "--value", "--db", url]).ok().contains("done"));
}
