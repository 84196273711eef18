//! `jobs`.

use leasehold::Code;
use leasehold::queue::JobState;
use serde_json::value::RawValue;

use crate::harness::{Site, cells, column, on_both};
use crate::support::{code, secs};

on_both!(jobs_are_listed_with_what_they_wait_for_and_can_be_retried_and_cancelled);

fn jobs_are_listed_with_what_they_wait_for_and_can_be_retried_and_cancelled(site: Site) {
    let queue = site.open().queue::<Box<RawValue>, u8>("crawl").attempts(1);
    let payload = RawValue::from_string(r#"{"z":1.50,"a":2}"#.into()).unwrap();
    let take = |id| {
        queue.push(&payload).id(id).wait().unwrap();
        queue.take().owner("ada").ttl(secs(3600)).wait().unwrap()
    };
    take("done").complete(&7).wait().unwrap();
    take("broken").fail("the site is down").wait().unwrap();
    let running = take("busy");
    queue.push(&payload).id("stuck").after(["broken"]).wait().unwrap();
    queue.push(&payload).id("later").after(["busy"]).priority(5).wait().unwrap();

    let table = site.run(&["jobs", "crawl"]).ok();
    let rows = cells(&table);
    assert_eq!(
        Vec::from_iter(rows[1..].iter().map(|row| row[..6].join(" | "))),
        [
            "broken | failed | 1 | 0 | ada | the site is down",
            "stuck | blocked | 0 | 0 | - | blocked by broken",
            "busy | running | 1 | 0 | ada | -",
            "later | waiting | 0 | 5 | - | after busy",
            "done | done | 1 | 0 | ada | 7",
        ]
    );
    assert!(rows[1..].iter().all(|row| row[6] == payload.get()));
    let some = site.run(&["jobs", "crawl", "--state", "done,failed", "--json"]).json();
    assert_eq!(column(&some, "id"), ["done", "broken"]);

    let state = |id| queue.get(id).wait().unwrap().unwrap().state;
    site.run(&["jobs", "craw"]).fails(1, "no queue");
    site.run(&["jobs", "crawl", "retry", "broken", "borken"])
        .fails(1, "\"crawl\"; nothing was retried");
    site.run(&["jobs", "crawl", "retry", "broken", "busy"]).fails(1, "is running");
    site.run(&["jobs", "crawl", "cancel", "busy", "done"])
        .fails(1, "is done, so it cannot be cancelled; nothing was cancelled");
    assert_eq!(["broken", "busy"].map(state), [JobState::Failed, JobState::Running]);

    site.run(&["jobs", "crawl", "retry", "broken", "broken"]).ok();
    assert_eq!(["broken", "stuck"].map(state), [JobState::Waiting; 2]);
    site.run(&["jobs", "crawl", "cancel", "busy"]).ok();
    assert_eq!(["busy", "later"].map(state), [JobState::Cancelled, JobState::Blocked]);
    assert_eq!(code(running.complete(&1).wait()), Code::LeaseLost);
}

#[test]
fn a_listing_of_jobs_goes_on_past_its_first_page() {
    let site = Site::new();
    let db = site.open();
    let queue = db.queue::<u32, ()>("crawl");
    let push = db.transact_blocking(|tx| {
        (0..1001).try_for_each(|n| queue.push(&n).inside(tx).wait().map(drop))
    });
    push.timeout(secs(600)).wait().unwrap();
    let jobs = site.run(&["jobs", "crawl", "--json"]).json();
    assert!(
        column(&jobs, "payload")
            .into_iter()
            .eq(&Vec::from_iter((0..1001).map(serde_json::Value::from)))
    );
    assert_eq!(site.run(&["jobs", "crawl", "--limit", "2"]).ok().lines().count(), 3);
}
