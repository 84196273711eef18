//! Churns through names that never come back, and checks that the process and its database stop
//! growing.
//!
//! As a test this makes a fixed number of passes at full speed. `scripts/soak` makes it last.
//! The gauges are those of the whole process, so this program has one test.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod churn;
mod gauges;
mod layers;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::time::{ClockId, clock_gettime};

use self::churn::{Churn, WARM_UP};
use self::gauges::GAUGES;
use self::support::secs;

/// The least number of passes after the warm-up. Were anything to keep the names of the middle
/// ones, that would be more than a gauge's slack.
const PASSES: usize = 192;
/// A long run takes one part in this many of a core.
const PACE: u32 = 3;
const ARENAS: &str = "MALLOC_ARENA_MAX";

#[test]
fn memory_threads_descriptors_and_the_database_level_off() {
    // With glibc's usual arena for each thread, resident memory wanders by 5 MiB with no leak.
    if env::var_os(ARENAS).is_none() {
        let mut again = Command::new(env::current_exe().unwrap());
        return assert!(again.arg("--nocapture").env(ARENAS, "1").status().unwrap().success());
    }
    let span = env::var("LEASEHOLD_SOAK_SECONDS").map_or(0, |text| text.parse().unwrap());
    let (began, span) = (Instant::now(), secs(span));
    let mut churn = Churn::new();
    (0..WARM_UP).for_each(|_| churn.pass());

    let mut samples = Vec::new();
    while samples.len() < PASSES || began.elapsed() < span {
        churn.pass();
        samples.push(GAUGES.each_ref().map(|gauge| (gauge.read)(churn.database())));
        thread::sleep((cpu_time() * PACE).min(span).saturating_sub(began.elapsed()));
    }
    let (passes, elapsed) = (WARM_UP + samples.len(), began.elapsed());
    println!("{passes} passes in {elapsed:.1?}, with {:.1?} of CPU", cpu_time());

    // A leak lifts a gauge's lowest reading. Work that is under way only lifts its highest.
    let (sixth, mut growing) = (samples.len() / 6, Vec::new());
    for (at, gauge) in GAUGES.iter().enumerate() {
        let range = |part: usize| {
            let readings = || samples[part * sixth..][..sixth].iter().map(|sample| sample[at]);
            readings().min().unwrap()..=readings().max().unwrap()
        };
        let ranges: [_; 6] = std::array::from_fn(range);
        println!("{}, in each sixth of the run: {ranges:?}", gauge.name);
        let [early, .., late] = ranges;
        if *late.start() > early.end() + gauge.slack {
            growing.push(gauge.name);
        }
    }
    assert!(growing.is_empty(), "still growing: {growing:?}");
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}
