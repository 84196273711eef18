//! The lock manager's counters.

use serde::{Deserialize, Serialize};

/// What a [`LockManager`](super::LockManager) has done since it was made.
///
/// On a database the totals count what this process did, while `held` and `waiting` cover every
/// process, as of the last time that this one looked.
///
/// # Examples
///
/// ```
/// let locks = leasehold::LockManager::new();
/// drop(locks.exclusive("a").wait()?);
/// assert_eq!((locks.stats().granted, locks.stats().held), (1, 0));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The counters of a lock manager."))]
#[non_exhaustive]
pub struct LockStats {
    /// Leases and reservations that are held, or have expired without anybody noticing yet.
    pub held: u64,
    /// Requests that are queued.
    pub waiting: u64,
    /// Requests that were granted.
    pub granted: u64,
    /// Requests that had to queue.
    pub waited: u64,
    /// Requests that failed with `busy`.
    pub busy: u64,
    /// Leases and reservations that were found past their TTL.
    pub expired: u64,
    /// Leases and reservations that were revoked.
    pub revoked: u64,
}
