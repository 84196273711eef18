//! `rmcp_3::Tasks` on every backend, called as a server's handlers call it.

use std::sync::mpsc::{Receiver, channel};

use leasehold::queue::JobState;
use leasehold::rmcp_3::tasks::{RunningTask, TaskReply, Tasks};
use leasehold::{Code, Database, Error, Result};
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, ClientCapabilities, InputRequest, RequestId};
use rmcp::service::{RequestContext, serve_directly};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::{PATIENCE, Place, code, eventually, ms, on_every_backend, secs};

on_every_backend!(
    a_task_that_loses_its_worker_goes_on_with_its_checkpoint_and_its_answers,
    waiting_for_input_takes_no_worker_and_no_attempt,
    cancelling_drops_the_handler_and_refuses_its_writes,
    a_task_expires_at_its_ttl_in_every_state,
    a_task_that_keeps_losing_its_worker_fails_and_stays_failed,
    a_call_that_is_sent_again_with_its_key_gets_the_same_task,
);

type Call = RequestContext<RoleServer>;
type Task = RunningTask<String>;

const NAME: &str = "test";
const STORED_NAME: &str = "leasehold-tasks-1/test";

#[derive(Clone)]
struct User(&'static str);

struct Replica {
    db: Database,
    tasks: Tasks<String>,
    peer: Peer<RoleServer>,
    runtime: Runtime,
}

/// One run of a handler, which the test has in its hands. The handler returns what `end` is sent.
struct Run {
    task: Task,
    end: oneshot::Sender<Result<String>>,
}

impl Replica {
    fn new(place: &Place) -> Self {
        Self::with(place, |tasks| tasks)
    }

    fn with(place: &Place, set: impl FnOnce(Tasks<String>) -> Tasks<String>) -> Self {
        struct Idle;
        impl ServerHandler for Idle {}

        let (db, runtime) = (place.open(), Runtime::new().unwrap());
        let user = |call: &Call| call.extensions.get::<User>().map(|user| user.0.to_owned());
        let tasks = set(Tasks::new(&db, NAME).identify(user));
        // A request's context needs a peer, though nothing is sent to it.
        let transport = (tokio::io::empty(), tokio::io::sink());
        let peer = runtime.block_on(async { serve_directly(Idle, transport, None).peer().clone() });
        Self { db, tasks, peer, runtime }
    }

    fn call_without_tasks(&self) -> Call {
        RequestContext::new(RequestId::Number(1), self.peer.clone())
    }

    fn call(&self) -> Call {
        let mut call = self.call_without_tasks();
        call.meta.set_client_capabilities(ClientCapabilities::builder().enable_tasks().build());
        call
    }

    fn work<T: IntoCallToolResult + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        handler: impl Fn(Task) -> F + Send + Sync + 'static,
    ) -> JoinHandle<Result<()>> {
        self.runtime.spawn(self.tasks.work(1, handler).into_future())
    }

    /// Starts a worker that hands each run to the test.
    fn work_by_hand(&self) -> (JoinHandle<Result<()>>, Runs) {
        let (hand, runs) = channel();
        let worker = self.work(move |task| {
            let (end, ended) = oneshot::channel();
            hand.send(Run { task, end }).unwrap();
            async {
                if let Ok(result) = ended.await { result } else { std::future::pending().await }
            }
        });
        (worker, Runs(runs))
    }

    #[track_caller]
    fn start(&self, payload: &str) -> String {
        id_of(self.tasks.start(&payload.into(), &self.call()).wait())
    }

    #[track_caller]
    fn get(&self, id: &str) -> Value {
        json!(self.tasks.get(id, &self.call()).wait().unwrap())
    }

    #[track_caller]
    fn until(&self, id: &str, status: &str) -> Value {
        eventually(status, || self.get(id)["status"] == status);
        self.get(id)
    }

    #[track_caller]
    fn answer(&self, id: &str, responses: Value) {
        let responses = serde_json::from_value(responses).unwrap();
        self.tasks.update(id, responses, &self.call()).wait().unwrap();
    }

    /// Drops a worker with its handler, and with them its lease.
    fn kill(&self, worker: JoinHandle<Result<()>>) {
        worker.abort();
        self.runtime.block_on(worker).unwrap_err();
    }
}

struct Runs(Receiver<Run>);

impl Runs {
    #[track_caller]
    fn next(&self) -> Run {
        self.0.recv_timeout(PATIENCE).expect("the handler was not run")
    }
}

#[track_caller]
fn id_of(reply: Result<TaskReply>) -> String {
    match reply.into_call_tool_result() {
        Ok(CallToolResponse::Task(created)) => created.task.task_id,
        other => panic!("not a task: {other:?}"),
    }
}

fn question() -> InputRequest {
    let form = json!({ "type": "object", "properties": {} });
    let params = json!({ "mode": "form", "message": "Well?", "requestedSchema": form });
    serde_json::from_value(json!({ "method": "elicitation/create", "params": params })).unwrap()
}

fn text(task: &Value) -> &Value {
    &task["result"]["content"][0]["text"]
}

fn a_task_that_loses_its_worker_goes_on_with_its_checkpoint_and_its_answers(place: Place) {
    let (first, second) = (Replica::new(&place), Replica::new(&place));
    let worker = first.work(async |task| {
        task.ask("name", question()).await;
        task.checkpoint(&7).await?;
        task.set_status("seven").await?;
        std::future::pending::<Result<String>>().await
    });
    let id = second.start("job");
    second.until(&id, "input_required");
    second.answer(&id, json!({ "name": "Ada" }));
    eventually("the handler gets that far", || second.get(&id)["statusMessage"] == "seven");
    first.kill(worker);

    second.work(async |task| {
        let (name, done) = (task.ask("name", question()).await, task.last_checkpoint::<u8>()?);
        Ok(format!("{} {name} {done:?}", task.payload()))
    });
    assert_eq!(text(&first.until(&id, "completed")), r#"job "Ada" Some(7)"#);
}

fn waiting_for_input_takes_no_worker_and_no_attempt(place: Place) {
    let replica = Replica::with(&place, |tasks| tasks.attempts(2));
    let (hand, ran) = channel();
    let worker = replica.work(move |task| {
        let hand = hand.clone();
        async move {
            if task.payload() == "asks" {
                tokio::join!(task.ask("a", question()), task.ask("b", question()));
                task.ask("c", question()).await;
                hand.send(()).unwrap();
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    let id = replica.start("asks");
    let asked = || {
        let task = replica.until(&id, "input_required");
        task["inputRequests"].as_object().unwrap().keys().cloned().collect::<String>()
    };
    assert_eq!(asked(), "ab");
    replica.until(&replica.start("plain"), "completed");

    replica.answer(&id, json!({ "a": 1, "c": "not asked yet" }));
    assert_eq!(asked(), "b");
    replica.answer(&id, json!({ "a": "answered already", "b": 2 }));
    assert_eq!(asked(), "c");
    replica.answer(&id, json!({ "c": 3 }));
    ran.recv_timeout(PATIENCE).unwrap();
    replica.kill(worker);

    replica.work(async |task| {
        let ask = |key| task.ask(key, question());
        Ok(json!([ask("a").await, ask("b").await, ask("c").await]).to_string())
    });
    assert_eq!(text(&replica.until(&id, "completed")), "[1,2,3]");
}

fn cancelling_drops_the_handler_and_refuses_its_writes(place: Place) {
    let (first, second) = (Replica::new(&place), Replica::new(&place));
    let (_worker, runs) = first.work_by_hand();
    let id = first.start("job");
    let Run { task, end } = runs.next();
    let notes = first.db.collection::<u8>("notes");
    notes.put("before", &1).under(&task).wait().unwrap();

    second.tasks.cancel(&id, &second.call()).wait().unwrap();
    assert_eq!(first.get(&id)["status"], "cancelled");
    assert_eq!(code(notes.put("after", &1).under(&task).wait()), Code::LeaseLost);
    assert_eq!(code(task.checkpoint(&1).wait()), Code::LeaseLost);
    eventually("the handler is dropped", || end.is_closed());
    second.tasks.cancel(&id, &second.call()).wait().unwrap();
}

fn a_task_expires_at_its_ttl_in_every_state(place: Place) {
    let replica = Replica::with(&place, |tasks| tasks.ttl(secs(5)).poll_interval(ms(250)));
    let asker = replica.work(async |task| Ok(task.ask("a", question()).await.to_string()));
    let asking = replica.start("asking");
    replica.until(&asking, "input_required");
    replica.kill(asker);
    let (_worker, runs) = replica.work_by_hand();
    let (done, running) = (replica.start("done"), replica.start("running"));
    let waiting = replica.start("waiting");
    // Time moves only while the worker is in a handler, since a jump would cut its next take short.
    let first = runs.next();
    place.clock.advance(secs(2));
    first.end.send(Ok("done".into())).unwrap();
    drop(first.task);
    let completed = replica.until(&done, "completed");
    assert_eq!([&completed["ttlMs"], &completed["pollIntervalMs"]], [5000, 250]);
    let Run { task, end } = runs.next();
    drop(task);

    let ids = [asking, done, running, waiting];
    place.clock.advance(ms(2999));
    ids.iter().for_each(|id| drop(replica.get(id)));
    place.clock.advance(ms(1));
    for id in &ids {
        assert_eq!(code(replica.tasks.get(id, &replica.call()).wait()), Code::NotFound);
    }
    let jobs = replica.db.queue::<String, ()>(STORED_NAME);
    assert_eq!(jobs.stats().wait().unwrap(), Default::default());
    eventually("the handler is dropped", || end.is_closed());
}

fn a_task_that_keeps_losing_its_worker_fails_and_stays_failed(place: Place) {
    let replica = Replica::with(&place, |tasks| tasks.attempts(2));
    let id = replica.start("job");
    for _ in 0..2 {
        let (worker, runs) = replica.work_by_hand();
        drop(runs.next());
        replica.kill(worker);
    }
    let failed = replica.until(&id, "failed");
    assert_eq!(failed["error"]["code"], -32603);
    replica.tasks.cancel(&id, &replica.call()).wait().unwrap();
    assert_eq!(replica.get(&id), failed);
}

fn a_call_that_is_sent_again_with_its_key_gets_the_same_task(place: Place) {
    let replicas = [(); 2].map(|()| Replica::with(&place, |tasks| tasks.ttl(secs(60))));
    let start = |replica: &Replica, payload: &str, user, agent: &str| {
        let mut call = replica.call();
        call.extensions.insert(User(user));
        replica.tasks.start(&payload.into(), &call).retry_key("1").by(agent).wait()
    };
    let [first, repeat] = std::thread::scope(|scope| {
        let racing =
            replicas.each_ref().map(|it| scope.spawn(move || start(it, "job", "ada", "a")));
        racing.map(|started| id_of(started.join().unwrap()))
    });
    assert_eq!(first, repeat);
    let replica = &replicas[0];
    assert_eq!(code(start(replica, "another job", "ada", "a")), Code::InvalidInput);
    assert_ne!(id_of(start(replica, "job", "bob", "a")), first);
    assert_ne!(id_of(start(replica, "job", "ada", "b")), first);
    assert_eq!(replica.db.queue::<String, ()>(STORED_NAME).stats().wait().unwrap().waiting, 3);

    place.clock.advance(secs(60));
    let expired = start(replica, "job", "ada", "a").unwrap_err();
    assert!(expired.report().next_step.contains("new retry key"), "{expired}");
}

#[test]
fn a_call_with_a_key_that_stops_waiting_leaves_its_task_for_a_repeat() {
    let replica = Replica::new(&Place::memory());
    let (_worker, runs) = replica.work_by_hand();
    let start = |call: &Call| replica.tasks.start(&"job".into(), call).retry_key("1").wait();
    let call = replica.call_without_tasks();
    let run = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| start(&call));
        let run = runs.next();
        call.ct.cancel();
        assert_eq!(code(waiting.join().unwrap()), Code::Cancelled);
        run
    });
    run.end.send(Ok("done".into())).unwrap();
    let repeat = start(&replica.call_without_tasks()).into_call_tool_result();
    let Ok(CallToolResponse::Complete(result)) = repeat else { panic!("{repeat:?}") };
    assert_eq!(json!(result)["content"][0]["text"], "done");
}

#[test]
fn a_failure_ends_a_task_as_it_would_end_a_tool_call() {
    let replica = Replica::new(&Place::memory());
    replica.work(async |task| match task.payload().as_str() {
        "report" => Err(Error::new(Code::NotFound, "no such page")),
        "protocol" => Ok(Err(ErrorData::invalid_params("no such tool", None))),
        "huge" => Ok(Ok("x".repeat(16 << 20))),
        _ => panic!("a secret of the server's"),
    });
    let report = &replica.until(&replica.start("report"), "completed")["result"];
    assert_eq!(report["isError"], true);
    assert_eq!(report["structuredContent"]["code"], "not_found");

    let error = |payload| replica.until(&replica.start(payload), "failed")["error"].take();
    assert_eq!(error("protocol"), json!({ "code": -32602, "message": "no such tool" }));
    assert_eq!(error("panic")["message"], "the task's handler panicked");
    assert!(error("huge")["message"].as_str().unwrap().contains("more than 16777216 bytes"));
}

#[test]
fn a_task_whose_database_has_failed_is_run_again() {
    let place = Place::memory();
    let replica = Replica::new(&place);
    let (_worker, runs) = replica.work_by_hand();
    let id = replica.start("job");
    runs.next().end.send(Err(Error::new(Code::Storage, "the disk is full"))).unwrap();
    let jobs = replica.db.queue::<String, ()>(STORED_NAME);
    eventually("the attempt has failed", || jobs.stats().wait().unwrap().waiting == 1);
    eventually("its backoff has passed", || {
        place.clock.advance(ms(10));
        jobs.stats().wait().unwrap().running == 1
    });
    runs.next().end.send(Ok("done".into())).unwrap();
    assert_eq!(text(&replica.until(&id, "completed")), "done");
}

#[test]
fn a_task_is_found_only_by_the_caller_who_started_it() {
    let replica = Replica::new(&Place::memory());
    let (tasks, nobody) = (&replica.tasks, replica.call());
    let [ada, bob] = ["ada", "bob"].map(|name| {
        let mut call = replica.call();
        call.extensions.insert(User(name));
        call
    });
    let id = id_of(tasks.start(&"job".into(), &ada).wait());
    let unknown = tasks.get("no such id", &ada).wait().unwrap_err();
    assert_eq!(ErrorData::from(tasks.get("", &ada).wait().unwrap_err()).code.0, -32602);
    for other in [&bob, &nobody] {
        assert_eq!(tasks.get(&id, other).wait().unwrap_err().report(), unknown.report());
        assert_eq!(code(tasks.update(&id, Default::default(), other).wait()), Code::NotFound);
        assert_eq!(code(tasks.cancel(&id, other).wait()), Code::NotFound);
    }
    assert_eq!(json!(tasks.get(&id, &ada).wait().unwrap())["status"], "working");
    assert_eq!(replica.work_by_hand().1.next().task.caller(), Some("ada"));
}

#[test]
fn a_tasks_id_is_nowhere_in_the_database_and_what_is_there_finds_no_task() {
    let place = Place::sqlite();
    let replica = Replica::new(&place);
    let (_worker, runs) = replica.work_by_hand();
    let payload = "a payload to be found".into();
    let id = id_of(replica.tasks.start(&payload, &replica.call()).retry_key("1").wait());
    let run = runs.next();
    run.task.set_status("running").wait().unwrap();

    let files = ["", "-wal"].map(|end| std::fs::read(place.location() + end).unwrap()).concat();
    let holders = replica.db.locks().holders().wait().unwrap();
    let shown = format!("{} {holders:?} {:?}", String::from_utf8_lossy(&files), run.task);
    assert!(shown.contains("a payload to be found") && !shown.contains(&id));

    let jobs = replica.db.queue::<String, ()>(STORED_NAME).list(JobState::Running).wait().unwrap();
    assert_eq!(code(replica.tasks.get(&jobs.jobs[0].id, &replica.call()).wait()), Code::NotFound);
}

#[test]
fn a_client_without_the_extension_gets_the_result_or_is_told_what_it_lacks() {
    let replica = Replica::new(&Place::memory());
    replica.work(async |task| {
        if task.payload() == "asks" {
            task.ask("a", question()).await;
        }
        Ok("done".to_owned())
    });
    let (call, plain, asks) = (replica.call_without_tasks(), "plain".into(), "asks".into());
    match replica.tasks.start(&plain, &call).wait().into_call_tool_result() {
        Ok(CallToolResponse::Complete(result)) => {
            assert_eq!(json!(result)["content"][0]["text"], "done")
        }
        other => panic!("not a result: {other:?}"),
    }
    let required = replica.tasks.start(&plain, &call).require_extension();
    for refused in [required, replica.tasks.start(&asks, &call)] {
        assert_eq!(refused.wait().into_call_tool_result().unwrap_err().code.0, -32021);
    }
}

#[test]
fn cancelling_a_call_that_waits_for_its_task_cancels_the_task() {
    let replica = Replica::new(&Place::memory());
    let (_worker, runs) = replica.work_by_hand();
    let call = replica.call_without_tasks();
    let run = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| replica.tasks.start(&"job".into(), &call).wait());
        let run = runs.next();
        call.ct.cancel();
        assert_eq!(code(waiting.join().unwrap()), Code::Cancelled);
        run
    });
    eventually("the handler is dropped", || run.end.is_closed());
}
