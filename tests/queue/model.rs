//! Random calls on a queue give what a plain list of jobs does.

use std::time::Duration;

use leasehold::queue::JobState;
use leasehold::{Code, Database, Queue, ReservationId};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use crate::support::{Place, secs, seeded};

const ATTEMPTS: u32 = 2;
const TTL: u64 = 3;

#[derive(Clone, Debug)]
enum Call {
    Push { priority: i32, delay: u64, after: Vec<Index> },
    Reserve,
    Complete(Index),
    Fail(Index),
    Release(Index),
    Cancel(Index),
    Retry(Index),
    Tick,
}

#[derive(Clone, Debug)]
struct ModelJob {
    priority: i32,
    ready_at: u64,
    after: Vec<usize>,
    attempts: u32,
    /// Never `Blocked`, which is worked out from the jobs that it comes after.
    state: JobState,
    held: Option<(ReservationId, u64)>,
}

/// A job's id is its place.
#[derive(Default)]
struct Model {
    now: u64,
    jobs: Vec<ModelJob>,
    /// Every reservation that has been given out.
    reservations: Vec<ReservationId>,
}

impl Model {
    fn state(&self, job: &ModelJob) -> JobState {
        use JobState::*;
        let is_stuck =
            |&other: &usize| matches!(self.state(&self.jobs[other]), Failed | Cancelled | Blocked);
        if job.state == Waiting && job.after.iter().any(is_stuck) { Blocked } else { job.state }
    }

    fn next(&self) -> Option<usize> {
        let is_ready = |&id: &usize| {
            let job = &self.jobs[id];
            let is_free = job.after.iter().all(|&other| self.jobs[other].state == JobState::Done);
            job.state == JobState::Waiting && job.ready_at <= self.now && is_free
        };
        (0..self.jobs.len()).filter(is_ready).min_by_key(|&id| -self.jobs[id].priority)
    }

    fn holding(&mut self, reservation: ReservationId) -> Result<&mut ModelJob, Code> {
        self.jobs
            .iter_mut()
            .find(|job| job.held.is_some_and(|(id, _)| id == reservation))
            .ok_or(Code::LeaseLost)
    }
}

impl ModelJob {
    fn end_attempt(&mut self) {
        self.state = if self.attempts < ATTEMPTS { JobState::Waiting } else { JobState::Failed };
        self.held = None;
    }
}

fn apply(place: &Place, (db, queue): &(Database, Queue<usize, ()>), model: &mut Model, call: Call) {
    let (now, count) = (model.now, model.jobs.len());
    let coded = |result: leasehold::Result<()>| result.map_err(|error| error.code());
    match call {
        Call::Push { priority, delay, after } => {
            let after: Vec<_> =
                after.iter().filter(|_| count > 0).map(|other| other.index(count)).collect();
            let push =
                queue.push(&count).id(count.to_string()).priority(priority).delay(secs(delay));
            push.after(after.iter().map(usize::to_string)).wait().unwrap();
            let (ready_at, state) = (now + delay, JobState::Waiting);
            model.jobs.push(ModelJob { priority, ready_at, after, attempts: 0, state, held: None });
        }
        Call::Reserve => {
            let got = queue.reserve().ttl(secs(TTL)).timeout(Duration::ZERO).wait();
            assert_eq!(
                got.as_ref().map(|job| job.payload).map_err(|it| it.code()),
                model.next().ok_or(Code::TimedOut)
            );
            if let Ok(got) = got {
                let job = &mut model.jobs[got.payload];
                (job.state, job.attempts) = (JobState::Running, job.attempts + 1);
                job.held = Some((got.reservation.id(), now + TTL));
                model.reservations.push(got.reservation.id());
                assert_eq!(got.attempt, job.attempts);
            }
        }
        Call::Complete(which) | Call::Fail(which) | Call::Release(which)
            if !model.reservations.is_empty() =>
        {
            let latest = &model.reservations[model.reservations.len().saturating_sub(3)..];
            let id = *which.get(latest);
            let result = match call {
                Call::Complete(_) => queue.complete(id, &()).wait(),
                Call::Fail(_) => queue.fail(id, "").wait(),
                _ => db.locks().release(id).wait(),
            };
            let expected = model.holding(id).map(|job| {
                job.end_attempt();
                match call {
                    Call::Complete(_) => job.state = JobState::Done,
                    Call::Fail(_) => job.ready_at = now + job.attempts as u64,
                    _ => {}
                }
            });
            assert_eq!(coded(result), expected);
            // Another process hears of the release only once it has been written.
            db.locks().holders().wait().unwrap();
        }
        Call::Cancel(which) if count > 0 => {
            let job = &mut model.jobs[which.index(count)];
            let may = job.state != JobState::Done;
            assert_eq!(
                coded(queue.cancel(which.index(count).to_string()).wait()),
                may.then_some(()).ok_or(Code::Conflict)
            );
            if may {
                (job.state, job.held) = (JobState::Cancelled, None);
            }
        }
        Call::Retry(which) if count > 0 => {
            let job = &mut model.jobs[which.index(count)];
            let may = matches!(job.state, JobState::Failed | JobState::Cancelled);
            assert_eq!(
                coded(queue.retry(which.index(count).to_string()).wait()),
                may.then_some(()).ok_or(Code::Conflict)
            );
            if may {
                (job.state, job.attempts, job.ready_at) = (JobState::Waiting, 0, 0);
            }
        }
        _ => {
            place.clock.advance(secs(1));
            model.now += 1;
            let has_run_out =
                |job: &&mut ModelJob| job.held.is_some_and(|(_, until)| until <= now + 1);
            model.jobs.iter_mut().filter(has_run_out).for_each(ModelJob::end_attempt);
        }
    }
}

fn check(cases: u32, new_place: fn() -> Place) {
    let after = prop::collection::vec(any::<Index>(), 0..3);
    let call = prop_oneof![
        2 => (-1..2, 0..3u64).prop_map(|(priority, delay)| Call::Push { priority, delay, after: vec![] }),
        2 => (-1..2, 0..2u64, after).prop_map(|(priority, delay, after)| Call::Push { priority, delay, after }),
        6 => Just(Call::Reserve),
        3 => any::<Index>().prop_map(Call::Complete),
        2 => any::<Index>().prop_map(Call::Fail),
        1 => any::<Index>().prop_map(Call::Release),
        1 => any::<Index>().prop_map(Call::Cancel),
        2 => any::<Index>().prop_map(Call::Retry),
        3 => Just(Call::Tick),
    ];
    let result = TestRunner::new(seeded(cases)).run(
        &prop::collection::vec((call, 0..2usize), 1..60),
        |calls| {
            let (place, mut model) = (new_place(), Model::default());
            let handles = [place.open(), place.open()]
                .map(|db| (db.clone(), db.queue("jobs").attempts(ATTEMPTS)));
            calls
                .into_iter()
                .for_each(|(call, side)| apply(&place, &handles[side], &mut model, call));

            // The stats come first, since they end the attempts of lost workers, which may block others.
            let stats = handles[0].1.stats().wait().unwrap();
            let states: Vec<_> = model.jobs.iter().map(|job| model.state(job)).collect();
            assert_eq!(
                stats.blocked,
                states.iter().filter(|&&state| state == JobState::Blocked).count() as u64
            );
            for (id, expected) in states.into_iter().enumerate() {
                let job = handles[1].1.get(id.to_string()).wait().unwrap().unwrap();
                assert_eq!(
                    (job.state, job.attempts),
                    (expected, model.jobs[id].attempts),
                    "job {id}"
                );
            }
            Ok(())
        },
    );
    result.unwrap();
}

#[test]
fn a_queue_in_memory_follows_the_model() {
    check(300, Place::memory);
}

#[test]
#[cfg(feature = "sqlite")]
fn a_queue_on_sqlite_follows_the_model() {
    check(25, Place::sqlite);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs scripts/with-postgres"]
fn a_queue_on_postgres_follows_the_model() {
    check(12, Place::postgres);
}
