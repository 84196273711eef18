//! `DiskCache`: keys do not delay each other, and size does not delay anybody.

use std::thread;
use std::time::Duration;

use leasehold::DiskCache;
use tempfile::TempDir;

use crate::measure::{print_ratio, quantile, scaled, text, time};

fn open(folder: &TempDir, max_bytes: impl Into<Option<u64>>) -> DiskCache {
    DiskCache::builder(folder.path()).max_bytes(max_bytes).open().wait().unwrap()
}

/// The reference is the same load into another cache, which costs the machine just as much.
pub fn hit_beside_a_large_load() {
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let [disk, unrelated] = folders.each_ref().map(|folder| open(folder, None));
    disk.insert("small", text(200)).wait().unwrap();
    let hit = || time(|| disk.get::<String>("small").wait().unwrap().unwrap());
    let mut idle: Vec<_> = (0..scaled(20_000)).map(|_| hit()).collect();
    let mut beside = [Vec::new(), Vec::new()];
    for round in 0..3 {
        for (loading, hits) in [&disk, &unrelated].into_iter().zip(&mut beside) {
            let large = text(scaled(50 << 20));
            thread::scope(|scope| {
                let load =
                    scope.spawn(|| loading.get_or_load_blocking([round], || Ok(large)).wait());
                hits.push(hit());
                while !load.is_finished() {
                    hits.push(hit());
                }
                load.join().unwrap().unwrap();
            });
        }
    }
    let [same, other] = &mut beside;
    for (name, share) in [("median", 0.5), ("99.9th percentile", 0.999)] {
        let time = quantile(same, share);
        print_ratio(&format!("{name}, against a load elsewhere"), time, quantile(other, share));
        print_ratio(&format!("{name}, against no load"), time, quantile(&mut idle, share));
    }
}

/// Both caches are full, and the inserts go once through the larger, so they pay for its listing.
pub fn ten_times_the_entries() {
    let sizes = [20_000, 2_000].map(|entries| scaled(entries) as u32);
    let insert = |disk: &DiskCache, key: u32| disk.insert(key.to_le_bytes(), 0).wait().unwrap();
    let caches = sizes.map(|entries| {
        let folder = TempDir::new().unwrap();
        let disk = open(&folder, None);
        (0..entries).for_each(|key| insert(&disk, key));
        (open(&folder, disk.stats().wait().unwrap().bytes), folder)
    });
    let (mut opens, mut inserts) = ([vec![], vec![]], [vec![], vec![]]);
    for key in sizes[0]..2 * sizes[0] {
        for (at, (disk, folder)) in caches.iter().enumerate() {
            inserts[at].push(time(|| insert(disk, key)));
            if key % 20 == 0 {
                // Unmeasured, or the first cache would warm the processor for the second.
                open(folder, None);
                opens[at].push(time(|| open(folder, None)));
            }
        }
    }
    let [large, small] = opens.map(|mut times| quantile(&mut times, 0.5));
    print_ratio("open, 20,000 entries against 2,000", large, small);
    let [large, small] = inserts.each_ref().map(|times| times.iter().sum::<Duration>() / sizes[0]);
    print_ratio("mean insert with eviction", large, small);
    let [large, small] = inserts.map(|mut times| quantile(&mut times, 1.0));
    print_ratio("slowest insert", large, small);
}
