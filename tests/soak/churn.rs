//! The workload. Each pass uses new names, and leaves by every exit: a call, a drop or the clock.

use std::path::{Path, PathBuf};
use std::time::Duration;

use leasehold::database::Durability;
use leasehold::{
    Cache, Claim, Clock, Code, Database, Limiter, LockManager, Session, SessionRegistry,
};
use tempfile::TempDir;

use crate::layers::Layers;
use crate::support::{Task, code, eventually, secs};

/// Enough passes to fill all that is kept in bounded space: 11,000 changes to a collection, 4,096
/// ended sessions, and 15 minutes of retry keys. The 1,024 lost leases fit in the gauges' slack.
pub const WARM_UP: usize = 160;
/// How far a pass moves the clock.
const TICK: Duration = secs(60);
/// Of what is left to expire. It outlasts the pass that made it, and the next.
const TTL: Duration = secs(90);
/// How many names a pass gives to sessions, cache entries, permits and records.
pub const WIDTH: usize = 36;

pub struct Churn {
    clock: Clock,
    path: PathBuf,
    /// Two handles, which the database takes for two processes.
    dbs: [Database; 2],
    locks: LockManager,
    sessions: SessionRegistry<String>,
    cache: Cache<String, String>,
    limiter: Limiter,
    layers: Layers,
    passes: usize,
    _folder: TempDir,
}

impl Churn {
    pub fn new() -> Self {
        let (clock, folder) = (Clock::manual(), TempDir::new().unwrap());
        let path = folder.path().join("state.db");
        Self {
            dbs: [open(&path, &clock), open(&path, &clock)],
            locks: LockManager::builder().clock(clock.clone()).build(),
            // Neither has a bound that the run could reach: it is expiry that must empty them.
            sessions: SessionRegistry::builder()
                .capacity(usize::MAX)
                .idle(TTL)
                .on_close(drop)
                .clock(clock.clone())
                .build(),
            cache: Cache::builder().capacity(usize::MAX).ttl(TTL).clock(clock.clone()).build(),
            limiter: Limiter::builder().total(1).clock(clock.clone()).build(),
            layers: Layers::new(folder.path()),
            passes: 0,
            _folder: folder,
            clock,
            path,
        }
    }

    pub fn database(&self) -> &Path {
        &self.path
    }

    pub fn pass(&mut self) {
        let pass = self.passes;
        for item in 0..WIDTH {
            let name = name(pass, item);
            self.sessions.open(&name, name.clone()).unwrap();
            if item < 4 {
                use_leases(&self.locks, &self.locks, &name, item);
            }
            if item == 0 {
                self.end_sessions_by_hand(&name);
            }
            self.use_the_cache(&name);
            self.use_the_limiter(&name);
        }
        self.dbs.swap(0, 1);
        let [one, other] = &self.dbs;
        use_leases(&one.locks(), &other.locks(), &name(pass, 0), pass);
        use_records(one, other, pass);
        if pass.is_multiple_of(16) {
            self.visit(&name(pass, 1));
        }
        self.layers.pass(pass, &name(pass, 0));

        self.clock.advance(TICK);
        self.passes += 1;
        // Sweeps run in the background, and a backlog of them is not a leak.
        eventually("sessions and cache entries expire unasked", || {
            self.sessions.stats().live.max(self.cache.stats().entries) <= WIDTH as u64
        });
    }

    fn end_sessions_by_hand(&self, name: &str) {
        let handle = Session::id(&self.sessions.open(name, name.to_owned()).unwrap()).to_string();
        self.sessions.close(name, handle).wait().unwrap();
        self.sessions.get_or_init(name, async || Ok(name.to_owned())).wait().unwrap();
        self.sessions.remove(name).wait().unwrap();
        drop(Task::pending(self.sessions.get_or_init(name, std::future::pending)));
    }

    fn use_the_cache(&self, name: &str) {
        drop(Task::pending(self.cache.get_or_load(name, std::future::pending)));
        self.cache.get_or_load(name, async || Ok(name.to_owned())).wait().unwrap();
        let other = format!("{name}!");
        let mut entry = self.cache.write(&other).wait().unwrap();
        entry.set(name.to_owned());
        drop(Task::pending(self.cache.write(&other)));
        drop(entry);
        self.cache.invalidate(&other).unwrap();
    }

    fn use_the_limiter(&self, name: &str) {
        let permit = self.limiter.acquire(name).wait().unwrap();
        drop(Task::pending(self.limiter.acquire(format!("{name}?"))));
        let next = Task::pending(self.limiter.acquire(format!("{name}!")));
        drop(permit);
        drop(next.finish().unwrap());
    }

    /// Another process comes, takes a lease, and goes.
    fn visit(&self, name: &str) {
        let db = open(&self.path, &self.clock);
        drop(db.locks().exclusive(name).wait().unwrap());
        db.collection::<String>("records").len().wait().unwrap();
        db.close().wait().unwrap();
    }
}

pub fn open(path: &Path, clock: &Clock) -> Database {
    let builder = Database::builder().durability(Durability::Relaxed);
    builder.clock(clock.clone()).open(path).wait().unwrap()
}

/// Long, so that a leak of names shows soon.
fn name(pass: usize, item: usize) -> String {
    format!("{pass:08}/{item:02}/{}", "x".repeat(900))
}

fn use_leases(locks: &LockManager, rival: &LockManager, name: &str, turn: usize) {
    // Keys are parsed and secrets hashed, which is slow for long text in a debug build.
    let (owner, name) = (name, &name[..64]);
    let lease = locks.exclusive(name).owner(owner).keep_alive(TTL).wait().unwrap();
    assert_eq!(code(rival.shared(name).timeout(Duration::ZERO).wait()), Code::Busy);
    drop(Task::pending(rival.shared(name).owner(owner)));
    let next = rival.reserve([Claim::exclusive(name)]).ttl(TTL).group(name).retry_key(name);
    let next = Task::pending(next.owner(owner));
    drop(lease);
    let held = next.finish().unwrap();
    match turn % 4 {
        0 => locks.release(held.id()).wait().unwrap(),
        1 => assert_eq!(locks.release_group(name).wait().unwrap(), 1),
        2 => locks.revoke(held.fence(), name).wait().unwrap(),
        _ => {}
    }
}

fn use_records(db: &Database, other: &Database, pass: usize) {
    let (records, watched) = (db.collection::<String>("records"), other.collection("records"));
    let (id, value) = (|pass: usize, item: usize| format!("{pass:08}/{item:02}"), name(pass, 0));
    let head = watched.list().limit(1).wait().unwrap().version;
    let watcher = Task::pending(watched.changed(head));

    records.insert(id(pass, 0), &value).retry_key(id(pass, 0)).wait().unwrap();
    records.update(id(pass, 0), |value| value.push('!')).retry_key(id(pass, 0)).wait().unwrap();
    let _: leasehold::store::Changes<String> = watcher.finish().unwrap();
    let mut batch = db.batch();
    for item in 0..WIDTH {
        if item > 0 {
            batch = batch.insert(&records, id(pass, item), &String::new());
        }
        if let Some(last) = pass.checked_sub(1) {
            batch = batch.delete(&records, id(last, item));
        }
    }
    batch.wait().unwrap();
    assert_eq!(watched.len().wait().unwrap(), WIDTH as u64);
}
