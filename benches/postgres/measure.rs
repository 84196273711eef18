//! The keys, sizes and timing that the measures share.

use std::time::{Duration, Instant};

use leasehold::{Lease, LockManager};

pub use crate::common::sized;

/// The timeout of a request that may have to queue. A slow one then shows in a figure, not as an error.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(120);

/// A different path for each number. They share `src/` and the 32 folders in it.
pub fn path_key(number: usize) -> String {
    format!("src/module_{:02}/file_{number:04}.rs", number % 32)
}

pub async fn lease(locks: &LockManager, key: &str) -> Lease {
    locks.exclusive(key).owner("agent-7").timeout(LONG_TIMEOUT).await.unwrap()
}

/// Like [`lease`], for a caller that blocks.
pub fn blocking_lease(locks: &LockManager, key: &str) -> Lease {
    locks.exclusive(key).owner("agent-7").timeout(LONG_TIMEOUT).wait().unwrap()
}

/// The mean time of `count` calls, which are given their numbers.
pub fn time_each(count: usize, call: impl FnMut(usize)) -> Duration {
    let start = Instant::now();
    (0..count).for_each(call);
    start.elapsed() / count as u32
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
