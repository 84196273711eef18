//! The workload on transactions, indexes, expiry, watches, the queue and what processes share.
//!
//! It has a database and a clock of its own, on which a pass takes three hours. So the markers of
//! sessions and the finished jobs, which are kept for a day and for a week, come and go within the warm-up.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::StreamExt;
use leasehold::store::{Event, Watch};
use leasehold::{Claim, Clock, Code, Collection, Database, Queue, Rate, RateLimiter, Version};

use crate::churn::open;
use crate::gauges::{LAYERS, query};
use crate::support::{Task, code, eventually, secs};

const HOUR: Duration = secs(3600);
const TICK: Duration = secs(3 * 3600);

pub struct Layers {
    clock: Clock,
    path: PathBuf,
    dbs: [Database; 2],
    /// These live through the whole run, as a server's would.
    queues: [Queue<String>; 2],
    watch: Watch<String>,
    rates: RateLimiter,
}

impl Layers {
    pub fn new(folder: &Path) -> Self {
        let (clock, path) = (Clock::manual(), folder.join(LAYERS));
        let dbs = [open(&path, &clock), open(&path, &clock)];
        notes(&dbs[0]).index("by_text", [""]).unique().wait().unwrap();
        Self {
            queues: dbs.each_ref().map(|db| db.queue("work").backoff(Duration::ZERO)),
            watch: notes(&dbs[1]).watch(Version::ZERO),
            rates: RateLimiter::builder(Rate::per_hour(1)).clock(clock.clone()).build(),
            clock,
            path,
            dbs,
        }
    }

    /// `name` is long, and `id` is short.
    pub fn pass(&mut self, pass: usize, name: &str) {
        let id = format!("{pass:08}");
        self.dbs.swap(0, 1);
        self.queues.swap(0, 1);
        self.use_transactions(pass, &id, name);
        self.use_watches(&id, name);
        self.use_the_queue(pass, &id, name);
        self.use_sessions(pass, &id, name);
        self.use_permits_and_rates(name);

        self.clock.advance(TICK);
        let expired =
            "SELECT count(*) FROM leasehold_records WHERE value IS NOT NULL AND expires_at <= ?1";
        let now = self.now();
        eventually("records are reclaimed unasked", || {
            query(&self.path, &expired.replace("?1", &now)) == 0
        });
    }

    /// The database's time, from a record that expires in an hour.
    fn now(&self) -> String {
        self.dbs[0].collection("clock").put("now", &()).expires_in(HOUR).wait().unwrap();
        let at = query(
            &self.path,
            "SELECT expires_at FROM leasehold_records WHERE collection = 'clock'",
        );
        (at - HOUR.as_nanos() as u64).to_string()
    }

    fn use_transactions(&self, pass: usize, id: &str, name: &str) {
        let [db, other] = &self.dbs;
        let (notes, rival, runs) = (notes(db), notes(other), AtomicU32::new(0));
        let by_text = notes.index("by_text", [""]).unique().wait().unwrap();
        let transaction = db.transact_blocking(|tx| {
            tx.find(&by_text, name).wait()?;
            tx.get(&notes, id).wait()?;
            // It loses twice, and so queues for a turn.
            if let run @ ..2 = runs.fetch_add(1, Ordering::Relaxed) {
                rival.put(id, &format!("{run}{name}")).wait()?;
            }
            tx.delete(&notes, id)
        });
        transaction.retry_key(id).wait().unwrap();
        notes.put(id, &name.to_owned()).expires_in(HOUR).wait().unwrap();
        assert_eq!(code(rival.put("twin", &name.to_owned()).wait()), Code::AlreadyExists);
        if pass.is_multiple_of(4) {
            assert_eq!(
                rival.index(name, ["/missing"]).wait().unwrap().all().count().wait().unwrap(),
                1
            );
            notes.drop_index(name).wait().unwrap();
        }
    }

    fn use_watches(&mut self, id: &str, name: &str) {
        let is_last = |event: Event<String>| matches!(event, Event::Saved(it) if it.id == id && it.value == name);
        assert!(self.watch.blocking().map(Result::unwrap).any(is_last));
        let mut idle = self.dbs[0].collection::<String>(name).watch(Version::ZERO);
        drop(Task::pending(idle.next()));
    }

    fn use_the_queue(&self, pass: usize, id: &str, name: &str) {
        let ([queue, other], second) = (&self.queues, format!("{id}+"));
        drop(Task::pending(queue.take().owner(name)));
        queue.push(&name.to_owned()).id(id).retry_key(id).wait().unwrap();
        queue.push(&name.to_owned()).id(&second).after([id]).wait().unwrap();
        drop(Task::pending(other.outcome(&second)));
        let job = other.take().owner(name).wait().unwrap();
        job.progress(&name).wait().unwrap();
        match pass % 2 {
            0 => job.fail(name).wait().unwrap(),
            _ => drop(job),
        }
        let job = other.reserve().owner(name).retry_key(id).wait().unwrap();
        queue.complete(job.reservation.id(), &()).wait().unwrap();
        queue.cancel(second).wait().unwrap();
    }

    fn use_sessions(&self, pass: usize, id: &str, name: &str) {
        let [sessions, other] =
            self.dbs.each_ref().map(|db| db.sessions::<String>("sessions").idle(HOUR));
        let handle = sessions.open(name, &name.to_owned()).wait().unwrap().to_string();
        other.update(name, &handle, |value| value.push('!')).wait().unwrap();
        let claim = self.dbs[1].locks().reserve([Claim::exclusive(id)]).ttl(Duration::MAX);
        let _held = other.reserve(name, &handle, claim).wait().unwrap();
        if pass.is_multiple_of(2) {
            sessions.close(name, handle).wait().unwrap();
        }
    }

    fn use_permits_and_rates(&self, name: &str) {
        let [limiter, other] =
            self.dbs.each_ref().map(|db| db.limiter("permits").total(1).per_owner(1));
        let permit = limiter.acquire(name).wait().unwrap();
        let next = Task::pending(other.acquire(&name[1..]));
        drop(permit);
        drop(next.finish().unwrap());

        let [rate, other] =
            self.dbs.each_ref().map(|db| db.rate_limiter("rate", Rate::per_hour(1)));
        rate.acquire(name).wait().unwrap();
        assert_eq!(code(other.acquire(name).wait()), Code::LimitExceeded);
        self.rates.acquire(name).wait().unwrap();
    }
}

fn notes(db: &Database) -> Collection<String> {
    db.collection("notes")
}
