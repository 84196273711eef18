//! Four processes write to one SQLite file as fast as they can. How long is the slowest commit?

mod common;

use std::path::Path;
use std::time::{Duration, Instant};

use common::{Helper, Plain, folder, is_measuring, keys, task};
use leasehold::Database;

fn main() {
    if let Some(args) = Helper::args() {
        return write(
            &args[0],
            Path::new(&args[1]),
            Duration::from_millis(args[2].parse().unwrap()),
        );
    }
    let millis = if is_measuring() { "3000" } else { "50" };
    let [ours, theirs] = ["leasehold", "rusqlite"].map(|kind| {
        let folder = folder();
        let path = folder.path().join("state.db");
        // One at a time, since plain rusqlite cannot set a file up from several processes at once.
        let mut writers = [(); 4].map(|()| {
            let mut writer = Helper::spawn(&[kind, path.to_str().unwrap(), millis]);
            writer.answer();
            writer
        });
        writers.iter_mut().for_each(Helper::prompt);
        let results =
            writers.map(|mut writer| [(); 2].map(|()| writer.answer().parse::<u64>().unwrap()));
        let slowest = results.iter().map(|[_, slowest]| *slowest).max().unwrap() as f64 / 1e3;
        println!(
            "{kind}: slowest commit {slowest:.1} ms, commits by process {:?}",
            results.map(|[commits, _]| commits)
        );
        slowest
    });
    println!("slowest commit, rusqlite's over ours: {:.1} (target: at least 5)", theirs / ours);
}

fn write(kind: &str, path: &Path, span: Duration) {
    type Put = Box<dyn Fn(&str, u64)>;
    let put: Put = if kind == "leasehold" {
        let tasks = Database::open(path).wait().unwrap().collection("tasks");
        Box::new(move |id, serial| drop(tasks.put(id, &task(serial)).wait().unwrap()))
    } else {
        let plain = Plain::open(path);
        Box::new(move |id, serial| plain.put(id, &task(serial)))
    };
    let ids = keys(10_000);
    println!("ready");
    Helper::is_prompted();

    let (start, mut commits, mut slowest) = (Instant::now(), 0, Duration::ZERO);
    while start.elapsed() < span {
        let commit = Instant::now();
        put(&ids[fastrand::usize(..ids.len())], fastrand::u64(..1 << 32));
        (commits, slowest) = (commits + 1, slowest.max(commit.elapsed()));
    }
    println!("{commits}\n{}", slowest.as_micros());
}
