//! A value that is replaced as a whole, so that no reader sees half of a change.
//!
//! A [`SnapshotCell`] suits state that is read often and rebuilt now and then: a configuration, an
//! index, the result of an analysis. [`load`](SnapshotCell::load) gives a [`Snapshot`], which stays
//! as it is for as long as it is kept, across `.await` too. Readers and subscribers never delay a
//! writer, and a value is dropped by whoever lets go of it last.
//!
//! ```
//! use leasehold::{Code, SnapshotCell};
//!
//! let index = SnapshotCell::new(vec!["a.rs"]);
//! let input = index.load();           // a slow job starts from this
//! index.store(vec!["b.rs"]);          // and meanwhile the index is rebuilt
//!
//! let late = index.store_if(input.version(), vec!["a.rs", "a_test.rs"]);
//! assert_eq!(late.unwrap_err().code(), Code::Conflict);
//! assert_eq!((input[0], index.load()[0]), ("a.rs", "b.rs"));
//! ```
//!
//! # Which write?
//!
//! | The new value | Call |
//! |---|---|
//! | does not depend on the old | [`store`](SnapshotCell::store) |
//! | follows quickly from the old | [`update`](SnapshotCell::update) |
//! | takes long, or needs `.await` | [`load`](SnapshotCell::load), then [`store_if`](SnapshotCell::store_if) |
//!
//! # Limits and threads
//!
//! Every write makes a whole new value, and each old snapshot that is kept holds its value in
//! memory. For many small changes to a large map, use a [cache](crate::cache) or the store. A cell
//! and its versions belong to one process. It starts no thread, though a wait in
//! [`changed`](SnapshotCell::changed) uses the crate's `leasehold-timer` for its deadline.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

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
pub struct SnapshotCell<T>(Arc<CellInner<T>>);

/// A writer locks `publishing`, moves `latest_version`, and then swaps `current`. Readers take no
/// lock.
struct CellInner<T> {
    current: Swap<Versioned<T>>,
    /// Is never behind `current`, so a [`SnapshotReader`] that checks only this misses no value that
    /// a plain load has returned.
    latest_version: AtomicU64,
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
    fn latest_version(&self) -> Version {
        Version::new(self.0.latest_version.load(Ordering::Acquire))
    }

    fn starting_at(first: Snapshot<T>, clock: Clock) -> Self {
        Self(Arc::new(CellInner {
            latest_version: AtomicU64::new(first.version().get()),
            current: Swap::new(first.0),
            publishing: Mutex::new(()),
            changed: Signal::default(),
            clock,
        }))
    }

    /// Publishes `value` if `accepts` agrees to the present version, which is otherwise the error.
    fn publish(
        &self,
        value: T,
        accepts: impl FnOnce(Version) -> bool,
    ) -> Result<Snapshot<T>, Version> {
        let publishing = self.0.publishing.lock();
        let current = self.latest_version();
        if !accepts(current) {
            return Err(current);
        }
        let new = Arc::new(Versioned { version: current.next(), value });
        self.0.latest_version.store(new.version.get(), Ordering::Release);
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

/// A value and its version, as one. It derefs to the value, and cloning it shares the value.
///
/// # Examples
///
/// ```
/// let cell = leasehold::SnapshotCell::new(1);
/// let before = cell.load();
/// let after = cell.store(2);
/// assert_eq!((*before, *after), (1, 2));
/// assert!(before.version() < after.version());
/// ```
pub struct Snapshot<T>(Arc<Versioned<T>>);

/// The alignment keeps this off the cache line of the reference count, which every load writes.
#[repr(align(64))]
struct Versioned<T> {
    version: Version,
    value: T,
}

impl<T> Snapshot<T> {
    /// The version that the cell gave this value. The first is 1, and each write adds 1.
    #[inline]
    pub fn version(&self) -> Version {
        self.0.version
    }
}

impl<T> Deref for Snapshot<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Clone for Snapshot<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: fmt::Debug> fmt::Debug for Snapshot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Versioned { version, value } = &*self.0;
        f.debug_struct("Snapshot").field("version", version).field("value", value).finish()
    }
}

/// Reads a cell for the price of one atomic load, and writes no memory that others share.
///
/// Give each thread or task its own. It keeps the value that it last saw alive until its next
/// [`load`](Self::load).
///
/// # Examples
///
/// ```
/// let cell = leasehold::SnapshotCell::new("old");
/// let mut reader = cell.reader();
/// cell.store("new");
/// assert_eq!(**reader.load(), "new");
/// ```
#[derive(Debug)]
pub struct SnapshotReader<T> {
    cell: SnapshotCell<T>,
    seen: Snapshot<T>,
}

impl<T> SnapshotReader<T> {
    /// The present snapshot.
    #[inline]
    pub fn load(&mut self) -> &Snapshot<T> {
        if self.cell.latest_version() != self.seen.version() {
            self.refresh();
        }
        &self.seen
    }

    #[cold]
    fn refresh(&mut self) {
        self.seen = self.cell.load();
    }
}

impl<T> Clone for SnapshotReader<T> {
    fn clone(&self) -> Self {
        self.cell.reader()
    }
}
