//! Queues this process's writes, and hands them in groups to a few threads.
//!
//! Writes that share a collection go in the order in which they came, and share a commit if they
//! can. Others pass each other, so a collection that is locked elsewhere holds up only its own.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::{io, mem};

use super::fault::no_resources;
use super::writes::{self, Group};
use super::{Shared, THREAD};
use crate::rt::sync::Wakes;
use crate::rt::sync::os::{Condvar, Mutex, MutexGuard};
use crate::store::{Footprint, WriteJob};

/// Bounds how long one process keeps a collection locked.
const LARGEST_GROUP: usize = 256;

pub(super) struct Lanes {
    most_threads: usize,
    state: Mutex<State>,
    prompted: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(WriteJob, Footprint)>,
    /// The collections of the groups that are being committed.
    busy: BTreeSet<Arc<str>>,
    threads: Vec<ThreadId>,
    /// The threads that have no group, and will look at the queue before they sleep or when woken.
    free: usize,
    is_closing: bool,
}

impl Lanes {
    pub(super) fn new(most_threads: usize) -> Self {
        Self { most_threads, state: Mutex::default(), prompted: Condvar::new() }
    }

    pub(super) fn close_soon(&self) {
        self.state.lock().is_closing = true;
        self.prompted.notify_all();
    }
}

impl State {
    /// Takes the first write that waits for no other, and the later ones that need no other lock.
    fn take_group(&mut self) -> Option<Group> {
        let (mut group, mut barred) = (Group::default(), self.busy.clone());
        for (job, footprint) in mem::take(&mut self.queue) {
            let Group { jobs, footprint: all } = &mut group;
            let fits = jobs.is_empty()
                || (jobs.len() < LARGEST_GROUP
                    && footprint.collections.is_subset(&all.collections));
            if fits && footprint.collections.is_disjoint(&barred) {
                jobs.push(job);
                all.collections.extend(footprint.collections);
                all.addresses.extend(footprint.addresses);
                all.idempotency_keys.extend(footprint.idempotency_keys);
                all.is_fenced |= footprint.is_fenced;
            } else {
                barred.extend(footprint.collections.iter().cloned());
                self.queue.push_back((job, footprint));
            }
        }
        self.busy.extend(group.footprint.collections.iter().cloned());
        (!group.jobs.is_empty()).then_some(group)
    }
}

pub(super) fn submit(shared: &Arc<Shared>, job: WriteJob) {
    let footprint = job.footprint();
    let mut state = shared.lanes.state.lock();
    // Otherwise the thread that has its collection looks at the queue when it is done.
    let can_start = footprint.collections.is_disjoint(&state.busy);
    state.queue.push_back((job, footprint));
    if can_start
        && let Err(error) = recruit(shared, &mut state)
        && state.threads.is_empty()
    {
        let stranded = mem::take(&mut state.queue);
        drop(state);
        let error = no_resources(error);
        stranded.into_iter().for_each(|(job, _)| job.finish(Err(&error), &mut Wakes::default()));
    }
}

/// If this is a lane's thread, takes it out of service. It can only be waking callers, and so free.
pub(super) fn relieve(shared: &Arc<Shared>) {
    let mut state = shared.lanes.state.lock();
    if let Some(place) = state.threads.iter().position(|&id| id == thread::current().id()) {
        state.threads.swap_remove(place);
        state.free -= 1;
        if !state.queue.is_empty() {
            // If no thread can be started, the next write tries again.
            let _ = recruit(shared, &mut state);
        }
    }
}

/// Has one more thread look at the queue, unless all that there may be are at work.
fn recruit(shared: &Arc<Shared>, state: &mut State) -> io::Result<()> {
    if state.free > 0 {
        shared.lanes.prompted.notify_one();
    } else if state.threads.len() < shared.lanes.most_threads {
        let shared = Arc::clone(shared);
        let lane = thread::Builder::new().name(THREAD.into()).spawn(move || run(&shared))?;
        state.threads.push(lane.thread().id());
        state.free += 1;
    }
    Ok(())
}

fn run(shared: &Arc<Shared>) {
    let Lanes { state, prompted, .. } = &shared.lanes;
    let mut state = state.lock();
    while state.threads.contains(&thread::current().id()) {
        if let Some(group) = state.take_group() {
            state.free -= 1;
            if state.queue.iter().any(|(_, next)| next.collections.is_disjoint(&state.busy)) {
                // If no thread can be started, this one comes back for the rest.
                let _ = recruit(shared, &mut state);
            }
            MutexGuard::unlocked(&mut state, || commit(shared, group));
        } else if state.is_closing {
            return;
        } else {
            prompted.wait(&mut state);
        }
    }
}

fn commit(shared: &Shared, mut group: Group) {
    let mut effects = crate::lock::DeferredEffects::default();
    let commit = writes::commit(shared, &mut group, &mut effects);

    // Before the callers hear, so that their next writes find this thread free and start no other.
    let mut state = shared.lanes.state.lock();
    state.busy.retain(|name| !group.footprint.collections.contains(name));
    state.free += 1;
    drop(state);

    if matches!(commit, Ok(true)) {
        shared.feed.announce(&mut effects.wakes);
    }
    for job in group.jobs {
        job.finish(commit.as_ref().map(drop), &mut effects.wakes);
    }
}
