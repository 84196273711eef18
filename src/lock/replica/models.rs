//! loom models of processes that share one lease table, each through a replica of its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread;

use super::{LeaseHead, LeaseStorage, Replica, StoredRow};
use crate::error::{Code, Error, Result};
use crate::lock::{
    DeferredEffects, DeferredOp, LeaseDatabase, LeaseJob, LockCore, LockManager, ProcessId, RowId,
};
use crate::rt::sync::{Mutex, model};
use crate::rt::{Clock, Time};

/// A database's rows. Its lock stands for the database's write lock.
#[derive(Clone, Debug, Default)]
struct Stored {
    head: LeaseHead,
    rows: BTreeMap<RowId, String>,
    log: Vec<RowId>,
    processes: Vec<Weak<Process>>,
}

struct Storage(Stored, ProcessId);

impl LeaseStorage for Storage {
    fn now(&mut self) -> Result<Time> {
        Ok(Time::default())
    }

    fn clock_step(&mut self) -> Duration {
        Duration::ZERO
    }

    fn has_log_entry(&mut self, _: u64) -> Result<bool> {
        Ok(true)
    }

    fn head(&mut self) -> Result<LeaseHead> {
        Ok(self.0.head)
    }

    fn load(&mut self, logged: Option<u64>) -> Result<Vec<StoredRow>> {
        let ids = &self.0.log[logged.unwrap_or(0) as usize..];
        Ok(ids.iter().map(|id| (*id, self.0.rows.get(id).cloned())).collect())
    }

    fn save(&mut self, rows: &[StoredRow], head: LeaseHead, _: u64) -> Result<()> {
        for (id, json) in rows {
            self.0.rows.remove(id);
            self.0.rows.extend(json.clone().map(|json| (*id, json)));
            self.0.log.push(*id);
        }
        self.0.head = head;
        Ok(())
    }

    fn process(&mut self) -> Result<ProcessId> {
        Ok(self.1)
    }

    fn dead(&mut self, _: Vec<ProcessId>) -> Result<Vec<ProcessId>> {
        Ok(Vec::new())
    }
}

/// Runs each transaction on the thread that asks for it.
#[derive(Debug)]
struct Process {
    id: ProcessId,
    replica: Replica,
    stored: Arc<Mutex<Stored>>,
    fails_next_commit: AtomicBool,
}

impl Process {
    fn transact(&self, mut job: Option<LeaseJob>) {
        let mut effects = DeferredEffects::default();
        let mut stored = self.stored.lock();
        let mut storage = Storage(stored.clone(), self.id);
        let mut leases = self.replica.begin(&mut storage).unwrap();
        leases.maintain(&mut storage).unwrap();
        if let Some(job) = &mut job
            && job.start()
        {
            leases.with(|state| job.run(state));
        }
        leases.save(&mut storage).unwrap();

        let failure = self.fails_next_commit.swap(false, Relaxed);
        if failure {
            drop(leases);
        } else {
            *stored = storage.0;
            leases.committed(&mut effects);
        }
        let others = stored.processes.clone();
        drop(stored);

        let failure = failure.then(|| Error::new(Code::Storage, "the commit failed"));
        let commit = failure.as_ref().map_or(Ok(()), Err);
        job.into_iter().for_each(|job| job.finish(commit, &mut effects.wakes));
        // This stands for each other process's poll, which it makes only while it has waiters.
        for other in others.iter().filter_map(Weak::upgrade) {
            if other.id != self.id && other.replica.has_waiters() {
                let stored = other.stored.lock();
                other
                    .replica
                    .refresh(&mut Storage(stored.clone(), other.id), &mut effects)
                    .unwrap();
            }
        }
    }
}

impl LeaseDatabase for Process {
    fn core(&self) -> &LockCore {
        &self.replica.core
    }

    fn has_replica(&self) -> bool {
        true
    }

    fn submit(&self, job: LeaseJob, _: bool) {
        self.transact(Some(job));
    }

    fn defer(&self, op: DeferredOp) {
        self.replica.defer(op);
        self.transact(None);
    }
}

fn two_processes() -> [(LockManager, Arc<Process>); 2] {
    let stored = Arc::new(Mutex::<Stored>::default());
    [1, 2].map(|id| {
        let process = Arc::new(Process {
            id: ProcessId(id),
            replica: Replica::new(Clock::manual(), || ()),
            stored: Arc::clone(&stored),
            fails_next_commit: AtomicBool::new(false),
        });
        stored.lock().processes.push(Arc::downgrade(&process));
        (LockManager::on_database(process.clone()), process)
    })
}

fn take(locks: &LockManager, key: &str) -> Result<crate::Lease> {
    locks.exclusive(key).ttl(Duration::MAX).timeout(Duration::MAX).wait()
}

#[test]
fn leases_in_two_processes_exclude_each_other_and_their_fences_rise() {
    model(|| {
        let [(ours, _), (theirs, _)] = two_processes();
        let (data, went_first) = (Arc::new(UnsafeCell::new(())), Arc::new(AtomicBool::new(true)));
        let enter = move |locks: &LockManager, key| {
            let lease = take(locks, key).unwrap();
            data.with_mut(|_| ());
            (lease.fence(), went_first.swap(false, Relaxed))
        };
        let other = thread::spawn({
            let enter = enter.clone();
            move || enter(&theirs, "a/b").0
        });
        let (fence, was_first) = enter(&ours, "a");
        assert_eq!(fence < other.join().unwrap(), was_first);
        assert_eq!(ours.holders().wait().unwrap(), []);
    });
}

#[test]
fn a_release_in_another_process_wakes_a_waiter_that_is_just_queueing() {
    model(|| {
        let [(ours, _), (theirs, _)] = two_processes();
        let held = take(&theirs, "k").unwrap();
        let (fence, release) = (held.fence(), thread::spawn(move || drop(held)));
        assert!(take(&ours, "k").unwrap().fence() > fence);
        release.join().unwrap();
    });
}

#[test]
fn a_grant_whose_commit_fails_is_held_by_nobody() {
    model(|| {
        let [(ours, process), (theirs, _)] = two_processes();
        process.fails_next_commit.store(true, Relaxed);
        let other = thread::spawn(move || take(&theirs, "other").unwrap());
        assert_eq!(take(&ours, "k").unwrap_err().code(), Code::Storage);
        let held = other.join().unwrap();
        held.renew().wait().unwrap();
        let fences = ours.holders().wait().unwrap().into_iter().map(|holder| holder.fence);
        assert!(fences.eq([held.fence()]));
        assert_eq!(ours.holders().wait().unwrap()[0].keys, ["other"]);
    });
}

#[test]
fn a_release_whose_commit_fails_is_made_by_the_next_transaction() {
    model(|| {
        let [(ours, process), (theirs, _)] = two_processes();
        let held = take(&ours, "k").unwrap();
        process.fails_next_commit.store(true, Relaxed);
        let other = thread::spawn(move || drop(take(&theirs, "k").unwrap()));
        drop(held);
        ours.waiters().wait().unwrap();
        other.join().unwrap();
        assert_eq!(ours.holders().wait().unwrap(), []);
    });
}
