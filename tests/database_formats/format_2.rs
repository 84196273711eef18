//! What release 0.2.0 wrote. On PostgreSQL that includes its routines.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use leasehold::document::CollectionFile;
use leasehold::queue::{JobOutcome, JobState};
use leasehold::rmcp_3::{HttpSessions, Tasks};
use leasehold::store::Page;
use leasehold::{Claim, Code, Database, Rate, ReservationId, SessionId};
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, ClientCapabilities, RequestId};
use rmcp::service::{RequestContext, serve_directly};
use rmcp::transport::streamable_http_server::session::SessionStore;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{Place, code, eventually, on_shared_backends, secs};
use crate::{backend, copy_database, fixtures};

on_shared_backends!(a_database_opens_with_all_that_it_held, a_dump_restores_all_that_it_held);

const FOLDER: &str = "format-2";
/// The time on the clock of the program that wrote them.
const WRITTEN_AT: Duration = secs(7_258_118_400);

/// What that program gave out.
#[derive(Deserialize)]
struct Ids {
    cursor: String,
    job: ReservationId,
    session: SessionId,
    tasks: [String; 4],
    reservations: [ReservationId; 3],
}

fn a_database_opens_with_all_that_it_held(place: Place) {
    move_to_just_after_the_writing(&place);
    copy_database(&fixtures(FOLDER), &place);
    let losses =
        [json!({ "cause": "released" }), json!({ "cause": "revoked", "reason": "it was stuck" })];
    assert_whole(&place, backend(&place), losses);
}

fn a_dump_restores_all_that_it_held(place: Place) {
    move_to_just_after_the_writing(&place);
    let dump = File::open(fixtures(FOLDER).join("dump.jsonl")).unwrap();
    Database::builder().clock(place.clock.clone()).restore(place.location(), dump).wait().unwrap();
    // A dump has only the reservations that are live.
    assert_whole(&place, "sqlite", [json!({ "cause": "unknown" }), json!({ "cause": "unknown" })]);
}

fn move_to_just_after_the_writing(place: &Place) {
    place.clock.advance(WRITTEN_AT + secs(60) - SystemTime::UNIX_EPOCH.elapsed().unwrap());
}

fn assert_whole(place: &Place, written_on: &str, losses: [Value; 2]) {
    let ids = fs::read(fixtures(FOLDER).join(format!("{written_on}-ids.json"))).unwrap();
    let (db, ids) = (place.open(), serde_json::from_slice::<Ids>(&ids).unwrap());
    assert_eq!(db.check().wait().unwrap().findings, []);
    indexes_keep_their_order_and_their_rules(&db, &ids);
    collections_keep_their_guards_schemas_and_outcomes(&db);
    jobs_go_on_from_every_state(&db, &ids);
    reservations_keep_their_claims_or_stay_ended(&db, &ids, losses);
    shared_state_goes_on(&db, &ids);
    Runtime::new().unwrap().block_on(http_sessions_and_tasks_go_on(&db, &ids));
    what_was_set_for_an_hour_later_happens_then(&db, place);
}

fn indexes_keep_their_order_and_their_rules(db: &Database, ids: &Ids) {
    let users = db.collection::<Value>("users");
    let stored_indexes = || db.collections().wait().unwrap().pop().unwrap().indexes;
    let before = stored_indexes();
    let by_email = users.index("by_email", ["/email"]).unique().wait().unwrap();
    let by_tag = users.index("by_tag", ["/tags/*"]).wait().unwrap();
    let by_rank = users.index("by_rank", ["/rank"]).wait().unwrap();
    assert_eq!((before.len(), stored_indexes()), (3, before));

    let found = |page: Page<Value>| String::from_iter(page.records.into_iter().map(|it| it.id));
    assert_eq!(found(by_rank.all().wait().unwrap()), "fedcba");
    assert_eq!(found(by_rank.all().after(&ids.cursor).wait().unwrap()), "dcba");
    assert_eq!(found(by_rank.all().range(-7..3).wait().unwrap()), "dc");
    assert_eq!(found(by_email.find("b@example.com").wait().unwrap()), "b");
    let twin = json!({ "email": "a@example.com" });
    assert_eq!(code(users.insert("twin", &twin).wait()), Code::AlreadyExists);
    users.delete("c").wait().unwrap();
    assert_eq!(found(by_tag.find("all").wait().unwrap()), "abdef");
}

fn collections_keep_their_guards_schemas_and_outcomes(db: &Database) {
    let _claim = db.locks().exclusive("land/p1").wait().unwrap();
    let trespass = db.collection::<u32>("plots").put("p1", &2).timeout(Duration::ZERO);
    assert_eq!(code(trespass.wait()), Code::Busy);

    let shapes = |schema| db.collection::<u32>("shapes").schema(schema, |_, _| Ok(()));
    assert_eq!(code(shapes(1).get("s1").wait()), Code::UnsupportedFormat);
    assert_eq!(shapes(2).get("s1").wait().unwrap().unwrap().value, 1);

    let count = |n| {
        let count = db.transact_blocking(|_| Ok("second".to_owned()));
        count.by("ada").retry_key("count-1").arguments(&json!({ "n": n })).wait()
    };
    assert_eq!(count(1).unwrap(), "first");
    assert_eq!(code(count(2)), Code::InvalidInput);
    let essays = db.collection::<String>("essays");
    let again = essays.put("long", &String::new()).retry_key("essay-1").wait().unwrap();
    assert_eq!(again.value, "word ".repeat(2000));
    let changes = json!(essays.changes(again.version).wait().unwrap().changes);
    assert_eq!(
        changes,
        json!([{ "deleted": { "id": "long", "version": again.version.get() + 1 } }])
    );
    let import = CollectionFile::json_lines("lines").import(db, "{\"id\":\"l2\"}\n");
    assert_eq!(import.wait().unwrap(), None);
}

fn jobs_go_on_from_every_state(db: &Database, ids: &Ids) {
    let queue = db.queue::<String, u32>("crawls");
    let outcomes = [
        ("done", JobOutcome::Done(35)),
        ("failed", JobOutcome::Failed("no such host".into())),
        ("blocked", JobOutcome::Blocked(vec!["failed".into()])),
        ("cancelled", JobOutcome::Cancelled),
    ];
    for (id, outcome) in outcomes {
        assert_eq!(queue.outcome(id).timeout(Duration::ZERO).wait().unwrap(), outcome);
    }
    let push_again = queue.push(&"plain page".into()).id("plain").retry_key("push-1");
    assert_eq!(push_again.wait().unwrap(), "plain");

    let held = json!(queue.held_by(ids.job).wait().unwrap());
    assert_eq!([&held["id"], &held["owner"], &held["progress"]], ["reserved", "ada", "half"]);
    let reserve_again = queue.reserve().owner("ada").retry_key("reserve-1");
    assert_eq!(reserve_again.wait().unwrap().reservation.id(), ids.job);
    queue.complete(ids.job, &1).wait().unwrap();

    // Each was pushed with one attempt.
    for id in ["urgent", "behind", "plain"] {
        let job = queue.take().timeout(Duration::ZERO).wait().unwrap();
        assert_eq!(job.payload(), &format!("{id} page"));
        job.fail("once").wait().unwrap();
        assert_eq!(queue.get(id).wait().unwrap().unwrap().state, JobState::Failed);
    }
    assert_eq!(code(queue.take().timeout(Duration::ZERO).wait()), Code::TimedOut);

    let orphans = db.queue::<u32, ()>("orphans");
    eventually("the dead worker's job goes to another", || {
        let orphan = orphans.take().timeout(Duration::ZERO).wait();
        orphan.is_ok_and(|orphan| (orphan.id(), orphan.attempt()) == ("orphan", 2))
    });
}

fn reservations_keep_their_claims_or_stay_ended(db: &Database, ids: &Ids, losses: [Value; 2]) {
    let (locks, [held, released, revoked]) = (db.locks(), ids.reservations);
    let again = locks.reserve([Claim::shared("held")]).owner("ada").retry_key("hold-1");
    assert_eq!(again.wait().unwrap().id(), held);
    let now = |claim| locks.acquire([claim]).timeout(Duration::ZERO).wait().map(drop);
    now(Claim::shared("held")).unwrap();
    assert_eq!(code(now(Claim::exclusive("held"))), Code::Busy);

    let loss = |id| json!(locks.renew(id).wait().unwrap_err().report().loss);
    assert_eq!([released, revoked].map(loss), losses);
}

fn shared_state_goes_on(db: &Database, ids: &Ids) {
    let call = |owner| {
        db.rate_limiter("api", Rate::per_hour(1)).acquire(owner).timeout(Duration::ZERO).wait()
    };
    assert_eq!(code(call("ada")), Code::LimitExceeded);
    call("bob").unwrap();

    let carts = db.sessions::<Vec<String>>("carts");
    assert_eq!(carts.resume("ada", &ids.session).wait().unwrap(), ["tea"]);
    assert_eq!(carts.list("ada").wait().unwrap().len(), 1);
    let shelf = || db.locks().exclusive("shelf").timeout(Duration::ZERO).wait();
    assert_eq!(code(shelf()), Code::Busy);
    carts.close("ada", &ids.session).wait().unwrap();
    eventually("the session's reservation is released", || shelf().is_ok());
}

async fn http_sessions_and_tasks_go_on(
    db: &Database,
    Ids { tasks: [swept, asking, failed, cancelled], .. }: &Ids,
) {
    struct Idle;
    impl rmcp::ServerHandler for Idle {}

    let session = HttpSessions::new(db, "notes").load("http-1").await.unwrap().unwrap();
    assert_eq!(session.initialize_params.client_info.name, "a client");

    let peer = serve_directly(Idle, (tokio::io::empty(), tokio::io::sink()), None).peer().clone();
    let mut call = RequestContext::new(RequestId::Number(1), peer);
    call.meta.set_client_capabilities(ClientCapabilities::builder().enable_tasks().build());
    let tasks = Tasks::<String>::new(db, "chores").identify(|_| Some("ada".into()));
    let get = async |id| json!(tasks.get(id, &call).await.unwrap());
    assert_eq!(get(swept).await["result"]["content"][0]["text"], "swept");
    assert_eq!(get(failed).await["error"]["message"], "no broom");
    assert_eq!(get(cancelled).await["status"], "cancelled");
    let again = tasks.start(&"sweeps".into(), &call).retry_key("sweeps").await;
    let again = again.into_call_tool_result();
    assert!(matches!(again, Ok(CallToolResponse::Task(it)) if it.task.task_id == *swept));

    let question = get(asking).await["inputRequests"]["town"].take();
    tasks.update(asking, [("town".into(), json!("Bern"))].into(), &call).await.unwrap();
    let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
    let work = tasks.work(1, async |task| {
        let ask = |key| task.ask(key, serde_json::from_value(question.clone()).unwrap());
        let known = json!([task.last_checkpoint::<u8>()?, ask("name").await, ask("town").await]);
        tell.send(known).unwrap();
        Ok(())
    });
    let known = work.beside(async { Ok::<_, leasehold::Error>(told.recv().await) });
    let known = tokio::time::timeout(crate::support::PATIENCE, known).await.unwrap();
    assert_eq!(known.unwrap().unwrap(), json!([7, "Ada", "Bern"]));
}

fn what_was_set_for_an_hour_later_happens_then(db: &Database, place: &Place) {
    let brief = || db.collection::<u32>("codes").get("brief").wait().unwrap();
    assert!(brief().is_some());
    place.clock.advance(secs(3660));
    assert!(brief().is_none());
    let crawls = db.queue::<String, u32>("crawls");
    assert_eq!(crawls.take().timeout(Duration::ZERO).wait().unwrap().id(), "delayed");
}
