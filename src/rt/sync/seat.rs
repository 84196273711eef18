//! Gives each thread a small number, so that it can have memory that no other thread writes.

// Not loom's: which seat a thread has decides nothing.
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

/// One for each bit of [`TAKEN`]. Any further threads share the seat of this number.
pub(super) const SEATS: usize = u64::BITS as usize;

static TAKEN: AtomicU64 = AtomicU64::new(0);

/// Given back as its thread ends, which publishes that thread's writes to the next in the seat.
struct Seat(usize);

#[inline]
pub(super) fn seat() -> usize {
    thread_local!(static SEAT: Seat = Seat::new());
    SEAT.try_with(|seat| seat.0).unwrap_or(SEATS)
}

impl Seat {
    fn new() -> Self {
        let take_lowest_free = |taken: u64| Some(taken | taken.checked_add(1)?);
        let taken = TAKEN.fetch_update(Acquire, Relaxed, take_lowest_free);
        Self(taken.map_or(SEATS, |taken| taken.trailing_ones() as usize))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.0 < SEATS {
            TAKEN.fetch_and(!(1 << self.0), Release);
        }
    }
}

/// Owns a `T` as an `Arc` does, through a count that few threads write.
pub(crate) type Share<T> = Arc<CachePadded<Arc<T>>>;

/// Deals out [`Share`]s, so that threads which take and drop them do not fight over one count.
pub(crate) struct Shares<T>([Share<T>; 8]);

impl<T> Shares<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self(std::array::from_fn(|_| Arc::new(Arc::clone(&value).into())))
    }

    #[inline]
    pub(crate) fn take(&self) -> Share<T> {
        Arc::clone(&self.0[seat() % self.0.len()])
    }

    #[inline]
    pub(crate) fn get(&self) -> &Arc<T> {
        &self.0[0]
    }
}
