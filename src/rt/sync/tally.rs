//! Counts of hits and misses that cost a look-up no locked instruction and no shared cache line.

// Not loom's: a count orders nothing, and nothing is decided by it.
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::seat::{SEATS, seat};

pub(crate) struct Tally([Row; SEATS + 1]);

/// Misses, then hits.
#[derive(Default)]
#[repr(align(64))]
struct Row([AtomicU64; 2]);

impl Tally {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Row::default()))
    }

    #[inline]
    pub(crate) fn count(&self, hit: bool) {
        let row = seat();
        let count = &self.0[row].0[usize::from(hit)];
        if row < SEATS {
            count.store(count.load(Relaxed) + 1, Relaxed);
        } else {
            count.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn hits_and_misses(&self) -> [u64; 2] {
        [1, 0].map(|column| self.0.iter().map(|row| row.0[column].load(Relaxed)).sum())
    }
}
