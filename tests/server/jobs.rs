//! Replicas of the `jobs` example, of which one is killed.

use serde_json::{Value, json};

use crate::harness::{LONG, Server, example, request};
use crate::http::Http;
use crate::support::{Place, eventually, on_shared_backends};

on_shared_backends!(
    a_task_whose_server_is_killed_goes_on_elsewhere_from_its_checkpoint,
    a_task_whose_server_is_killed_while_it_waits_asks_for_nothing_twice,
);

/// Dropping it kills its process.
struct Replica {
    http: Http,
    #[cfg_attr(not(unix), allow(dead_code))]
    server: Server,
}

impl Replica {
    fn start(place: &Place) -> Self {
        let server = Server::start(example("jobs").args(["--db", &place.location(), Http::FLAG]));
        Self { http: Http::of(&server), server }
    }

    /// Sends a request as a client that has the tasks extension, and gives its result.
    #[track_caller]
    fn ask(&self, method: &str, name: &str, params: Value) -> Value {
        let mut message = request(1, method, params);
        message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
            json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
        let mut reply = self.http.send(name, &message).reply().0;
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].take()
    }

    #[track_caller]
    fn start_task(&self, tool: &str, arguments: Value) -> String {
        let task = self.ask("tools/call", tool, json!({ "name": tool, "arguments": arguments }));
        task["taskId"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn answer(&self, id: &str, key: &str, name: &str) {
        let responses = json!({ key: { "action": "accept", "content": { "name": name } } });
        self.ask("tasks/update", id, json!({ "taskId": id, "inputResponses": responses }));
    }

    /// Polls a task until it `is_wanted`.
    #[track_caller]
    fn until(&self, id: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let mut task = Value::Null;
        eventually("the task gets that far", || {
            task = self.ask("tasks/get", id, json!({ "taskId": id }));
            is_wanted(&task)
        });
        task
    }

    #[track_caller]
    fn result(&self, id: &str) -> Value {
        self.until(id, |task| task["status"] == "completed")["result"]["content"][0]["text"].take()
    }
}

/// The seconds that `slow_compute` has done, and those that it had done when this run of it began.
fn progress(task: &Value) -> Option<(u64, u64)> {
    let words: Vec<_> = task["statusMessage"].as_str()?.split(' ').collect();
    Some((words[0].parse().unwrap(), words.last()?.parse().unwrap()))
}

fn a_task_whose_server_is_killed_goes_on_elsewhere_from_its_checkpoint(place: Place) {
    let first = Replica::start(&place);
    // However slow this test is, one task is certain to be running at the kill.
    let endless = first.start_task("slow_compute", json!({ "seconds": LONG }));
    let seen = first.until(&endless, |task| progress(task).is_some_and(|(done, _)| done > 0));
    let short = first.start_task("slow_compute", json!({ "seconds": 2, "label": "short" }));
    first.until(&short, |task| progress(task).is_some() || task["status"] == "completed");
    drop(first);

    let second = Replica::start(&place);
    let done = progress(&seen).unwrap().0;
    second.until(&endless, |task| progress(task).is_some_and(|(_, began)| began >= done));
    assert_eq!(second.result(&short), r#"Computed "short" for 2 s"#);
}

fn a_task_whose_server_is_killed_while_it_waits_asks_for_nothing_twice(place: Place) {
    let first = Replica::start(&place);
    let id = first.start_task("multi_input", json!({}));
    first.until(&id, |task| task["status"] == "input_required");
    let second = Replica::start(&place);
    first.answer(&id, "host", "Ada");
    drop(first);

    let task = second.until(&id, |_| true);
    assert_eq!(Vec::from_iter(task["inputRequests"].as_object().unwrap().keys()), ["guest"]);
    second.answer(&id, "guest", "Bob");
    assert_eq!(second.result(&id), "Ada, meet Bob");
}

#[test]
#[cfg(unix)]
fn a_server_that_is_signalled_amid_a_task_closes_its_database_and_ends_well() {
    use rustix::process::{Pid, Signal, kill_process};

    let place = Place::sqlite();
    let mut replica = Replica::start(&place);
    let id = replica.start_task("slow_compute", json!({ "seconds": LONG }));
    replica.until(&id, |task| progress(task).is_some());
    kill_process(Pid::from_raw(replica.server.pid() as i32).unwrap(), Signal::TERM).unwrap();
    replica.server.close();
    assert!(!std::fs::exists(place.location() + "-wal").unwrap(), "the log was left behind");
    let jobs = place.open().queue::<Value, ()>("leasehold-tasks-1/jobs");
    let waiting = jobs.list(leasehold::queue::JobState::Waiting).wait().unwrap().jobs;
    assert_eq!(waiting[0].attempts, 0, "an orderly end uses up no attempt");
}
