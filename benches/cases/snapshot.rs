//! Two threads reading one value.

use std::hint::black_box;
use std::sync::{Arc, RwLock};

use arc_swap::ArcSwap;
use criterion::Criterion;
use leasehold::SnapshotCell;

use super::on_two_threads;

pub fn run(criterion: &mut Criterion) {
    let cell = SnapshotCell::new(7_u64);
    let swap = ArcSwap::from_pointee(7_u64);
    let lock = RwLock::new(Arc::new(7_u64));

    reading(criterion, "snapshot_load/leasehold", || || *cell.load());
    reading(criterion, "snapshot_load/arc_swap", || || *swap.load_full());
    reading(criterion, "snapshot_reader/leasehold", || {
        let mut reader = cell.reader();
        move || **reader.load()
    });
    reading(criterion, "snapshot_reader/arc_swap_cache", || {
        let mut cache = arc_swap::Cache::new(&swap);
        move || **cache.load()
    });
    reading(criterion, "snapshot_reader/rwlock_arc", || || *Arc::clone(&lock.read().unwrap()));
}

/// Each thread makes its own way to read with `reader`.
fn reading<R: FnMut() -> u64>(
    criterion: &mut Criterion,
    name: &str,
    reader: impl Fn() -> R + Sync,
) {
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|reads| {
            on_two_threads(|_| {
                let mut read = reader();
                for _ in 0..reads {
                    black_box(read());
                }
            })
        });
    });
}
