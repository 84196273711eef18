//! The cost of one operation at two sizes, the second ten times the first. An argument picks the cases
//! whose names contain it.

mod common;

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use common::{add_finished_jobs, filled, folder, is_measuring, keys, push_jobs, task};
use futures::StreamExt;
use futures::executor::block_on;
use futures::stream::FuturesUnordered;
use leasehold::database::Durability;
use leasehold::{Cache, Claim, Database, Lease, Limiter, LockManager, SessionRegistry};

const HOUR: Duration = Duration::from_secs(3600);

/// The time for one operation, given the size.
type Case<'a> = &'a dyn Fn(usize) -> Duration;

fn main() {
    let on_sqlite = |case: &dyn Fn(Database) -> Duration| {
        let folder = folder();
        case(open(folder.path()))
    };
    let cases: [(&str, usize, Case); 19] = [
        ("lease, beside holders of other roots", 1_000, &|n| {
            beside_holders(&LockManager::new(), "", n)
        }),
        ("lease, beside holders in its folder", 1_000, &|n| {
            beside_holders(&LockManager::new(), "src/", n)
        }),
        ("lease on SQLite, beside holders", 1_000, &|n| {
            on_sqlite(&|db| beside_holders(&db.locks(), "src/", n))
        }),
        ("writers queued on one key", 1_000, &|n| {
            drain(&LockManager::new(), n, |_| Claim::exclusive("k"))
        }),
        ("readers and writers queued on one key", 1_000, &|n| {
            drain(&LockManager::new(), n, |n| {
                if n % 100 == 0 { Claim::exclusive("k") } else { Claim::shared("k") }
            })
        }),
        ("waiters below one folder", 1_000, &|n| {
            drain(&LockManager::new(), n, |n| Claim::exclusive(format!("k/{n}")))
        }),
        ("writers queued on one key on SQLite", 1_000, &|n| {
            on_sqlite(&|db| drain(&db.locks(), n, |_| Claim::exclusive("k")))
        }),
        ("put after 1,200 missed lease changes", 10_000, &|n| {
            after_missed_changes(n, |db, round| {
                drop(db.collection("tasks").put("a", &task(round)).wait().unwrap());
            })
        }),
        ("lease after 1,200 missed lease changes", 10_000, &|n| {
            after_missed_changes(n, |db, _| drop(db.locks().exclusive("src/a").wait().unwrap()))
        }),
        ("get on SQLite", 10_000, &|n| {
            on_sqlite(&|db| {
                let ids = keys(n);
                let tasks = filled(&db, &ids);
                each(&ids, 20_000, |id| tasks.get(id).wait().unwrap())
            })
        }),
        ("put on SQLite", 10_000, &|n| {
            on_sqlite(&|db| {
                let ids = keys(n);
                let tasks = filled(&db, &ids);
                // The first write after the batch sweeps its history.
                drop(tasks.put(&ids[0], &task(2)).wait().unwrap());
                each(&ids, 10_000, |id| tasks.put(id, &task(1)).wait().unwrap())
            })
        }),
        ("checkout on SQLite, for each record", 10_000, &|n| {
            on_sqlite(&|db| {
                let tasks = filled(&db, &keys(n));
                each(&[()], 3, |()| tasks.checkout().wait().unwrap()) / n as u32
            })
        }),
        ("20 records by an index on SQLite", 10_000, &|n| {
            on_sqlite(&|db| {
                let by_votes = filled(&db, &keys(n)).index("by_votes", ["/votes"]).wait().unwrap();
                each(&[0], 2_000, |votes| by_votes.find(votes).limit(20).wait().unwrap())
            })
        }),
        ("job on SQLite, beside waiting jobs", 100_000, &|n| on_sqlite(&|db| work(&db, n))),
        ("job on SQLite, beside finished jobs", 100_000, &|n| {
            on_sqlite(&|db| {
                add_finished_jobs(&db, n);
                work(&db, 0)
            })
        }),
        ("cache insert that evicts", 1_000, &|n| {
            let cache = Cache::builder().capacity(n).build();
            each(&keys(10 * n), 500_000, |key| cache.insert(key.clone(), 0))
        }),
        ("session start", 1_000, &|n| {
            let sessions = SessionRegistry::builder().capacity(n).idle(HOUR).build();
            each(&keys(n), n, |name| sessions.get_or_init_blocking(name, || Ok(0)).wait().unwrap())
        }),
        ("session hit", 1_000, &|n| {
            let (sessions, names) =
                (SessionRegistry::builder().capacity(n).idle(HOUR).build(), keys(n));
            let get = |name: &String| sessions.get_or_init_blocking(name, || Ok(0)).wait().unwrap();
            names.iter().for_each(|name| drop(get(name)));
            each(&names, 500_000, get)
        }),
        ("owners queued for a permit", 1_000, &|n| {
            let (limiter, owners) = (Limiter::builder().total(1).queue(n).build(), keys(n));
            let held = limiter.acquire("first").wait().unwrap();
            queued(owners.iter().map(|owner| limiter.acquire(owner).into_future()), held) / n as u32
        }),
    ];

    println!(
        "{:<42}{:>8}{:>12}{:>12}{:>7}  (target: at most 1.5)",
        "", "size", "at size", "at 10 times", "ratio"
    );
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    for (name, size, case) in cases.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        let (size, runs) = if is_measuring() { (size, 3) } else { (10, 1) };
        let [small, large] =
            [size, 10 * size].map(|size| (0..runs).map(|_| case(size)).min().unwrap());
        println!(
            "{name:<42}{size:>8}{small:>12.1?}{large:>12.1?}{:>7.2}",
            large.div_duration_f64(small)
        );
    }
}

/// The time to take and complete a job, while this many others are waiting.
fn work(db: &Database, waiting: usize) -> Duration {
    push_jobs(db, waiting + common::sized(2_000, 3));
    let queue = db.queue::<String, ()>("jobs");
    each(&[()], 2_000, |()| queue.take().wait().unwrap().complete(&()).wait().unwrap())
}

/// Opens a database without the sync, which would hide everything else.
fn open(folder: &Path) -> Database {
    let builder = Database::builder().durability(Durability::Relaxed);
    builder.open(folder.join("state.db")).wait().unwrap()
}

/// The median time of `call` by a process that was idle while another made 1,200 changes to the
/// leases. Two handles on one file are two processes as far as the database can tell.
fn after_missed_changes(reservations: usize, call: impl Fn(&Database, u64)) -> Duration {
    let folder = folder();
    let (idle, busy) = (open(folder.path()), open(folder.path()).locks());
    let reserve = |key: &str| busy.reserve([Claim::exclusive(format!("src/{key}"))]).ttl(HOUR);
    for keys in keys(reservations).chunks(500) {
        let requests = keys.iter().map(|key| reserve(key).into_future());
        block_on(futures::future::try_join_all(requests)).unwrap();
    }
    call(&idle, 0);

    let rounds = if is_measuring() { 7 } else { 1 };
    let round = |round| {
        for _ in 0..600 {
            busy.release(reserve("busy").wait().unwrap().id()).wait().unwrap();
        }
        let start = Instant::now();
        call(&idle, round);
        start.elapsed()
    };
    let mut times: Vec<_> = (1..=rounds).map(round).collect();
    times.sort_unstable();
    times[times.len() / 2]
}

fn each<I, R>(inputs: &[I], calls: usize, call: impl Fn(&I) -> R) -> Duration {
    let calls = if is_measuring() { calls } else { 3 };
    let start = Instant::now();
    inputs.iter().cycle().take(calls).for_each(|input| drop(black_box(call(input))));
    start.elapsed() / calls as u32
}

fn beside_holders(locks: &LockManager, folder: &str, holders: usize) -> Duration {
    let keys: Vec<_> = keys(holders + 1024).iter().map(|key| format!("{folder}{key}")).collect();
    let held = keys[1024..].iter().map(|key| locks.exclusive(key).ttl(HOUR).into_future());
    let _held: Vec<Lease> = block_on(futures::future::try_join_all(held)).unwrap();
    each(&keys[..1024], 5_000, |key| locks.exclusive(key).wait().unwrap())
}

/// The time for each waiter to queue behind a holder of `k`, be granted and release.
fn drain(locks: &LockManager, waiters: usize, claim: impl Fn(usize) -> Claim) -> Duration {
    let held = locks.exclusive("k").wait().unwrap();
    queued((0..waiters).map(|n| locks.acquire([claim(n)]).timeout(HOUR).into_future()), held)
        / waiters as u32
}

fn queued<G>(
    requests: impl Iterator<Item: Future<Output = leasehold::Result<G>>>,
    held: G,
) -> Duration {
    let start = Instant::now();
    let mut waiting: FuturesUnordered<_> = requests.collect();
    block_on(async {
        assert!(futures::poll!(waiting.next()).is_pending());
        drop(held);
        while let Some(granted) = waiting.next().await {
            drop(granted.unwrap());
        }
    });
    start.elapsed()
}
