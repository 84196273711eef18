//! Counts of hits and misses that cost a look-up no locked instruction and no shared cache line.

// Not loom's: a count orders nothing, and nothing is decided by it.
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// One for each bit of [`TAKEN`]. Any further threads share one more row.
const OWN_ROWS: usize = u64::BITS as usize;

/// The rows that belong to a thread, in every tally alike.
static TAKEN: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Tally([Row; OWN_ROWS + 1]);

/// Misses, then hits.
#[derive(Default)]
#[repr(align(64))]
struct Row([AtomicU64; 2]);

/// A thread's row, which it gives back as it ends. That publishes its counts to the next owner.
struct Claim(usize);

impl Tally {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Row::default()))
    }

    #[inline]
    pub(crate) fn count(&self, hit: bool) {
        thread_local!(static CLAIM: Claim = Claim::new());
        let row = CLAIM.try_with(|claim| claim.0).unwrap_or(OWN_ROWS);
        let count = &self.0[row].0[usize::from(hit)];
        if row < OWN_ROWS {
            count.store(count.load(Relaxed) + 1, Relaxed);
        } else {
            count.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn hits_and_misses(&self) -> [u64; 2] {
        [1, 0].map(|column| self.0.iter().map(|row| row.0[column].load(Relaxed)).sum())
    }
}

impl Claim {
    fn new() -> Self {
        let take_lowest_free = |taken: u64| Some(taken | taken.checked_add(1)?);
        let taken = TAKEN.fetch_update(Acquire, Relaxed, take_lowest_free);
        Self(taken.map_or(OWN_ROWS, |taken| taken.trailing_ones() as usize))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.0 < OWN_ROWS {
            TAKEN.fetch_and(!(1 << self.0), Release);
        }
    }
}
