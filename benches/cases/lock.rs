//! In-process leases on the paths of a source tree, beside the keyed lock that authors use.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::Criterion;
use futures::FutureExt;
use futures::executor::block_on;
use keyed_lock::r#async::KeyedLock;
use leasehold::LockManager;
use tokio::runtime::Runtime;

use super::on_two_threads;

const OWNER: &str = "agent-7";
const KEYS_FOR_EACH_THREAD: usize = 1024;
/// How many other files are held throughout.
const HELD: usize = 100;
const HOT_TASKS: u64 = 64;

/// A key such as `src/module_07/file_0123.rs`. Neighbouring numbers are in different folders.
fn path(number: usize) -> String {
    format!("src/module_{:02}/file_{number:04}.rs", number % 32)
}

pub fn run(criterion: &mut Criterion) {
    let locks = LockManager::new();
    let hold = |key: &str| locks.exclusive(key).owner("agent-3").ttl(Duration::MAX).into_future();
    uncontended(criterion, "leasehold", hold, |key| {
        locks.exclusive(key).owner(OWNER).into_future().map(Result::unwrap)
    });
    let keyed = KeyedLock::new();
    let lock = |key: &str| keyed.lock(key.to_owned());
    uncontended(criterion, "keyed_lock", lock, lock);

    let locks = LockManager::new();
    hot_key(criterion, "leasehold", move |key| {
        locks.exclusive(key).owner(OWNER).into_future().map(Result::unwrap)
    });
    let keyed: &'static _ = Box::leak(Box::new(KeyedLock::new()));
    hot_key(criterion, "keyed_lock", move |key| keyed.lock(key.to_owned()));
}

fn uncontended<H: Future, F: Future>(
    criterion: &mut Criterion,
    name: &str,
    hold: impl Fn(&str) -> H,
    take: impl Fn(&str) -> F + Sync,
) {
    let keys: Vec<_> = (0..2 * KEYS_FOR_EACH_THREAD).map(path).collect();
    let _held: Vec<_> = (0..HELD).map(|n| block_on(hold(&path(keys.len() + n)))).collect();
    let work = |thread: usize, calls: u64| {
        block_on(async {
            for key in keys[thread * KEYS_FOR_EACH_THREAD..][..KEYS_FOR_EACH_THREAD]
                .iter()
                .cycle()
                .take(calls as usize)
            {
                black_box(&take(key).await);
            }
        });
    };
    criterion.bench_function(&format!("lock_uncontended/{name}"), |bencher| {
        bencher.iter_custom(|calls| {
            let start = Instant::now();
            work(0, calls);
            start.elapsed()
        });
    });
    criterion.bench_function(&format!("lock_two_threads/{name}"), |bencher| {
        bencher.iter_custom(|calls| on_two_threads(|thread| work(thread, calls)));
    });
}

/// One iteration is a turn of every task.
fn hot_key<F>(
    criterion: &mut Criterion,
    name: &str,
    take: impl Fn(&str) -> F + Clone + Send + 'static,
) where
    F: Future<Output: Send> + Send,
{
    let (runtime, key) = (Runtime::new().unwrap(), path(0));
    let contend = |turns: u64| -> Duration {
        let start = Instant::now();
        let tasks = (0..HOT_TASKS).map(|_| {
            let (take, key) = (take.clone(), key.clone());
            runtime.spawn(async move {
                for _ in 0..turns {
                    let _held = take(&key).await;
                    tokio::task::yield_now().await;
                }
            })
        });
        runtime.block_on(futures::future::try_join_all(tasks)).unwrap();
        start.elapsed()
    };
    criterion
        .bench_function(&format!("lock_hot_key/{name}"), |bencher| bencher.iter_custom(contend));
}
