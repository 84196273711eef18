//! The order in which the callers of one process get at a lock file.
//!
//! Only the first in line asks the kernel, so a thousand waiters cost no more than one. The line
//! gives order and nothing else: exclusion always rests on the kernel's lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::rt::sync::Wakes;
use crate::rt::sync::os::Mutex;
use crate::rt::{Epoch, Signal};

/// A folder's identity and a lock file's name.
pub(super) type LineId = ((u64, u64), Arc<str>);

/// Process-wide, because handles that were opened apart may name one file.
static LINES: Mutex<BTreeMap<LineId, Line>> = Mutex::new(BTreeMap::new());

struct Line {
    /// Never empty. Each signal fires when its owner comes first.
    places: VecDeque<Arc<Signal>>,
    /// When the line last moved, or somebody last tried to pass it.
    stirred: Instant,
}

/// A place in a line, given up on drop.
#[derive(Debug)]
pub(super) struct Place {
    id: LineId,
    first: Arc<Signal>,
}

impl Place {
    /// Joins the line, and tells whether it was empty.
    pub(super) fn join(id: &LineId) -> (Self, bool) {
        let (first, mut wakes) = (Arc::<Signal>::default(), Wakes::default());
        let mut lines = LINES.lock();
        let empty = || Line { places: VecDeque::new(), stirred: Instant::now() };
        let line = lines.entry(id.clone()).or_insert_with(empty);
        let alone = line.places.is_empty();
        if alone {
            first.fire(&mut wakes);
        }
        line.places.push_back(Arc::clone(&first));
        (Self { id: id.clone(), first }, alone)
    }

    pub(super) async fn first(&self) {
        self.first.after(Epoch::default()).await;
    }

    /// Whether the line has stood still for `span`. Only one caller in each span hears so.
    pub(super) fn is_stalled(&self, span: Duration) -> bool {
        let mut lines = LINES.lock();
        let stalled = lines.get_mut(&self.id).filter(|line| line.stirred.elapsed() >= span);
        stalled.map(|line| line.stirred = Instant::now()).is_some()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut wakes = Wakes::default();
        let mut lines = LINES.lock();
        let Some(line) = lines.get_mut(&self.id) else { return };
        let at = line.places.iter().position(|place| Arc::ptr_eq(place, &self.first));
        at.and_then(|at| line.places.remove(at));
        match line.places.front() {
            None => drop(lines.remove(&self.id)),
            Some(next) if at == Some(0) => {
                line.stirred = Instant::now();
                next.fire(&mut wakes);
            }
            Some(_) => {}
        }
    }
}
