//! One session's value, the guard that uses it, and the one way out.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::ledger::Rank;
use super::shared::Shared;
use super::{CloseReason, Closed, SessionId};
use crate::rt::Time;
use crate::rt::single_flight::Ticket;
use crate::rt::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::rt::sync::{Counted, Mutex};

/// A session in use. It derefs to the value, and cloning it shares the value.
///
/// It holds no lock, so keep it across `.await` if you like. While one lives, the session is not
/// idle, is not evicted, and its hook does not run. Calls share the value, so whatever changes in
/// it needs a lock or a [`SnapshotCell`](crate::SnapshotCell) of its own.
///
/// # Examples
///
/// ```
/// use leasehold::{Session, SessionRegistry};
///
/// let sessions = SessionRegistry::builder().build();
/// let session = sessions.open("ada", String::from("notes"))?;
/// assert_eq!(session.len(), 5);
/// assert_eq!(Session::owner(&session), Some("ada"));
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct Session<T>(pub(super) Counted<Entry<T>>);

/// Owned by the registry while the session is live, and by each user. Its drop closes the session.
// What a hit touches comes first, to share a cache line with the count.
#[repr(C)]
pub(super) struct Entry<T> {
    /// The two halves of a [`Rank`]. A user writes them before it lets go, and the count of
    /// owners publishes them.
    idle_until: AtomicU64,
    turn: AtomicU64,
    pub(super) ends_at: Time,
    registry: Arc<Shared<T>>,
    /// Taken only by `drop`.
    value: Option<T>,
    pub(super) serial: u64,
    pub(super) id: SessionId,
    owner: Option<Arc<str>>,
    /// Set as the registry lets go: why, and the hold on the key that lasts until the hook returns.
    pub(super) exit: Mutex<Option<(CloseReason, Ticket)>>,
}

impl<T> Entry<T> {
    pub(super) fn new(
        registry: &Arc<Shared<T>>,
        (id, owner): (SessionId, Option<Arc<str>>),
        serial: u64,
        rank: Rank,
        value: T,
    ) -> Self {
        let rules = &registry.rules;
        Self {
            idle_until: AtomicU64::new(rank.idle_until.as_nanos()),
            turn: AtomicU64::new(rank.turn),
            ends_at: rules.max_age.map_or(Time::NEVER, |age| rules.clock.after(age)),
            registry: Arc::clone(registry),
            value: Some(value),
            serial,
            id,
            owner,
            exit: Mutex::new(None),
        }
    }

    /// When the session expires, if nobody is using it.
    #[inline]
    pub(super) fn expires(&self) -> Time {
        self.ends_at.min(Time::from_nanos(self.idle_until.load(Relaxed)))
    }

    pub(super) fn rank(&self) -> Rank {
        let idle_until = Time::from_nanos(self.idle_until.load(Relaxed));
        Rank { idle_until, turn: self.turn.load(Relaxed) }
    }

    /// Starts the idle time again.
    #[inline]
    pub(super) fn touch(&self) {
        let rank = self.registry.next_rank();
        // The clock is coarse, so a busy session is seldom written to.
        if self.idle_until.load(Relaxed) < rank.idle_until.as_nanos() {
            self.idle_until.fetch_max(rank.idle_until.as_nanos(), Relaxed);
        }
        if rank.turn != 0 {
            self.turn.fetch_max(rank.turn, Relaxed);
        }
    }
}

impl<T> Drop for Entry<T> {
    fn drop(&mut self) {
        let exit = self.exit.lock().take();
        let (Some((reason, ticket)), Some(value)) = (exit, self.value.take()) else { return };
        let owner = self.owner.as_deref().map(str::to_owned);
        let closed = Closed { id: self.id.clone(), owner, reason, value };
        (self.registry.close)(Arc::clone(&self.registry), closed, ticket);
    }
}

impl<T> Session<T> {
    /// The session's name, or its handle.
    pub fn id(this: &Self) -> &SessionId {
        &this.0.id
    }

    /// The owner that it was opened for. A named session has none.
    pub fn owner(this: &Self) -> Option<&str> {
        this.0.owner.as_deref()
    }
}

impl<T> Deref for Session<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.value.as_ref().expect("the value stays until its last user is gone")
    }
}

impl<T> Clone for Session<T> {
    fn clone(&self) -> Self {
        Self(Counted::clone(&self.0))
    }
}

impl<T> Drop for Session<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.touch();
    }
}

impl<T: fmt::Debug> fmt::Debug for Session<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut session = f.debug_struct("Session");
        session.field("owner", &self.0.owner).field("value", &**self).finish_non_exhaustive()
    }
}
