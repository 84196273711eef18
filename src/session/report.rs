//! Plain data about sessions: why one ended, which there are, and the counters.

use serde::{Deserialize, Serialize};

use super::id::SessionId;

/// A session that has ended, as the [`on_close`](super::SessionRegistryBuilder::on_close) hook
/// gets it.
///
/// # Examples
///
/// ```
/// use leasehold::session::{CloseReason, Closed, SessionRegistry};
///
/// let (log, closed) = std::sync::mpsc::channel::<Closed<u32>>();
/// let sessions = SessionRegistry::builder().on_close(move |c| log.send(c).unwrap()).build();
/// sessions.open("ada", 7)?;
/// sessions.shutdown().wait()?;
///
/// let Closed { owner, reason, value, .. } = closed.try_recv().unwrap();
/// assert_eq!((owner.as_deref(), reason, value), (Some("ada"), CloseReason::Shutdown, 7));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Closed<T> {
    /// Its name or handle.
    pub id: SessionId,
    /// The owner that it was opened for. A named session has none.
    pub owner: Option<String>,
    /// Why it ended.
    pub reason: CloseReason,
    /// Its value, which nobody else holds any more.
    pub value: T,
}

/// Why a session ended.
///
/// # Examples
///
/// ```
/// use leasehold::session::{CloseReason, SessionRegistry};
///
/// let (log, reasons) = std::sync::mpsc::channel();
/// let sessions = SessionRegistry::builder().on_close(move |c| log.send(c.reason).unwrap()).build();
/// sessions.get_or_init_blocking("build", || Ok(())).wait()?;
/// sessions.remove("build").wait()?;
/// assert_eq!(reasons.try_recv(), Ok(CloseReason::Closed));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "Why a session ended."))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CloseReason {
    /// It was closed or removed by a call.
    Closed,
    /// Nobody used it for the idle time.
    Idle,
    /// It reached the maximum age.
    MaxAge,
    /// It had been idle longest when the registry was full.
    Evicted,
    /// The registry was shut down or dropped.
    Shutdown,
}

/// One session in a listing.
///
/// # Examples
///
/// ```
/// let sessions = leasehold::SessionRegistry::builder().build();
/// let _session = sessions.open("ada", ())?;
/// assert!(sessions.list("ada")[0].in_use);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "One session in a listing."))]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its name or handle. Show a handle to its owner alone.
    pub id: SessionId,
    /// How long ago it was made.
    pub age_ms: u64,
    /// Whether a call is using it now.
    pub in_use: bool,
    /// The time left if nobody uses it from now on. Absent if it never expires.
    pub expires_in_ms: Option<u64>,
}

/// What a registry holds, and what it has done since it was made.
///
/// # Examples
///
/// ```
/// let sessions = leasehold::SessionRegistry::builder().build();
/// for _ in 0..3 {
///     sessions.get_or_init_blocking("build", || Ok(())).wait()?;
/// }
/// let stats = sessions.stats();
/// assert_eq!((stats.live, stats.misses, stats.hits), (1, 1, 2));
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(
    feature = "schemars-1",
    schemars(description = "What a registry holds, and what it has done since it was made.")
)]
#[non_exhaustive]
pub struct SessionStats {
    /// The sessions that can be had now.
    pub live: u64,
    /// The initialisers that are running now.
    pub starting: u64,
    /// The sessions that have ended, and are waiting for their last user or their hook.
    pub closing: u64,
    /// Look-ups that found their session at once.
    pub hits: u64,
    /// Look-ups that did not.
    pub misses: u64,
    /// Times that a caller waited for another's initialiser, or for a name to come free.
    pub waited: u64,
    /// Callers that missed, and got the session that another made instead of making a second.
    pub double_inits_prevented: u64,
    /// Sessions made, by name or by handle.
    pub created: u64,
    /// Sessions that have ended for any reason, and whose hook has returned.
    pub closed: u64,
    /// Sessions that ended by idle time or by age.
    pub expired: u64,
    /// Sessions that ended to make room.
    pub evictions: u64,
    /// Sessions that were refused by the capacity or by an owner's quota.
    pub refused: u64,
}
