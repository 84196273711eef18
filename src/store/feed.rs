//! Tells those who wait in `changed` that the store may have changed.

use crate::rt::Signal;
use crate::rt::sync::Wakes;
use crate::rt::sync::atomic::{AtomicUsize, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Feed {
    signal: Signal,
    watchers: AtomicUsize,
}

impl Feed {
    /// Call it after a commit has become visible. Calling it needlessly costs a read per watcher.
    pub(crate) fn announce(&self, wakes: &mut Wakes) {
        self.signal.fire(wakes);
    }

    /// Whether other processes' commits have to be looked out for.
    pub(crate) fn is_watched(&self) -> bool {
        self.watchers.load(Ordering::Acquire) > 0
    }

    pub(super) fn watch(&self) -> Watch<'_> {
        self.watchers.fetch_add(1, Ordering::AcqRel);
        Watch(self)
    }
}

pub(super) struct Watch<'a>(&'a Feed);

impl Watch<'_> {
    pub(super) fn signal(&self) -> &Signal {
        &self.0.signal
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.watchers.fetch_sub(1, Ordering::AcqRel);
    }
}
