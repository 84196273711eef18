//! The largest numbers are legal, and nothing is allocated for a capacity before it is used.

use std::time::Duration;

use leasehold::{
    Cache, Claim, Code, DiskCache, Fence, Limiter, Pool, Record, Session, SessionRegistry, Version,
};
use tempfile::TempDir;

use crate::cap::{Cap, capped};
use crate::support::{Place, code, on_every_backend};

const EVER: Duration = Duration::MAX;
const ALL: usize = usize::MAX;

on_every_backend!(the_largest_times_versions_and_fences);

fn the_largest_times_versions_and_fences(place: Place) {
    let db = place.open();
    let (locks, records) = (db.locks(), db.collection::<u8>("records"));
    let lease = locks.exclusive("a").ttl(EVER).keep_alive(EVER).timeout(EVER).wait().unwrap();
    let held = locks.reserve([Claim::exclusive("b")]).ttl(EVER).wait().unwrap();
    locks.renew(held.id()).ttl(EVER).timeout(EVER).wait().unwrap();
    let kept = records.insert("id", &1).under(&lease).timeout(EVER).wait().unwrap();

    for number in [i64::MAX as u64, u64::MAX] {
        let version = Version::new(number);
        assert_eq!(code(locks.revoke(Fence::new(number), "").wait()), Code::NotFound);
        assert_eq!(code(records.put("id", &2).if_version(version).wait()), Code::Conflict);
        assert_eq!(code(records.merge(&Record::new("id", version, 3), &2).wait()), Code::Conflict);
        assert_eq!(code(records.changes(version).wait()), Code::InvalidInput);
    }
    assert_eq!(records.list().limit(ALL).timeout(EVER).wait().unwrap().records, [kept]);
    assert_eq!(place.open().locks().holders().wait().unwrap().len(), 2);
}

#[test]
fn the_largest_capacities() {
    capped(Cap::SMALL, TempDir::new, |folder| {
        let counted = Cache::builder().capacity(ALL).ttl(EVER).build();
        let weighed = Cache::builder().max_weight(u64::MAX, |_, _| ALL).build();
        for cache in [counted, weighed] {
            cache.insert(1, 10);
            cache.insert_with_ttl(2, 20, EVER);
            assert_eq!(cache.get(&2).as_deref(), Some(&20));
        }

        let sessions = SessionRegistry::builder().capacity(ALL).per_owner(ALL);
        let sessions = sessions.idle(EVER).max_age(EVER).build();
        let handle = Session::id(&sessions.open("ada", 7).unwrap()).to_string();
        assert_eq!(*sessions.resume("ada", handle).unwrap(), 7);

        let limiter = Limiter::builder().total(ALL).per_owner(ALL).queue(ALL).build();
        let results = limiter.map("ada", [1, 2], async |n| Ok(n)).timeout(EVER).wait();
        assert_eq!(results.into_iter().flatten().collect::<Vec<_>>(), [1, 2]);
        let results = limiter.map_blocking("ada", [1, 2], Ok).timeout(EVER).wait();
        assert_eq!(results.into_iter().flatten().collect::<Vec<_>>(), [1, 2]);
        let pool = Pool::builder(async || Ok(7)).capacity(ALL).per_owner(ALL).queue(ALL).idle(EVER);
        assert_eq!(*pool.build().get("ada").timeout(EVER).wait().unwrap(), 7);

        let folder = folder.unwrap();
        let disk = DiskCache::builder(folder.path()).max_bytes(u64::MAX).open().wait().unwrap();
        disk.insert("key", 7).timeout(EVER).wait().unwrap();
        assert_eq!(disk.get("key").wait().unwrap(), Some(7));
    });
}
