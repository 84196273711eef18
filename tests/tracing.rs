//! The events of the `tracing` feature.
#![cfg(all(feature = "tracing", not(leasehold_loom)))]

mod support;

use std::cell::Cell;
use std::fmt::{Debug, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, Once, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use leasehold::{
    Cache, Claim, Clock, Code, Limiter, LockManager, Pool, Pooled, Session, SessionRegistry,
};
use serde_json::{Value, json};
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

use crate::support::{PATIENCE, Place, Task, code, eventually, on_every_backend, secs};

/// A user's text that would forge a line of a log and clear a terminal.
const TEXT: &str = "a\n\u{1b}[2J";
/// How it must show. `TEXT` in an expected event stands for this.
const ESCAPED: &str = r#""a\n\u{1b}[2J""#;
/// Every group and retry key here.
const SECRET: &str = "open-sesame";

/// Each event as `LEVEL target message=… field=…`.
static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());
static CALLBACK: Mutex<Option<Arc<dyn Fn() + Send + Sync>>> = Mutex::new(None);

/// The process's subscriber, since some events come from the crate's own threads.
struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("leasehold")
    }

    fn event(&self, event: &Event<'_>) {
        thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
        if INSIDE.replace(true) {
            return;
        }
        let mut line = format!("{} {}", event.metadata().level(), event.metadata().target());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap();
        });
        let callback = CALLBACK.lock().unwrap().clone();
        let called = catch_unwind(AssertUnwindSafe(|| callback.map(|callback| callback())));
        EVENTS.lock().unwrap().push(line);
        INSIDE.set(false);
        called.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Runs one scene at a time. It must not deadlock, and no event may hold raw text or a secret.
fn observe(scene: impl FnOnce() + Send + 'static) {
    static INSTALL: Once = Once::new();
    static STAGE: Mutex<()> = Mutex::new(());
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
    let _stage = STAGE.lock().unwrap_or_else(PoisonError::into_inner);
    EVENTS.lock().unwrap().clear();

    let (done, outcome) = mpsc::channel();
    thread::spawn(move || done.send(catch_unwind(AssertUnwindSafe(scene))));
    let outcome = outcome.recv_timeout(2 * PATIENCE);
    let callback = CALLBACK.lock().unwrap().take();
    outcome.expect("the scene is deadlocked").unwrap_or_else(|panic| resume_unwind(panic));
    drop(callback);
    for hidden in ["\n", "\u{1b}", SECRET] {
        assert_absent(hidden);
    }
}

/// Has the subscriber call back into the crate at each event of this scene.
fn on_each_event<H: Clone + Send + Sync + 'static>(handle: &H, call: fn(&H)) {
    let handle = handle.clone();
    *CALLBACK.lock().unwrap() = Some(Arc::new(move || call(&handle)));
}

/// Waits for an event that starts with `source` and contains `text`.
#[track_caller]
fn expect(source: &str, text: &str) {
    let text = text.replace("TEXT", ESCAPED);
    let matches = |line: &String| line.starts_with(source) && line.contains(&text);
    eventually(&format!("{source} {text}"), || EVENTS.lock().unwrap().iter().any(matches));
}

#[track_caller]
fn assert_absent(text: &str) {
    let found = EVENTS.lock().unwrap().iter().find(|line| line.contains(text)).cloned();
    assert_eq!(found, None);
}

const LOCK: &str = "DEBUG leasehold::lock";
const REQUEST: &str = "DEBUG leasehold::request";

#[test]
fn an_uncontended_lease_names_its_owner_and_key() {
    observe(|| {
        let locks = LockManager::new();
        on_each_event(&locks, |locks| drop(locks.holders().wait()));
        let fence = locks.exclusive("src/a").owner(TEXT).wait().unwrap().fence();
        expect(LOCK, &format!(r#"lease granted owner=TEXT key="src/a" fence={fence}"#));
    });
}

on_every_backend!(
    leases_report_waits_refusals_and_losses,
    the_store_reports_conflicts_and_fenced_writes,
);

fn leases_report_waits_refusals_and_losses(place: Place) {
    observe(move || {
        let locks = place.open().locks();
        on_each_event(&locks, |locks| _ = locks.stats());
        let reserve = locks.reserve([Claim::exclusive("k")]).owner(TEXT).ttl(secs(3600));
        let held = reserve.group(SECRET).retry_key(SECRET).wait().unwrap();
        expect(LOCK, r#"lease granted owner=TEXT key="k" fence="#);

        let hasty = locks.shared("k").owner("bob").timeout(Duration::ZERO);
        assert_eq!(code(hasty.wait()), Code::Busy);
        expect(LOCK, r#"lease refused owner="bob" key="k" code=busy"#);

        thread::scope(|scope| {
            let waiter = scope.spawn(|| locks.shared("k").owner("cy").wait());
            expect(LOCK, r#"lease queued owner="cy" key="k""#);
            place.clock.advance(secs(30));
            assert_eq!(code(waiter.join().unwrap()), Code::Busy);
        });
        expect(REQUEST, "timed out timeout_ms=30000 what=a lease");
        expect(LOCK, r#"lease refused owner="cy" key="k" code=busy"#);

        locks.revoke(held.fence(), TEXT).wait().unwrap();
        let lost = format!(r#"lease lost owner=TEXT key="k" fence={}"#, held.fence());
        expect("WARN leasehold::lock", &format!("{lost} loss=Revoked {{ reason: TEXT }}"));

        let lease = locks.exclusive("k").wait().unwrap();
        place.clock.advance(secs(30));
        assert_eq!(code(lease.renew().wait()), Code::LeaseLost);
        expect("WARN leasehold::lock", &format!("fence={} loss=Expired", lease.fence()));
        assert_absent(json!(held.id()).as_str().unwrap());
    });
}

fn the_store_reports_conflicts_and_fenced_writes(place: Place) {
    observe(move || {
        let db = place.open();
        let (locks, tasks) = (db.locks(), db.collection::<Value>("tasks"));
        on_each_event(&tasks, |tasks| drop(tasks.get("other").wait().unwrap()));
        let failed = |id, code| {
            let text = format!(r#"write failed collection="tasks" id={id} code={code}"#);
            expect("DEBUG leasehold::store", &text);
        };
        tasks.put(TEXT, &json!({ TEXT: 1 })).wait().unwrap();
        let base = tasks.get(TEXT).wait().unwrap().unwrap();
        tasks.put(TEXT, &json!({ TEXT: SECRET })).retry_key(SECRET).wait().unwrap();
        assert_eq!(code(tasks.merge(&base, &json!({ TEXT: 3 })).wait()), Code::Conflict);
        expect("DEBUG leasehold::merge", "merge conflict conflicts=1");
        failed("TEXT", "conflict");

        let stale = tasks.put("t2", &json!(0)).if_version(base.version).retry_key(SECRET);
        assert_eq!(code(stale.wait()), Code::Conflict);
        failed(r#""t2""#, "conflict");

        let held = locks.reserve([Claim::exclusive("t3")]).wait().unwrap();
        locks.release(held.id()).wait().unwrap();
        assert_eq!(code(tasks.put("t3", &json!(0)).under(held.id()).wait()), Code::LeaseLost);
        failed(r#""t3""#, "lease_lost");
        assert_absent(json!(held.id()).as_str().unwrap());
    });
}

#[test]
fn sessions_report_their_start_and_end_but_no_handle() {
    const SESSION: &str = "DEBUG leasehold::session";
    observe(|| {
        let clock = Clock::manual();
        let sessions = SessionRegistry::builder().idle(secs(60)).capacity(1);
        let sessions = sessions.clock(clock.clone()).build();
        on_each_event(&sessions, |sessions| _ = (sessions.stats(), sessions.get("other")));
        let evicted = Session::id(&sessions.open(TEXT, ()).unwrap()).to_string();
        expect(SESSION, "session opened owner=TEXT");
        let session = sessions.open("bob", ()).unwrap();
        expect(SESSION, "session closed owner=Some(TEXT) reason=Evicted");

        let closed = Session::id(&session).to_string();
        let close = sessions.close("bob", &closed).timeout(Duration::ZERO);
        assert_eq!(code(close.wait()), Code::TimedOut);
        expect(REQUEST, r#"what=this session of "bob""#);
        drop(session);
        expect(SESSION, "reason=Closed");

        drop(sessions.get_or_init(TEXT, async || Ok(())).wait().unwrap());
        expect(SESSION, "session started");
        clock.advance(secs(60));
        expect(SESSION, "reason=Idle");
        assert_absent(&evicted);
        assert_absent(&closed);
    });
}

#[test]
fn the_cache_reports_waits_evictions_and_expiries_but_no_key() {
    observe(|| {
        let clock = Clock::manual();
        let cache = Cache::builder().capacity(1).ttl(secs(60)).clock(clock.clone()).build();
        on_each_event(&cache, |cache: &Cache<String, u8>| _ = cache.stats());
        let entry = cache.write(SECRET).wait().unwrap();
        let waiter = Task::pending(cache.write(SECRET));
        expect("TRACE leasehold::flight", "waiting for another caller");
        clock.advance(secs(30));
        assert_eq!(code(waiter.finish().map(drop)), Code::TimedOut);
        expect(REQUEST, "timed out");
        let _never_polled = Task::pending(cache.write(SECRET));
        drop(entry);
        clock.advance(secs(1));
        expect("WARN leasehold::cache", "passed over unpolled writers of the cache keys=1");

        cache.insert(SECRET.to_owned(), 1);
        cache.insert(TEXT.to_owned(), 2);
        expect("TRACE leasehold::cache", "evicted");
        clock.advance(secs(60));
        expect("TRACE leasehold::cache", "cache entries expired entries=1");
    });
}

#[test]
fn the_limiter_reports_grants_waits_refusals_and_timeouts() {
    const LIMIT: &str = "DEBUG leasehold::limit";
    observe(|| {
        let clock = Clock::manual();
        let limiter = Limiter::builder().total(1).queue(1).clock(clock.clone()).build();
        on_each_event(&limiter, |limiter| _ = limiter.stats());
        let held = limiter.acquire(TEXT).wait().unwrap();
        expect("TRACE leasehold::limit", "granted a permit owner=TEXT");
        let waiter = Task::pending(limiter.acquire(TEXT));
        expect(LIMIT, "waiting for a permit owner=TEXT ahead=0");
        assert_eq!(code(limiter.acquire(TEXT).wait()), Code::LimitExceeded);
        expect(LIMIT, "refused a permit owner=TEXT waiting=1");
        clock.advance(secs(30));
        assert_eq!(code(waiter.finish()), Code::TimedOut);
        expect(REQUEST, "timed out timeout_ms=30000 what=a permit");

        let _forgotten = Task::pending(limiter.acquire("bob"));
        drop(held);
        clock.advance(secs(1));
        expect("WARN leasehold::limit", "passed over unpolled waiters for a permit waiters=1");
    });
}

#[test]
fn the_pool_reports_grants_waits_discards_and_expiries() {
    const LIMIT: &str = "DEBUG leasehold::limit";
    observe(|| {
        let clock = Clock::manual();
        let pool = Pool::builder(async || Ok(())).capacity(1).clock(clock.clone()).build();
        on_each_event(&pool, |pool| _ = pool.stats());
        let held = pool.get(TEXT).wait().unwrap();
        expect("TRACE leasehold::limit", "granted a place in the pool owner=TEXT");
        let waiter = Task::pending(pool.get(TEXT));
        expect(LIMIT, "waiting for a pooled value owner=TEXT");
        Pooled::discard(held);
        expect(LIMIT, "discarded a pooled value");
        drop(waiter.finish().unwrap());
        clock.advance(secs(300));
        expect(LIMIT, "idle too long");
    });
}

#[test]
fn a_subscriber_that_panics_costs_the_pool_no_place() {
    observe(|| {
        let pool = Pool::builder(async || Ok(())).capacity(1).build();
        let held = pool.get("ada").wait().unwrap();
        let discarder = thread::Builder::new().name("discarder".into());
        on_each_event(&(), |()| assert_ne!(thread::current().name(), Some("discarder")));
        assert!(discarder.spawn(|| Pooled::discard(held)).unwrap().join().is_err());
        assert_eq!(pool.stats().checkouts.in_use, 0);
    });
}
