//! One round: workers run on an empty database and folder while they are killed and stopped.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, panic, process, thread};

use fastrand::Rng;
use leasehold::{Clock, Fence};
use tempfile::TempDir;

use crate::check::check;
use crate::client::{Client, declare_names, open_accounts};
use crate::history::{self, Call, Journal, Operation, Outcome, SessionSeen};
use crate::support::{Child, Place, Role, eventually, ms};
use crate::totals::Totals;
use crate::workload::{pick, visits};

const PROCESSES: usize = 4;
const THREADS: usize = 3;
const FAULTS: usize = 24;
/// How much the journals grow between two faults, so that a slow machine does as much in between.
const BYTES_BETWEEN_FAULTS: std::ops::Range<u64> = 1_000..80_000;

const JOURNALS: &str = "journals";
const ROOT: &str = "root";
const FINISHED: &str = "finished";

/// Runs a round and checks its history. If that fails, it panics and keeps the journals.
pub fn run(place: &Place, seed: u64) -> Totals {
    let mut folder = TempDir::with_prefix("leasehold-faults-").unwrap();
    folder.disable_cleanup(true);
    let (journals, root) = (folder.path().join(JOURNALS), folder.path().join(ROOT));
    fs::create_dir(&journals).and_then(|()| fs::create_dir(&root)).unwrap();
    println!("round with seed {seed} in {}", folder.path().display());

    // This sets the journal mode. It is closed so that killing every worker forces a recovery.
    let db = place.open_with(Clock::system());
    open_accounts(&db);
    declare_names(&db);
    db.close().wait().unwrap();
    let journal = Journal::create(&journals, 0);
    let mut crew = Crew { place, folder: folder.path(), journal, started: 0 };
    let stops = crew.harass(&mut Rng::with_seed(seed));
    let auditor = Client::new(place.open_with(Clock::system()), &root, crew.journal);
    auditor.audit();
    auditor.close_sessions();

    let history = history::load(&journals);
    auditor.await_release_of(&history.iter().filter_map(reserved_by_a_session).collect());
    if let Err(violation) = check(&history) {
        panic!("the round with seed {seed} broke a rule: {violation}");
    }
    folder.disable_cleanup(false);
    Totals::of(&history, stops)
}

fn reserved_by_a_session(operation: &Operation) -> Option<Fence> {
    match operation.outcome {
        Outcome::Shows(SessionSeen::Reserved(fence)) => Some(fence),
        _ => None,
    }
}

/// A worker's whole life.
pub fn work(role: &Role) {
    let [_, folder, process, seed] = &role.args[..] else { panic!("not a worker's arguments") };
    let (folder, mut rng) = (Path::new(folder), Rng::with_seed(seed.parse().unwrap()));
    // A panic on any thread, the library's too, has to reach the parent.
    let voice = Role { args: Vec::new() };
    panic::set_hook(Box::new(move |panic| {
        eprintln!("{panic}");
        voice.say(format!("{:?}", panic.to_string()));
        process::exit(1);
    }));

    let journal = Journal::create(&folder.join(JOURNALS), process.parse().unwrap());
    let client = Client::new(role.open(), &folder.join(ROOT), journal);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            let visits = visits(rng.u64(..)).take_while(|_| !is_over.load(Ordering::Relaxed));
            scope.spawn(|| visits.for_each(|visit| client.visit(visit)));
        }
        role.hear();
        is_over.store(true, Ordering::Relaxed);
    });
    let _witness = client.hold_the_witness();
    role.say(FINISHED);
    role.hear();
}

struct Crew<'a> {
    place: &'a Place,
    folder: &'a Path,
    journal: Journal,
    started: u32,
}

struct Worker {
    child: Child,
    process: u32,
}

impl Crew<'_> {
    /// Returns how many times a worker was stopped.
    fn harass(&mut self, rng: &mut Rng) -> u64 {
        let mut workers: Vec<_> = (0..PROCESSES).map(|_| self.start(rng)).collect();
        let mut stops = 0;
        for fault in 0..FAULTS {
            self.let_them_work(rng.u64(BYTES_BETWEEN_FAULTS));
            rng.shuffle(&mut workers);
            // Every round has a stop and a kill, whatever its seed.
            let (is_stopped, killed) = match rng.u8(..100) {
                _ if fault == 0 => (true, 1),
                0..40 => (false, 1),
                40..45 => (false, PROCESSES),
                45..60 => (true, 1),
                _ => (true, 0),
            };
            if is_stopped {
                stops += 1;
                workers[0].child.stop();
                // The longest outlasts the grace that a started write gets, for `outcome_unknown`.
                thread::sleep(ms(pick(rng, [2, 5, 10, 20, 20, 40, 40, 40, 60, 60, 80, 320])));
                if killed == 0 {
                    workers[0].child.resume();
                }
            }
            workers.drain(..killed).for_each(|worker| self.kill(worker));
            workers.resize_with(PROCESSES, || self.start(rng));
        }

        self.let_them_work(rng.u64(BYTES_BETWEEN_FAULTS));
        workers.iter_mut().for_each(|worker| worker.child.say("finish"));
        workers.iter_mut().for_each(|worker| assert_eq!(worker.child.hear(), FINISHED));
        // One dies with a lease that nobody revokes, for the audit to find ended.
        self.kill(workers.remove(0));
        for Worker { mut child, .. } in workers {
            child.say("exit");
            child.join();
        }
        stops
    }

    fn start(&mut self, rng: &mut Rng) -> Worker {
        self.started += 1;
        let (process, folder) = (self.started, self.folder.to_str().unwrap().to_owned());
        let args = [self.place.location(), folder, process.to_string(), rng.u64(..).to_string()];
        Worker { child: Child::spawn(args), process }
    }

    fn kill(&self, Worker { child, process }: Worker) {
        self.journal.note(Call::Killing(process));
        let last_words = child.kill_running();
        assert!(last_words.is_empty(), "process {process} failed: {last_words:?}");
    }

    fn let_them_work(&self, bytes: u64) {
        let written = || {
            let journals = fs::read_dir(self.folder.join(JOURNALS)).unwrap();
            journals.map(|entry| entry.unwrap().metadata().unwrap().len()).sum::<u64>()
        };
        let mut reached = written();
        let goal = reached + bytes;
        while reached < goal {
            let before = reached;
            eventually("some worker makes a call", || {
                thread::sleep(ms(2));
                reached = written();
                reached > before
            });
        }
    }
}
