//! Clocks, the counting allocator, and inputs.

use std::time::{Duration, Instant};

/// A size or a count, or a sliver of it under `cargo test`, which only shows that this runs.
pub fn scaled(full: usize) -> usize {
    if std::env::args().any(|argument| argument == "--bench") { full } else { full.div_ceil(200) }
}

pub fn time<R>(work: impl FnOnce() -> R) -> Duration {
    let start = Instant::now();
    std::hint::black_box(work());
    start.elapsed()
}

/// The time that `share` of the samples stay within: 0.5 gives the median.
pub fn quantile(samples: &mut [Duration], share: f64) -> Duration {
    samples.sort_unstable();
    samples[((samples.len() - 1) as f64 * share) as usize]
}

pub fn print_ratio(what: &str, time: Duration, reference: Duration) {
    println!(
        "  {what}: {time:.1?} against {reference:.1?}, ratio {:.2}",
        time.div_duration_f64(reference)
    );
}

/// Prints the most heap that `work` adds, its result included, as a multiple of `size`.
///
/// Only this thread is counted, so finish requests with `.wait()`.
pub fn print_peak<R>(what: &str, size: usize, work: impl FnOnce() -> R) -> R {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    println!("  {what}: {:.1} times", peak as f64 / size as f64);
    result.expect("the work has run")
}

/// Text of `len` bytes that compresses to about half.
pub fn text(len: usize) -> String {
    let digits = |n: u64| format!("{:016x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut text: String = (1..=len.div_ceil(16) as u64).map(digits).collect();
    text.truncate(len);
    text.shrink_to_fit();
    text
}
