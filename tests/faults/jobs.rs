//! A round on the work queue: each job's writes have to be in the database exactly once.
//!
//! A job has two steps. Each appends the number of its attempt to the job's record of effects, in one
//! transaction with the job's progress or, for the last, with its completion and the push of its
//! successor. So there is always one unfinished job in each chain. Workers also fail jobs, drop them and
//! outstay their leases, while they are killed and stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::{panic, process, thread};

use fastrand::Rng;
use leasehold::queue::{JobChange, JobState};
use leasehold::{Clock, Code, Collection, Database, Queue, Result};

use crate::support::{Child, PATIENCE, Place, Role, ms};
use crate::totals::Totals;
use crate::workload::pick;

/// Tells a child that it is a worker of this round.
pub const PART: &str = "jobs";

const PROCESSES: usize = 3;
const THREADS: usize = 2;
const CHAINS: u32 = 8;
const FAULTS: u64 = 8;
const STEPS: u32 = 2;
/// In milliseconds. The longest lets a slow machine get on too.
const TTLS: [u64; 4] = [30, 30, 150, 1000];

/// A chain, and a place in it.
type Link = (u32, u32);
/// A step, and the attempt that made it.
type Effect = (u32, u32);

struct Worker {
    db: Database,
    /// A job's result is the attempt that completed it.
    queue: Queue<Link, u32>,
    effects: Collection<Vec<Effect>>,
}

/// A job in a worker's hands, by a lease or by a reservation.
struct Held<'a> {
    link: Link,
    attempt: u32,
    steps_done: u32,
    progress: &'a (dyn Fn(u32) -> JobChange + Sync),
    complete: &'a (dyn Fn(u32) -> JobChange + Sync),
    fail: &'a dyn Fn() -> JobChange,
}

fn id((chain, place): Link) -> String {
    format!("{chain}/{place}")
}

/// Runs a round, and panics if it breaks a rule.
pub fn run(place: &Place, seed: u64) -> Totals {
    println!("round of jobs with seed {seed}");
    let (mut rng, mut totals) = (Rng::with_seed(seed), Totals::default());
    let founder = Worker::new(place.open_with(Clock::system()));
    for link in (0..CHAINS).map(|chain| (chain, 0)) {
        founder.queue.push(&link).id(id(link)).wait().unwrap();
    }
    drop(founder);

    let start =
        |rng: &mut Rng| Child::spawn([place.location(), PART.into(), rng.u64(..).to_string()]);
    let mut workers: Vec<_> = (1..PROCESSES).map(|_| start(&mut rng)).collect();
    let mut said = Vec::new();
    for _ in 0..FAULTS {
        // The newest has said nothing yet, so hearing from it means that work is going on.
        let mut newest = start(&mut rng);
        said.extend((0..rng.u8(1..6)).map(|_| newest.hear()));
        workers.push(newest);
        rng.shuffle(&mut workers);
        workers[0].stop();
        thread::sleep(ms(pick(&mut rng, [5, 40, 80, 320])));
        workers[0].resume();
        said.extend(workers.swap_remove(rng.usize(..PROCESSES)).kill_running());
    }
    workers.into_iter().for_each(|worker| said.extend(worker.kill_running()));

    let parse = |line: &String| serde_json::from_str(line).expect(line);
    let acknowledged: Vec<(Link, Effect)> = said.iter().map(parse).collect();
    let auditor = Worker::new(place.open_with(Clock::system()));
    let (jobs, attempts) = auditor.audit(&auditor.end_the_chains(), &acknowledged);
    totals.add("jobs.done", jobs);
    totals.add("jobs.attempts", attempts);
    totals.add("jobs.kills", FAULTS + PROCESSES as u64 - 1);
    totals.add("jobs.stops", FAULTS);
    totals
}

/// A worker's whole life. It tells its parent of each step that has been acknowledged.
pub fn work(role: &Role) {
    let voice = Role { args: Vec::new() };
    panic::set_hook(Box::new(move |panic| {
        voice.say(format!("{:?}", panic.to_string()));
        process::exit(1);
    }));
    let (worker, mut rng) =
        (&Worker::new(role.open()), Rng::with_seed(role.args[2].parse().unwrap()));
    thread::scope(|scope| {
        for mut rng in (0..THREADS).map(|_| rng.fork()) {
            scope.spawn(move || {
                loop {
                    let Err(error) = worker.take_a_job(role, &mut rng) else { continue };
                    let explained = [Code::LeaseLost, Code::TimedOut, Code::OutcomeUnknown];
                    assert!(explained.contains(&error.code()), "no fault here explains {error:?}");
                }
            });
        }
        role.hear();
    });
}

impl Worker {
    fn new(db: Database) -> Self {
        let queue = db.queue("chains").attempts(u32::MAX).backoff(ms(0));
        Self { queue, effects: db.collection("effects"), db }
    }

    fn take_a_job(&self, role: &Role, rng: &mut Rng) -> Result<()> {
        let (queue, ttl) = (&self.queue, ms(pick(rng, TTLS)));
        // On a slow machine a short grant expires before the job is marked as running. The request then
        // tries again with the same TTL until its deadline, so it is time to pick another.
        let timeout = 4 * ttl;
        if rng.bool() {
            let job = queue.take().ttl(ttl).keep_alive(ttl).timeout(timeout).wait()?;
            let held = Held {
                link: *job.payload(),
                attempt: job.attempt(),
                steps_done: job.last_progress()?.unwrap_or(0),
                progress: &|done| job.progress(&done),
                complete: &|attempt| job.complete(&attempt),
                fail: &|| job.fail("on purpose"),
            };
            return self.misbehave(&held, role, rng);
        }
        let job = queue.reserve().ttl(ttl).timeout(timeout).wait()?;
        let (reservation, progress) =
            (job.reservation.id(), queue.get(&job.id).wait()?.unwrap().progress);
        let held = Held {
            link: job.payload,
            attempt: job.attempt,
            steps_done: progress.map_or(0, |done| serde_json::from_value(done).unwrap()),
            progress: &|done| queue.progress(reservation, &done),
            complete: &|attempt| queue.complete(reservation, &attempt),
            fail: &|| queue.fail(reservation, "on purpose"),
        };
        self.misbehave(&held, role, rng)
    }

    fn misbehave(&self, job: &Held<'_>, role: &Role, rng: &mut Rng) -> Result<()> {
        let mut rivals = Vec::new();
        for step in job.steps_done..STEPS {
            match rng.u8(..100) {
                0..5 => return Ok(()),
                5..10 => return (job.fail)().wait(),
                10..25 => {
                    // A short grant expires, and the rival is then likely to get this very job. Left
                    // to chance, a late write that finds its job held is too rare for one round.
                    thread::sleep(ms(40));
                    rivals.push(self.queue.take().timeout(ms(0)).wait());
                }
                _ => {}
            }
            self.take_step(job, step, true)?;
            role.say(serde_json::json!((job.link, (step, job.attempt))));
        }
        Ok(())
    }

    fn take_step(&self, job: &Held<'_>, step: u32, has_successor: bool) -> Result<()> {
        let Held { link: (chain, place), attempt, progress, complete, .. } = *job;
        let (own, successor) = (id(job.link), (chain, place + 1));
        let commit = self.db.transact_blocking(|tx| {
            let mut effects = tx.get(&self.effects, &own).wait()?.map_or(Vec::new(), |it| it.value);
            effects.push((step, attempt));
            tx.put(&self.effects, &own, &effects)?;
            if step + 1 < STEPS {
                return progress(step + 1).inside(tx).wait();
            }
            complete(attempt).inside(tx).wait()?;
            if has_successor {
                self.queue.push(&successor).id(id(successor)).inside(tx).wait()?;
            }
            Ok(())
        });
        commit.wait()
    }

    /// With every other process gone, does each chain's last job, and gives their places.
    fn end_the_chains(&self) -> BTreeMap<u32, u32> {
        let end_one = |_| {
            let job = self.queue.take().timeout(PATIENCE).wait().expect("a job has been lost");
            let held = Held {
                link: *job.payload(),
                attempt: job.attempt(),
                steps_done: job.last_progress().unwrap().unwrap_or(0),
                progress: &|done| job.progress(&done),
                complete: &|attempt| job.complete(&attempt),
                fail: &|| unreachable!(),
            };
            (held.steps_done..STEPS).for_each(|step| self.take_step(&held, step, false).unwrap());
            held.link
        };
        (0..CHAINS).map(end_one).collect()
    }

    /// Gives how many jobs there were, and how many attempts they took.
    fn audit(&self, ends: &BTreeMap<u32, u32>, acknowledged: &[(Link, Effect)]) -> (u64, u64) {
        assert_eq!(ends.len(), CHAINS as usize, "a chain has forked: {ends:?}");
        let (mut stored, mut jobs, mut attempts) = (BTreeSet::new(), 0, 0);
        for link in
            ends.iter().flat_map(|(&chain, &last)| (0..=last).map(move |place| (chain, place)))
        {
            let job = self.queue.get(id(link)).wait().unwrap().expect("a job has been lost");
            let effects =
                self.effects.get(id(link)).wait().unwrap().map_or(Vec::new(), |it| it.value);
            let is_once = effects.iter().map(|&(step, _)| step).eq(0..STEPS);
            assert!(is_once, "a job's writes were not made exactly once: {effects:?} of {job:?}");
            let is_by_holders = effects.is_sorted_by_key(|&(_, attempt)| attempt)
                && effects.last().map(|&(_, attempt)| attempt) == Some(job.attempts)
                && (job.state, job.result) == (JobState::Done, Some(job.attempts));
            assert!(is_by_holders, "a worker wrote after it lost its job: {effects:?} of {job:?}");
            stored.extend(effects.into_iter().map(|effect| (link, effect)));
            (jobs, attempts) = (jobs + 1, attempts + u64::from(job.attempts));
        }
        for step in acknowledged {
            assert!(stored.remove(step), "an acknowledged step has been lost: {step:?}");
        }
        let stats = self.queue.stats().wait().unwrap();
        assert_eq!((stats.done, stats.waiting + stats.running), (jobs, 0), "there are other jobs");
        (jobs, attempts)
    }
}
