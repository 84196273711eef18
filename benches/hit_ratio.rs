//! Hit ratios on recorded traces: get, then insert on a miss, on one thread.
//!
//! ```text
//! cargo bench --bench hit_ratio -- --capacity 1200 web07.trace
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Compares hit ratios on traces, each a run of big-endian 32-bit keys.
#[derive(Parser)]
struct Args {
    /// The entries that each cache holds. Repeat it to try several sizes.
    #[arg(long, default_values_t = [1200, 2500])]
    capacity: Vec<usize>,
    /// Unpacked trace files.
    traces: Vec<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // Cargo starts a benchmark in its package's folder, and paths are typed in the folder above.
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    if args.traces.is_empty() {
        println!("no trace was given: cargo bench --bench hit_ratio -- [--capacity N] TRACE...");
    }
    for path in &args.traces {
        let trace = read(path).with_context(|| format!("cannot use {path:?} as a trace"))?;
        for &capacity in &args.capacity {
            let ours = leasehold::Cache::builder().capacity(capacity).build();
            let quick = quick_cache::sync::Cache::new(capacity);
            let moka = moka::sync::Cache::new(capacity as u64);
            let ours =
                ratio(&trace, |key| ours.get(key).is_some(), |key| drop(ours.insert(key, ())));
            let quick = ratio(&trace, |key| quick.get(key).is_some(), |key| quick.insert(key, ()));
            let moka = ratio(
                &trace,
                |key| moka.get(key).is_some(),
                |key| {
                    moka.insert(key, ());
                    moka.run_pending_tasks();
                },
            );
            println!(
                "{path:?}, {} requests, capacity {capacity}: \
                 leasehold {ours:.2}%, quick_cache {quick:.2}%, moka {moka:.2}%",
                trace.len()
            );
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u32>> {
    let bytes = fs::read(path)?;
    // An xz file is always a whole number of keys long, so it would pass for a trace.
    ensure!(!bytes.starts_with(b"\xfd7zXZ\0"), "it is compressed; unpack it with `xz -dk`");
    let (keys, rest) = bytes.as_chunks();
    ensure!(!keys.is_empty() && rest.is_empty(), "it is not a run of 32-bit keys");
    Ok(keys.iter().copied().map(u32::from_be_bytes).collect())
}

fn ratio(trace: &[u32], get: impl Fn(&u32) -> bool, insert: impl Fn(u32)) -> f64 {
    let misses = trace.iter().filter(|key| !get(key)).map(|&key| insert(key)).count();
    100.0 * (trace.len() - misses) as f64 / trace.len() as f64
}
