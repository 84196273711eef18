//! loom models of the queue, with a list for a database.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

use super::{GroupCommit, Leader, WorkerEvent};
use crate::rt::Signal;
use crate::rt::sync::{Wakes, block_on, model};

/// Stand for a maintenance and for an interrupt among the jobs that have been committed.
const MAINTENANCE: u8 = 100;
const INTERRUPT: u8 = 101;

struct Database {
    queue: GroupCommit<u8>,
    /// loom fails the model if two leaders touch this at once.
    connection: UnsafeCell<()>,
    /// This lock is not loom's, so it hides no race from the model.
    done: Mutex<Vec<u8>>,
    progress: Signal,
}

impl Database {
    fn open() -> (Arc<Self>, JoinHandle<()>) {
        let database = Arc::new(Self {
            queue: GroupCommit::new(),
            connection: UnsafeCell::new(()),
            done: Mutex::default(),
            progress: Signal::default(),
        });
        let own = Arc::clone(&database);
        let worker = thread::spawn(move || {
            loop {
                match own.queue.next_event(None) {
                    WorkerEvent::Lead(leader) => own.commit(leader),
                    WorkerEvent::Idle => own.note([INTERRUPT]),
                    WorkerEvent::Closed => return,
                }
            }
        });
        (database, worker)
    }

    fn submit(&self, job: u8, may_lead: bool) {
        self.queue.submit(job, may_lead).into_iter().for_each(|leader| self.commit(leader));
    }

    fn commit(&self, mut leader: Leader<'_, u8>) {
        leader.fill(|_| true);
        self.connection.with_mut(|_| ());
        self.note(leader.maintains.then_some(MAINTENANCE).into_iter().chain(leader.finish()));
    }

    fn note(&self, done: impl IntoIterator<Item = u8>) {
        self.done.lock().unwrap().extend(done);
        self.progress.fire(&mut Wakes::default());
    }

    /// If a wake-up is lost, this waits for ever, which loom reports as a deadlock.
    fn wait_for(&self, job: u8) {
        let mut seen = self.progress.epoch();
        while !self.done.lock().unwrap().contains(&job) {
            seen = block_on(self.progress.after(seen));
        }
    }

    fn close(&self, worker: JoinHandle<()>) -> Vec<u8> {
        self.queue.close();
        worker.join().unwrap();
        self.done.lock().unwrap().clone()
    }
}

fn spawn(database: &Arc<Database>, work: impl FnOnce(&Database) + 'static) -> JoinHandle<()> {
    let database = Arc::clone(database);
    thread::spawn(move || work(&database))
}

#[test]
fn a_job_that_comes_as_a_leader_steps_down_is_committed_once() {
    model(|| {
        let (database, worker) = Database::open();
        let other = spawn(&database, |database| database.submit(1, true));
        database.submit(2, true);
        database.wait_for(1);
        database.wait_for(2);
        other.join().unwrap();
        assert_eq!(database.close(worker).len(), 2);
    });
}

#[test]
fn a_caller_that_leads_does_not_overtake_the_job_that_it_left_to_the_worker() {
    model(|| {
        let (database, worker) = Database::open();
        database.submit(1, false);
        database.submit(2, true);
        assert_eq!(database.close(worker), [1, 2]);
    });
}

#[test]
fn a_group_that_is_given_up_keeps_its_place_and_its_maintenance() {
    model(|| {
        let (database, worker) = Database::open();
        let mut leader = database.queue.submit(1, true).unwrap();
        database.queue.maintain_within(Duration::ZERO);
        let other = spawn(&database, |database| database.submit(2, true));
        leader.fill(|_| true);
        drop(leader);
        database.wait_for(2);
        other.join().unwrap();
        assert_eq!(database.close(worker), [MAINTENANCE, 1, 2]);
    });
}

#[test]
fn maintenance_that_is_asked_for_during_a_commit_is_not_forgotten() {
    model(|| {
        let (database, worker) = Database::open();
        let other = spawn(&database, |database| database.submit(1, true));
        database.queue.maintain_within(Duration::ZERO);
        database.wait_for(MAINTENANCE);
        other.join().unwrap();
        assert_eq!(database.close(worker).len(), 2);
    });
}

#[test]
fn closing_waits_for_a_caller_that_is_leading() {
    model(|| {
        let (database, worker) = Database::open();
        let leader = database.queue.submit(1, true).unwrap();
        let closer = spawn(&database, |database| assert_eq!(database.close(worker), [1]));
        database.commit(leader);
        closer.join().unwrap();
    });
}

#[test]
fn an_interrupt_reaches_a_worker_that_is_just_going_to_sleep() {
    model(|| {
        let (database, worker) = Database::open();
        database.queue.interrupt_worker();
        database.wait_for(INTERRUPT);
        assert_eq!(database.close(worker), [INTERRUPT]);
    });
}
