//! Heap bytes for each entry of a full cache, with a key of 36 characters and a value of 8 bytes.
//!
//! leasehold hands out shared pointers, so its peer is quick_cache holding an `Arc`. quick_cache
//! can also hold a small value inline and copy it out, which the last column shows.

use std::sync::Arc;

use quick_cache::sync::Cache as Quick;

fn main() {
    println!("capacity  inserts  leasehold  quick_cache  ratio  quick_cache inline");
    for capacity in [1_000, 10_000, 100_000] {
        // Just filled, and after enough evictions to fill the memory of evicted keys as well.
        for inserts in [capacity, 4 * capacity] {
            let ours = per_entry(inserts, |keys| {
                let cache = leasehold::Cache::builder().capacity(capacity).build();
                keys.for_each(|key| drop(cache.insert(key, 7_u64)));
                (cache.stats().entries as usize, cache)
            });
            let quick = quick_cache(capacity, inserts, || Arc::new(7_u64));
            let inline = quick_cache(capacity, inserts, || 7_u64);
            let ratio = ours / quick;
            println!("{capacity:8} {inserts:8} {ours:10.1} {quick:12.1} {ratio:6.2} {inline:19.1}");
        }
    }
}

fn quick_cache<V: Clone>(capacity: usize, inserts: usize, value: impl Fn() -> V) -> f64 {
    per_entry(inserts, |keys| {
        let cache = Quick::new(capacity);
        keys.for_each(|key| cache.insert(key, value()));
        (cache.len(), cache)
    })
}

/// `fill` gives the number of entries and the cache, which lives until its bytes are counted.
fn per_entry<C>(
    inserts: usize,
    fill: impl FnOnce(&mut dyn Iterator<Item = String>) -> (usize, C),
) -> f64 {
    let mut keys = (0..inserts).map(|n| format!("{n:036}").as_str().to_owned());
    let mut filled = None;
    let heap = allocation_counter::measure(|| filled = Some(fill(&mut keys)));
    heap.bytes_current as f64 / filled.expect("the closure has run").0 as f64
}
