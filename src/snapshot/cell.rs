//! The cell, and the one way in which a value is published.

use std::fmt;
use std::sync::Arc;

use super::{Snapshot, SnapshotReader, Versioned};
use crate::error::{Code, Error, Result};
use crate::report::Version;
use crate::request::Request;
use crate::rt::sync::atomic::{AtomicU64, Ordering};
use crate::rt::sync::{Mutex, Swap, Wakes};
use crate::rt::{Clock, Signal};

/// Holds the present [`Snapshot`] of a value. Clones share one cell.
///
/// The [module](crate::snapshot) says when to use it.
///
/// # Examples
///
/// ```
/// let visits = leasehold::SnapshotCell::new(0);
/// std::thread::scope(|scope| {
///     scope.spawn(|| visits.update(|n| n + 1));
///     scope.spawn(|| visits.update(|n| n + 1));
/// });
/// assert_eq!(*visits.load(), 2);
/// ```
pub struct SnapshotCell<T>(Arc<Inner<T>>);

struct Inner<T> {
    current: Swap<Versioned<T>>,
    /// Moves just before `current`, so that a cached reader is never behind a plain load.
    announced: AtomicU64,
    /// Held while those two move.
    publishing: Mutex<()>,
    changed: Signal,
    clock: Clock,
}

/// Sets up a [`SnapshotCell`].
///
/// # Examples
///
/// ```
/// use leasehold::{Clock, SnapshotCell};
///
/// let cell = SnapshotCell::builder("first").clock(Clock::manual()).build();
/// assert_eq!(*cell.load(), "first");
/// ```
#[derive(Debug)]
#[must_use]
pub struct SnapshotCellBuilder<T> {
    value: T,
    clock: Clock,
}

impl<T> SnapshotCellBuilder<T> {
    /// Sets the clock for the deadline of [`changed`](SnapshotCell::changed).
    pub fn clock(self, clock: impl Into<Option<Clock>>) -> Self {
        Self { clock: clock.into().unwrap_or(self.clock), ..self }
    }

    /// Makes the cell.
    pub fn build(self) -> SnapshotCell<T> {
        let first = Versioned { version: Version::ZERO.next(), value: self.value };
        SnapshotCell::starting_at(Snapshot(Arc::new(first)), self.clock)
    }
}

impl<T> SnapshotCell<T> {
    /// Makes a cell that holds `value`.
    pub fn new(value: T) -> Self {
        Self::builder(value).build()
    }

    /// Starts to set up a cell that holds `value`.
    pub fn builder(value: T) -> SnapshotCellBuilder<T> {
        SnapshotCellBuilder { value, clock: Clock::system() }
    }

    /// The present snapshot. This never waits, and allocates nothing after a thread's first call.
    #[inline]
    pub fn load(&self) -> Snapshot<T> {
        Snapshot(self.0.current.load_full())
    }

    /// Replaces the value, whatever it is, and returns the new snapshot.
    pub fn store(&self, value: T) -> Snapshot<T> {
        match self.publish(value, |_| true) {
            Ok(snapshot) => snapshot,
            Err(_) => unreachable!("every version is accepted"),
        }
    }

    /// Replaces the value if its version is still `seen`, and returns the new snapshot.
    ///
    /// # Errors
    ///
    /// `conflict` if the cell has been written since. `value` is dropped.
    pub fn store_if(&self, seen: Version, value: T) -> Result<Snapshot<T>> {
        self.publish(value, |current| current == seen).map_err(|current| {
            event!(DEBUG, %seen, %current, "refused a stale snapshot");
            let message = format!("the value is at version {current}, not {seen}");
            Error::new(Code::Conflict, message)
        })
    }

    /// Replaces the value with one made from it, and returns the new snapshot. No write is lost:
    /// each update builds on the one before.
    ///
    /// `next` runs with no lock held, and runs again if another write got in first. So keep it
    /// quick and free of side effects, and do not write to this cell from inside it. If it panics,
    /// the cell stays as it was.
    pub fn update(&self, mut next: impl FnMut(&T) -> T) -> Snapshot<T> {
        loop {
            let old = self.load();
            if let Ok(new) = self.publish(next(&old), |current| current == old.version()) {
                return new;
            }
        }
    }

    /// Waits until the version is other than `seen`, and gives the snapshot of that moment.
    /// Versions in between are skipped. With [`Version::ZERO`] it does not wait.
    ///
    /// # Errors
    ///
    /// `timed_out` or `cancelled` if nothing was written by then.
    ///
    /// # Cancel safety
    ///
    /// Dropping the request has no effect. Asking again with the same version misses nothing.
    pub fn changed(&self, seen: Version) -> Request<Snapshot<T>>
    where
        T: Send + Sync + 'static,
    {
        let cell = self.clone();
        Request::new(&self.0.clock, async move |mut deadline| {
            loop {
                let epoch = cell.0.changed.epoch();
                let current = cell.load();
                if current.version() != seen {
                    return Ok(current);
                }
                drop(current);
                let changed = deadline.race(cell.0.changed.after(epoch)).await;
                changed.map_err(|interrupt| interrupt.waiting_for("the value to change"))?;
            }
        })
    }

    /// Makes a reader for a hot loop, which is cheaper than [`load`](Self::load).
    pub fn reader(&self) -> SnapshotReader<T> {
        SnapshotReader { cell: self.clone(), seen: self.load() }
    }

    /// Makes a separate cell that starts from the present snapshot, without copying the value.
    ///
    /// A write to either leaves the other alone. Each counts on from the same version, so later
    /// versions of one mean nothing to the other.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self::starting_at(self.load(), self.0.clock.clone())
    }

    #[inline]
    pub(super) fn announced(&self) -> Version {
        Version::new(self.0.announced.load(Ordering::Acquire))
    }

    fn starting_at(first: Snapshot<T>, clock: Clock) -> Self {
        Self(Arc::new(Inner {
            announced: AtomicU64::new(first.version().get()),
            current: Swap::new(first.0),
            publishing: Mutex::new(()),
            changed: Signal::default(),
            clock,
        }))
    }

    /// Fails with the present version unless `accepts` likes it.
    fn publish(
        &self,
        value: T,
        accepts: impl FnOnce(Version) -> bool,
    ) -> Result<Snapshot<T>, Version> {
        let publishing = self.0.publishing.lock();
        let current = self.announced();
        if !accepts(current) {
            return Err(current);
        }
        let new = Arc::new(Versioned { version: current.next(), value });
        self.0.announced.store(new.version.get(), Ordering::Release);
        let old = self.0.current.swap(Arc::clone(&new));
        drop(publishing);
        self.0.changed.fire(&mut Wakes::default());
        drop(old);
        Ok(Snapshot(new))
    }
}

impl<T> Clone for SnapshotCell<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Default> Default for SnapshotCell<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: fmt::Debug> fmt::Debug for SnapshotCell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SnapshotCell").field(&self.load()).finish()
    }
}
