//! Whether an operation costs more when many reservations are live, on loopback.

use std::time::Duration;

use futures::executor::block_on;
use futures::{StreamExt, stream};
use leasehold::database::Durability;
use leasehold::{Claim, Database};

use crate::common::{filled, keys, task};
use crate::measure::{LONG_TIMEOUT, blocking_lease, median, path_key, sized, time_each};
use crate::server::Schema;

pub fn with_many_reservations() {
    let counts = sized([1_000, 100_000], [10, 100]);
    let urls = counts.map(url_with_reservations);
    let ids = keys(sized(100, 3));

    // A sync can take long enough to hide a rise in the rest, so this is also measured without one.
    for durability in [Durability::Full, Durability::Relaxed] {
        let sides = urls.each_ref().map(|url| {
            let db = Database::builder().durability(durability).open(url).wait().unwrap();
            (db.locks(), filled(&db, &ids))
        });
        let compare = |name: &str, operation: &dyn Fn(usize, usize)| {
            let slice = |side| time_each(ids.len(), |n| operation(side, n));
            let (few, many) = (0..sized(15, 1)).map(|_| (slice(0), slice(1))).unzip();
            let [few, many] = [few, many].map(median);
            println!(
                "  {name}, {durability:?}: {few:.2?} beside {} reservations and {many:.2?} beside {}, \
                 ratio {:.2} (target: at most 1.5)",
                counts[0],
                counts[1],
                many.div_duration_f64(few),
            );
        };
        // These keys are in the same folders as the reserved ones.
        compare("grant and release", &|side, n| {
            blocking_lease(&sides[side].0, &path_key(counts[1] + n)).release().wait().unwrap();
        });
        compare("put", &|side, n| {
            sides[side].1.put(&ids[n], &task(fastrand::u64(..1 << 32))).wait().unwrap();
        });
    }
}

/// A new database in which the first `count` paths are reserved.
fn url_with_reservations(count: usize) -> String {
    let url = Schema::new().url();
    let db = Database::builder().durability(Durability::Relaxed).open(&url).wait().unwrap();
    let locks = &db.locks();
    block_on(stream::iter(0..count).for_each_concurrent(256, async |n| {
        let reserve = locks.reserve([Claim::exclusive(path_key(n))]).owner("agent-8");
        reserve.ttl(Duration::from_secs(3600)).timeout(LONG_TIMEOUT).await.map(drop).unwrap();
    }));
    assert_eq!(locks.conflicts([Claim::exclusive(path_key(0))]).wait().unwrap().len(), 1);
    url
}
