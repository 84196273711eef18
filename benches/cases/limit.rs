//! A permit and a pool checkout that need not wait, each taken and given back by one task.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion};
use deadpool::managed::{self, Metrics, RecycleResult};
use leasehold::{Limiter, Pool};
use tokio::sync::Semaphore;

const SIZE: usize = 8;

pub fn run(criterion: &mut Criterion) {
    // Each call is by an owner that is idle until then, which is the dearest case.
    let owners = super::keys(64);
    let owner = |call: usize| &owners[call % 64];

    let mut group = criterion.benchmark_group("permit_uncontended");
    let limiter = Limiter::builder().total(SIZE).per_owner(3).build();
    awaiting(&mut group, "leasehold", async |call| limiter.acquire(owner(call)).await.unwrap());
    // Our permit can move to another task, and so can this one.
    let semaphore = Arc::new(Semaphore::new(SIZE));
    awaiting(&mut group, "tokio_owned", async |_| {
        Arc::clone(&semaphore).acquire_owned().await.unwrap()
    });
    group.finish();

    let mut group = criterion.benchmark_group("pool_checkout");
    let pool =
        Pool::builder(async || Ok(0_u64)).capacity(SIZE).per_owner(3).check(|_| true).build();
    awaiting(&mut group, "leasehold", async |call| pool.get(owner(call)).await.unwrap());
    let pool = managed::Pool::<Numbers>::builder(Numbers).max_size(SIZE).build().unwrap();
    awaiting(&mut group, "deadpool", async |_| pool.get().await.unwrap());
    group.finish();
}

/// Times `take` and the drop of its guard. The executor gives tokio no budget to yield for.
fn awaiting<G>(group: &mut BenchmarkGroup<WallTime>, name: &str, take: impl AsyncFn(usize) -> G) {
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|calls| {
            futures::executor::block_on(async {
                let start = Instant::now();
                for call in 0..calls as usize {
                    black_box(&take(call).await);
                }
                start.elapsed()
            })
        });
    });
}

struct Numbers;

impl managed::Manager for Numbers {
    type Type = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn recycle(&self, _: &mut u64, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}
