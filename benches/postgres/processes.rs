//! What several processes get done together, each as fast as it can.

use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::join_all;
use leasehold::Database;

use crate::common::{Helper, task};
use crate::measure::{LONG_TIMEOUT, lease, path_key, sized};
use crate::relay::Relay;
use crate::server::Schema;

/// Each task has this many keys or records, which no other task uses.
const KEYS_EACH: usize = 128;

// The workloads, by the names that a process is given and that are printed.
const LEASES: &str = "leases on unrelated keys";
const HOT_LEASES: &str = "leases on one key";
const PUTS: &str = "puts to one collection";
const SEPARATE_PUTS: &str = "puts to a collection for each process";

fn most_processes() -> usize {
    sized(8, 2)
}

pub fn eight_over_one() {
    let most = most_processes();
    let targets =
        [(LEASES, "target: at least 6"), (PUTS, "target: at least 6"), (HOT_LEASES, "no target")];
    for (workload, target) in targets {
        let relay = Relay::to(&Schema::new().url());
        let mut workers = start(workload, relay.url(), 1);
        let [one, all] = rates(&mut workers, [1, most]);
        println!(
            "  {workload}: {one:.0} a second by one process and {all:.0} by {most}, \
             ratio {:.1} ({target})",
            all / one,
        );
    }
}

/// With one task in a process, each put is a commit. With more, a process commits them in groups.
pub fn ceilings() {
    let counts @ [_, half, most] = [1, most_processes() / 2, most_processes()];
    println!("  on loopback, by 1, {half} and {most} processes; a lease is a grant and a release");
    let cases =
        [(PUTS, 1), (PUTS, 16), (SEPARATE_PUTS, 1), (LEASES, 1), (LEASES, 16), (HOT_LEASES, 1)];
    for (workload, tasks) in cases {
        let mut workers = start(workload, &Schema::new().url(), tasks);
        let [one, several, all] = rates(&mut workers, counts);
        println!(
            "  {workload}, {tasks} at a time in each: {one:.0}, {several:.0} and {all:.0} a second"
        );
    }
}

/// Starts the processes, and waits until each has its connections.
fn start(workload: &str, url: &str, tasks: usize) -> Vec<Helper> {
    let (tasks, millis) = (tasks.to_string(), sized("500", "10"));
    let spawn = |n: usize| Helper::spawn(&[workload, url, &n.to_string(), &tasks, millis]);
    let mut workers: Vec<_> = (0..most_processes()).map(spawn).collect();
    workers.iter_mut().for_each(|worker| drop(worker.answer()));
    workers
}

/// The median of the operations a second, for each of these numbers of processes.
fn rates<const N: usize>(workers: &mut [Helper], counts: [usize; N]) -> [f64; N] {
    let slices: Vec<_> =
        (0..sized(7, 1)).map(|_| counts.map(|count| rate(&mut workers[..count]))).collect();
    std::array::from_fn(|side| {
        let mut rates: Vec<_> = slices.iter().map(|slice| slice[side]).collect();
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    })
}

fn rate(workers: &mut [Helper]) -> f64 {
    let start = Instant::now();
    workers.iter_mut().for_each(Helper::prompt);
    let done: f64 = workers.iter_mut().map(|worker| worker.answer().parse::<f64>().unwrap()).sum();
    done / start.elapsed().as_secs_f64()
}

/// In a process that [`start`] made, works for a slice at each prompt, and answers with how many
/// operations that came to.
pub fn work(args: &[String]) {
    let [workload, url, numbers @ ..] = args else { panic!("a worker lacks its arguments") };
    let [process, tasks, millis] = [0, 1, 2].map(|n| numbers[n].parse::<usize>().unwrap());
    let db = Database::open(url).wait().unwrap();
    let collection = if workload == SEPARATE_PUTS { process } else { 0 };
    let (locks, records) = (db.locks(), db.collection(format!("tasks-{collection}")));

    let operate = async |number: usize| match workload.as_str() {
        LEASES => lease(&locks, &path_key(number)).await.release().await.unwrap(),
        HOT_LEASES => lease(&locks, &path_key(0)).await.release().await.unwrap(),
        PUTS | SEPARATE_PUTS => {
            let put = records.put(format!("{number:036}"), &task(fastrand::u64(..1 << 32)));
            put.timeout(LONG_TIMEOUT).await.unwrap();
        }
        _ => panic!("there is no workload called {workload}"),
    };
    let run_task = async |task: usize, until: Instant| {
        let (first_key, mut done) = ((process * tasks + task) * KEYS_EACH, 0);
        while done == 0 || Instant::now() < until {
            operate(first_key + done % KEYS_EACH).await;
            done += 1;
        }
        done
    };
    let run_slice = |span: Duration| {
        let until = Instant::now() + span;
        let done = block_on(join_all((0..tasks).map(|task| run_task(task, until))));
        println!("{}", done.iter().sum::<usize>());
    };

    run_slice(Duration::ZERO);
    while Helper::is_prompted() {
        run_slice(Duration::from_millis(millis as u64));
    }
}
