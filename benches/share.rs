//! The example servers, launched with and without a shared process.
//!
//! What does the relay add to a call, and how much memory do six launches take?

mod common;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use common::{folder, is_measuring, keys};
use serde_json::{Value, json};

const LAUNCHES: usize = 6;

fn main() {
    let (workspace, index) = (example("workspace"), example("shared_index"));
    let (site, sockets) = (folder(), tempfile::tempdir().unwrap());
    let launch = |program: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        Launch::new(command.args(arguments).current_dir(&site).env("TMPDIR", sockets.path()))
    };
    let plain = ["serve", "--db=state.db"];
    let shared = ["serve", "--db=state.db", "--share", "--share-idle-ms=0"];
    let task = json!({ "id": "t" });

    let mut pair = [launch(&workspace, &plain), launch(&workspace, &shared)];
    pair[0].call("create_task", &json!({ "id": "t", "value": { "notes": "n".repeat(200) } }));
    for tool in ["get_task", "vote"] {
        let [direct, relayed] = median_calls(&mut pair, tool, &task);
        let ratio = relayed.div_duration_f64(direct);
        println!(
            "{tool}: {relayed:.0?} through the relay, over {direct:.0?} on plain stdio: \
             {ratio:.2} (target: at most 1.5)"
        );
    }
    drop(pair);

    let [apart, together] = [&plain[..], &shared].map(|arguments| {
        let launches = (0..LAUNCHES).map(|_| launch(&workspace, arguments));
        mebibytes(launches, "get_task", &task)
    });
    println!(
        "{LAUNCHES} launches of workspace: {apart:.1} MiB, and {together:.1} MiB with --share"
    );

    let words = if is_measuring() { 1_000_000 } else { 100 };
    fs::write(site.path().join("words.txt"), keys(words).join("\n")).unwrap();
    // This example always shares, except between launches whose arguments differ.
    let [apart, together] = [LAUNCHES, 1].map(|groups| {
        let launches = (0..LAUNCHES).map(|n| launch(&index, &[&(n % groups + groups).to_string()]));
        mebibytes(launches, "spell", &json!({ "word": "lease" }))
    });
    println!(
        "{LAUNCHES} launches of shared_index on {words} words: {apart:.1} MiB with a process each, \
         and {together:.1} MiB with one"
    );
}

/// Builds an example as this program was built.
fn example(name: &str) -> PathBuf {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.toml");
    let profile = if is_measuring() { "--profile=bench" } else { "--profile=dev" };
    let mut build = escargot::CargoBuild::new().manifest_path(manifest).example(name);
    // Some build scripts run again when these change.
    for (variable, _) in env::vars_os() {
        let name = variable.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            build = build.env_remove(&variable);
        }
    }
    build.all_features().arg(profile).run().unwrap().path().to_owned()
}

/// The median time of a call on each launch. They take turns, so that drift falls on both alike.
fn median_calls(pair: &mut [Launch; 2], tool: &str, arguments: &Value) -> [Duration; 2] {
    let (rounds, calls) = if is_measuring() { (40, 100) } else { (1, 2) };
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (launch, times) in pair.iter_mut().zip(&mut times) {
            times.extend((0..calls).map(|_| launch.call(tool, arguments)));
        }
    }
    times.map(|mut times| {
        times.sort();
        times[times.len() / 2]
    })
}

/// The proportional set size of the launches and their shared processes, after one call on each.
/// It ends them all. Only Linux has the figure.
fn mebibytes(launches: impl Iterator<Item = Launch>, tool: &str, arguments: &Value) -> f64 {
    let mut launches = Vec::from_iter(launches);
    let mut started = BTreeSet::new();
    for launch in &mut launches {
        launch.call(tool, arguments);
        started.extend(children(launch.process.id()));
    }
    let kibibytes = |process: u32| {
        let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).ok()?;
        rollup.split_once("\nPss:")?.1.split_whitespace().next()?.parse::<f64>().ok()
    };
    let processes = launches.iter().map(|launch| launch.process.id()).chain(started.clone());
    let total: f64 = processes.map(|process| kibibytes(process).unwrap_or(f64::NAN)).sum();
    for process in started {
        let process = rustix::process::Pid::from_raw(process as i32).unwrap();
        rustix::process::kill_process(process, rustix::process::Signal::KILL).unwrap();
    }
    total / 1024.0
}

fn children(parent: u32) -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |process| {
        let status = fs::read_to_string(process.path().join("status")).ok()?;
        status.contains(&format!("\nPPid:\t{parent}\n")).then_some(())?;
        process.file_name().to_str()?.parse().ok()
    })
}

struct Launch {
    process: Child,
    output: BufReader<ChildStdout>,
    calls: u64,
}

impl Launch {
    fn new(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process, calls: 0 }
    }

    /// The time from sending a call to having its answer.
    fn call(&mut self, tool: &str, arguments: &Value) -> Duration {
        self.calls += 1;
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params = json!({ "name": tool, "arguments": arguments, "_meta": meta });
        let call =
            json!({ "jsonrpc": "2.0", "id": self.calls, "method": "tools/call", "params": params });
        let (call, mut answer) = (format!("{call}\n"), String::new());

        let start = Instant::now();
        self.process.stdin.as_ref().unwrap().write_all(call.as_bytes()).unwrap();
        self.output.read_line(&mut answer).unwrap();
        let took = start.elapsed();
        assert!(answer.contains(r#""isError":false"#), "{answer}");
        took
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        // This closes its input first.
        self.process.wait().unwrap();
    }
}
