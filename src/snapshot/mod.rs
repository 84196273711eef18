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

mod cell;
mod reader;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use self::cell::{SnapshotCell, SnapshotCellBuilder};
pub use self::reader::SnapshotReader;
use crate::report::Version;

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

/// Aligned to lie on another cache line than the count of owners, which every load writes.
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
