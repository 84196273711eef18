//! In-process leases, beside the keyed locks that authors use or write.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use dashmap::DashMap;
use futures::executor::block_on;
use keyed_lock::r#async::KeyedLock;
use leasehold::LockManager;
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

use super::on_two_threads;
use crate::common::keys;

const HOT_TASKS: u64 = 64;

pub fn run(criterion: &mut Criterion) {
    let locks = LockManager::new();
    uncontended(criterion, "leasehold", async |key| locks.exclusive(key).await.unwrap());
    let keyed = &KeyedLock::new();
    uncontended(criterion, "keyed_lock", async |key| keyed.lock(key.to_owned()).await);
    let map = DashMap::<String, Arc<Mutex<()>>>::new();
    uncontended(criterion, "dashmap_tokio", async |key| {
        let mutex = Arc::clone(&map.entry(key.to_owned()).or_default());
        mutex.lock_owned().await
    });

    let locks = LockManager::new();
    hot_key(criterion, "leasehold", move |key| locks.exclusive(key).into_future());
    let keyed: &'static _ = Box::leak(Box::new(KeyedLock::new()));
    hot_key(criterion, "keyed_lock", move |key| keyed.lock(key.to_owned()));
}

fn uncontended<G>(criterion: &mut Criterion, name: &str, take: impl AsyncFn(&str) -> G + Sync) {
    let keys = keys(2048);
    let work = |thread: usize, calls: u64| {
        block_on(async {
            for key in keys[thread * 1024..][..1024].iter().cycle().take(calls as usize) {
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
    let (runtime, key) = (Runtime::new().unwrap(), keys(1).remove(0));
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
