//! The cases, one module for each primitive, and what they share.

mod cache;
pub mod handoff;
mod limit;
mod lock;
mod queue;
mod records;
mod session;
mod snapshot;
mod store;

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use criterion::Criterion;

use crate::common::keys;

const TASKS: usize = 64;

pub fn criterion() -> Criterion {
    Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args()
}

pub fn run(criterion: &mut Criterion) {
    lock::run(criterion);
    handoff::run(criterion);
    session::run(criterion);
    cache::run(criterion);
    snapshot::run(criterion);
    store::run(criterion);
    records::run(criterion);
    queue::run(criterion);
    limit::run(criterion);
}

/// Measures the calls of many tasks, each of which gets its own from `new_call`. One iteration is a call
/// by every task.
fn concurrent<C, F>(criterion: &mut Criterion, name: &str, new_call: impl Fn() -> C)
where
    C: Fn() -> F + Send + 'static,
    F: Future + Send,
{
    let runtime = tokio::runtime::Runtime::new().unwrap();
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|calls| {
            let own_calls: Vec<_> = (0..TASKS).map(|_| new_call()).collect();
            let start = Instant::now();
            let tasks = own_calls.into_iter().map(|call| {
                runtime.spawn(async move {
                    for _ in 0..calls {
                        call().await;
                    }
                })
            });
            runtime.block_on(futures::future::try_join_all(tasks)).unwrap();
            start.elapsed()
        });
    });
}

/// The time that two threads take to run `work(thread)` side by side, for `iter_custom`.
fn on_two_threads(work: impl Fn(usize) + Sync) -> Duration {
    let ready = Barrier::new(2);
    let timed = |thread| {
        ready.wait();
        let start = Instant::now();
        work(thread);
        start.elapsed()
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| timed(1));
        timed(0).max(other.join().unwrap())
    })
}

/// Measures `call` on two threads, each of which cycles through `inputs` from a place of its own.
fn cycling<I: Sync, R>(
    criterion: &mut Criterion,
    name: &str,
    inputs: &[I],
    call: impl Fn(&I) -> R + Sync,
) {
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|calls| {
            on_two_threads(|thread| {
                let inputs = inputs.iter().cycle().skip(thread * inputs.len() / 2);
                inputs
                    .take(calls as usize)
                    .for_each(|input| drop(std::hint::black_box(call(input))));
            })
        });
    });
}
