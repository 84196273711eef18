//! A permit and a pool checkout that need not wait, each taken and given back by one task.
//! Also a rate limit that lets each call pass.

use std::convert::Infallible;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Instant;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion};
use deadpool::managed::{self, Metrics, RecycleResult};
use leasehold::{Limiter, Pool, Rate, RateLimiter};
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

    rate_limit(criterion);
}

fn rate_limit(criterion: &mut Criterion) {
    const PER_SECOND: NonZeroU32 = NonZeroU32::new(10_000_000).unwrap();
    let owners = super::keys(1_000);

    let ours = RateLimiter::new(Rate::per_second(PER_SECOND.get()));
    super::cycling(criterion, "rate_limit/leasehold", &owners, |owner| {
        ours.acquire(owner).wait().unwrap()
    });
    // With our hasher, and its own quickest clock.
    let (quota, hasher) =
        (governor::Quota::per_second(PER_SECOND), foldhash::fast::RandomState::default());
    let theirs = governor::RateLimiter::<String, _, _>::dashmap_with_hasher(quota, hasher);
    super::cycling(criterion, "rate_limit/governor", &owners, |owner| {
        theirs.check_key(owner).unwrap()
    });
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
