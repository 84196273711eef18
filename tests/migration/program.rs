//! A program that makes the calls which its input names, one on each line, and says how each went.
//!
//! The tests build it against the released crate. They also have it as a module, so that both ends
//! share [`Call`], and the same call can be put to either release.

use std::collections::HashMap;
use std::env;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::channel::oneshot;
use futures::executor::block_on;
use leasehold::database::Journal;
use leasehold::{Claim, Database, Fence, Lease, ReservationId, Result, Version};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The collection that every call on records uses.
pub(crate) const NOTES: &str = "notes";
/// Far longer than any test runs.
pub(crate) const LONG: Duration = Duration::from_secs(3600);

/// A grant is named by its key. Its owner and its purpose are that key too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    /// Takes an exclusive lease if the key is free, and gives its fence.
    Lease(String),
    Share(String),
    /// Takes a lease that lasts for this long.
    LeaseFor(String, Duration),
    /// Gives the id and the fence. The key is the reservation's retry key and its group too.
    Reserve(String),
    /// Starts to wait for a lease.
    Queue(String),
    /// Starts fenced work under a grant, and answers once that is running.
    Pin(String),
    /// Ends the fenced work on a key, or cancels the wait for it, and gives its outcome.
    Finish(String),
    Renew(String),
    Release(String),
    Drop(String),
    ReleaseGroup(String),
    Revoke(Fence, String),
    Holders,
    Waiters,
    Conflicts(String),

    /// The id is also the value and the retry key.
    Insert(String),
    Put(String),
    /// Puts a record under the grant of the same name.
    PutUnder(String),
    Update(String),
    Merge(String),
    Delete(String),
    Batch(String),
    Commit(String),
    Get(String),
    List,
    Len,
    Changes,
    Changed(Version),

    /// Makes `Put` or `Reserve` calls on `NAME/0`, `NAME/1` and so on until one fails. It gives how
    /// many succeeded, and the code of the failure.
    PutUntilRefused(String),
    ReserveUntilRefused(String),
}

/// What a call gave, or else the report of its error.
pub(crate) type Answer = std::result::Result<Value, Value>;

pub(crate) struct Program {
    db: Database,
    leases: HashMap<String, Lease>,
    reservations: HashMap<String, ReservationId>,
    /// The calls that are under way. Dropping the sender ends one.
    started: HashMap<String, (oneshot::Sender<()>, JoinHandle<Result<Value>>)>,
}

impl Program {
    pub(crate) fn new(db: Database) -> Self {
        Self { db, leases: HashMap::new(), reservations: HashMap::new(), started: HashMap::new() }
    }

    pub(crate) fn answer(&mut self, call: Call) -> Answer {
        self.run(call).map_err(|error| json!(error.report()))
    }

    fn run(&mut self, call: Call) -> Result<Value> {
        let (locks, notes) = (self.db.locks(), self.db.collection::<Value>(NOTES));
        Ok(match call {
            Call::Lease(key) => self.lease(Claim::exclusive(&key), key, LONG)?,
            Call::Share(key) => self.lease(Claim::shared(&key), key, LONG)?,
            Call::LeaseFor(key, ttl) => self.lease(Claim::exclusive(&key), key, ttl)?,
            Call::Reserve(key) => {
                let request = locks.reserve([Claim::exclusive(&key)]).owner(&key).purpose(&key);
                let request = request.retry_key(&key).group(&key).ttl(LONG);
                let reservation = request.timeout(Duration::ZERO).wait()?;
                self.reservations.insert(key, reservation.id());
                json!({ "id": reservation.id(), "fence": reservation.fence() })
            }
            Call::Queue(key) => {
                let request = locks.exclusive(&key).owner(&key).purpose(&key).timeout(LONG);
                let (end, ended) = oneshot::channel();
                let request = request.cancel_on(ended);
                let waiter = thread::spawn(|| Ok(json!(request.wait()?.fence())));
                self.started.insert(key, (end, waiter));
                Value::Null
            }
            Call::Pin(key) => self.pin(key)?,
            Call::Finish(key) => {
                let (end, thread) = self.started.remove(&key).unwrap();
                drop(end);
                thread.join().unwrap()?
            }
            Call::Renew(key) => {
                let lease = self.leases.get(&key).map(Lease::renew);
                lease.unwrap_or_else(|| locks.renew(self.reservations[&key])).wait()?;
                Value::Null
            }
            Call::Release(key) => {
                let lease = self.leases.remove(&key).map(Lease::release);
                json!(lease.unwrap_or_else(|| locks.release(self.reservations[&key])).wait()?)
            }
            Call::Drop(key) => json!(self.leases.remove(&key).unwrap().fence()),
            Call::ReleaseGroup(group) => json!(locks.release_group(group).wait()?),
            Call::Revoke(fence, reason) => json!(locks.revoke(fence, reason).wait()?),
            Call::Holders => without_times(json!(locks.holders().wait()?)),
            Call::Waiters => without_times(json!(locks.waiters().wait()?)),
            Call::Conflicts(key) => {
                without_times(json!(locks.conflicts([Claim::exclusive(key)]).wait()?))
            }

            Call::Insert(id) => json!(notes.insert(&id, &json!(id)).retry_key(&id).wait()?),
            Call::Put(id) => json!(notes.put(&id, &json!(id)).wait()?),
            Call::PutUnder(id) => {
                let put = notes.put(&id, &json!(id)).under(self.leases.get(&id));
                json!(put.under(self.reservations.get(&id)).wait()?)
            }
            Call::Update(id) => json!(notes.update(&id, |note| *note = json!([note])).wait()?),
            Call::Merge(id) => {
                let base = notes.get(id).wait()?.unwrap();
                json!(notes.merge(&base, &json!("merged")).wait()?.record)
            }
            Call::Delete(id) => json!(notes.delete(id).wait()?),
            Call::Batch(id) => json!(self.db.batch().put(&notes, &id, &json!(id)).wait()?),
            Call::Commit(id) => {
                let mut draft = notes.checkout().wait()?;
                draft.insert(id, json!("committed"));
                notes.commit(&draft).wait()?;
                Value::Null
            }
            Call::Get(id) => json!(notes.get(id).wait()?),
            Call::List => json!(notes.list().wait()?),
            Call::Len => json!(notes.len().wait()?),
            Call::Changes => json!(notes.changes(Version::ZERO).wait()?),
            Call::Changed(since) => json!(notes.changed(since).wait()?),

            Call::PutUntilRefused(name) => self.until_refused(&name, Call::Put),
            Call::ReserveUntilRefused(name) => self.until_refused(&name, Call::Reserve),
        })
    }

    fn lease(&mut self, claim: Claim, key: String, ttl: Duration) -> Result<Value> {
        let request = self.db.locks().acquire([claim]).owner(&key).purpose(&key).ttl(ttl);
        let lease = request.timeout(Duration::ZERO).wait()?;
        let fence = lease.fence();
        self.leases.insert(key, lease);
        Ok(json!(fence))
    }

    fn pin(&mut self, key: String) -> Result<Value> {
        let ((begin, begun), (end, ended)) = (mpsc::channel(), oneshot::channel());
        let work = move || {
            begin.send(()).unwrap();
            Ok(json!(block_on(ended).is_err()))
        };
        let fenced = match self.leases.get(&key) {
            Some(lease) => lease.fenced(work),
            None => self.db.locks().fenced(self.reservations[&key], work),
        };
        let worker = thread::spawn(|| fenced.timeout(LONG).wait());
        if begun.recv().is_err() {
            return worker.join().unwrap();
        }
        self.started.insert(key, (end, worker));
        Ok(Value::Null)
    }

    fn until_refused(&mut self, name: &str, call: fn(String) -> Call) -> Value {
        let mut succeeded = 0;
        loop {
            match self.run(call(format!("{name}/{succeeded}"))) {
                Ok(_) => succeeded += 1,
                Err(error) => return json!({ "succeeded": succeeded, "code": error.code() }),
            }
        }
    }
}

/// Makes a listing the same whenever it is taken, and in whatever order it comes.
fn without_times(mut listing: Value) -> Value {
    let entries = listing.as_array_mut().unwrap();
    for entry in entries.iter_mut() {
        entry.as_object_mut().unwrap().retain(|name, _| !name.ends_with("_ms"));
    }
    entries.sort_by_key(Value::to_string);
    listing
}

/// Takes the database's location, and `rollback` for that journal. It says how opening went before it
/// takes any call.
#[allow(dead_code, reason = "only the build against the release starts here")]
fn main() {
    let say = |answer: Answer| println!("child says: {}", json!(answer));
    let journal = env::args().nth(2).map(|_| Journal::Rollback);
    let opened = Database::builder().journal(journal).open(env::args().nth(1).unwrap()).wait();
    let mut program = match opened {
        Ok(db) => Program::new(db),
        Err(error) => return say(Err(json!(error.report()))),
    };
    say(Ok(Value::Null));
    for line in std::io::stdin().lines() {
        say(program.answer(serde_json::from_str(&line.unwrap()).unwrap()));
    }
}
