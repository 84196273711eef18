//! Cache hits, and a skewed load. Every cache hands out a shared pointer to its value.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use criterion::Criterion;
use leasehold::Cache;

use super::{cycling, keys};

const CAPACITY: usize = 10_000;
const TTL: Duration = Duration::from_secs(3600);

type Value = [u64; 4];
const VALUE: Value = [7; 4];

pub fn run(criterion: &mut Criterion) {
    hits(criterion);
    zipf(criterion);
}

fn hits(criterion: &mut Criterion) {
    let keys = keys(CAPACITY);
    // With room to spare, since quick_cache evicts from a full shard before the whole is full.
    let room = 2 * CAPACITY;
    let ours = Cache::builder().capacity(room).build();
    let quick = quick_cache::sync::Cache::new(room);
    let ours_ttl = Cache::builder().capacity(room).ttl(TTL).build();
    let moka = moka::sync::Cache::builder()
        .max_capacity(room as u64)
        .time_to_live(TTL)
        .build_with_hasher(foldhash::fast::RandomState::default());
    keys.iter().for_each(|key| drop(ours.insert(key.clone(), VALUE)));
    keys.iter().for_each(|key| quick.insert(key.clone(), Arc::new(VALUE)));
    keys.iter().for_each(|key| drop(ours_ttl.insert(key.clone(), VALUE)));
    keys.iter().for_each(|key| moka.insert(key.clone(), Arc::new(VALUE)));

    cycling(criterion, "cache_hit/leasehold", &keys, |key| ours.get(key).unwrap());
    cycling(criterion, "cache_hit/quick_cache", &keys, |key| quick.get(key).unwrap());
    cycling(criterion, "cache_hit_ttl/leasehold", &keys, |key| ours_ttl.get(key).unwrap());
    cycling(criterion, "cache_hit_ttl/moka", &keys, |key| moka.get(key).unwrap());
}

fn zipf(criterion: &mut Criterion) {
    let keys = keys(10 * CAPACITY);
    let requests: Vec<&str> = zipf_ranks(keys.len(), 1 << 20).map(|rank| &*keys[rank]).collect();

    let ours = Cache::builder().capacity(CAPACITY).build();
    cycling(criterion, "cache_zipf/leasehold", &requests, |&key| {
        ours.get_or_load_blocking(key, || Ok(VALUE)).wait().unwrap()
    });
    let quick = quick_cache::sync::Cache::<String, _>::new(CAPACITY);
    cycling(criterion, "cache_zipf/quick_cache", &requests, |&key| {
        quick.get_or_insert_with(key, || Ok::<_, Infallible>(Arc::new(VALUE))).unwrap()
    });
    let moka = moka::sync::Cache::<String, _>::builder()
        .max_capacity(CAPACITY as u64)
        .build_with_hasher(foldhash::fast::RandomState::default());
    cycling(criterion, "cache_zipf/moka", &requests, |&key| {
        moka.get_with_by_ref(key, || Arc::new(VALUE))
    });
}

/// `count` ranks below `ranks`, drawn with the Zipf exponent 0.9.
fn zipf_ranks(ranks: usize, count: usize) -> impl Iterator<Item = usize> {
    let mut total = 0.0;
    let cumulative = (1..=ranks).map(|rank| {
        total += (rank as f64).powf(-0.9);
        total
    });
    let cumulative: Vec<f64> = cumulative.collect();
    let mut random = fastrand::Rng::with_seed(9);
    (0..count).map(move |_| {
        let point = random.f64() * total;
        cumulative.partition_point(|&sum| sum < point)
    })
}
