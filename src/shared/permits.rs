//! Permits that are leases on numbered keys.
//!
//! A cap of `n` is the keys `0` to `n - 1` in one folder, and a permit is a lease on any one of them. So
//! the lock manager keeps the count, and gives back the permits of a process that has died.
//!
//! A caller tries the keys that are free. If there is none, or others are waiting, it queues for the
//! folder's key `line`. The holder of that queues for all the numbered keys, and keeps the first that it
//! is granted. A caller gets its owner's permit before it asks for one of the total, so an owner at its
//! cap holds nobody else up. With both caps a permit is thus two leases, and it needs both.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{or, pending};
use futures_util::future::select_all;

use super::checked_owner;
use crate::bounds::{SHARED_PERMITS, check_name};
use crate::database::Database;
use crate::error::{Code, Error, Quoted, Result};
use crate::key::Key;
use crate::lock::{Acquire, Claim, Lease, LockManager, Proof, Under};
use crate::report::Loss;
use crate::request::{Parent, Request, Step};

/// What a refused caller is told, since nobody knows when a permit will be dropped.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The longest that a waiter which has stalled holds up the others.
const LINE_TTL: Duration = Duration::from_secs(6);

/// Caps how much work runs at once, over all the processes of a database.
///
/// Callers are served about in the order in which they came. A permit comes back when it is dropped,
/// within a second of its process's death (10 s behind a PostgreSQL pooler), and 30 s after its process
/// has been frozen.
///
/// Each process goes by its own numbers. So while two use one name with different caps, as during an
/// upgrade, no more permits are out than the higher cap allows.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Code, Database};
///
/// let browsers = Database::memory().limiter("browsers").total(4).per_owner(1);
/// let _permit = browsers.acquire("ada").wait()?;
///
/// let second = browsers.acquire("ada").timeout(Duration::ZERO).wait();
/// assert_eq!(second.unwrap_err().code(), Code::LimitExceeded);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedLimiter {
    name: Arc<str>,
    locks: LockManager,
    total: Option<usize>,
    per_owner: Option<usize>,
}

/// The right to run one piece of work, until this is dropped.
///
/// It is a lease on each of its limiter's caps, and is [lost](Self::lost) with either. A write that is
/// made [`under`] it is refused from then on. Its other lease stays until the permit is dropped.
///
/// # Examples
///
/// ```
/// let db = leasehold::Database::memory();
/// let permit = db.limiter("imports").total(1).acquire("ada").wait()?;
/// db.collection::<u32>("rows").put("r1", &1).under(&permit).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
///
/// [`under`]: crate::store::Write::under
#[derive(Debug)]
#[must_use = "a permit is given back when it is dropped"]
pub struct SharedPermit {
    /// One for each cap that the limiter has.
    leases: Vec<Lease>,
}

impl Database {
    /// A handle to the [limiter](SharedLimiter) of this name. Give it a total, a cap for each owner, or
    /// both.
    pub fn limiter(&self, name: impl AsRef<str>) -> SharedLimiter {
        SharedLimiter {
            name: name.as_ref().into(),
            locks: self.locks(),
            total: None,
            per_owner: None,
        }
    }
}

impl SharedLimiter {
    /// Sets how many permits may be out at once, up to 1,024.
    #[must_use]
    pub fn total(self, permits: impl Into<Option<usize>>) -> Self {
        Self { total: permits.into().or(self.total), ..self }
    }

    /// Sets how many permits each owner may have at once, up to 1,024.
    #[must_use]
    pub fn per_owner(self, permits: impl Into<Option<usize>>) -> Self {
        Self { per_owner: permits.into().or(self.per_owner), ..self }
    }

    /// Waits for a permit for `owner`.
    ///
    /// # Errors
    ///
    /// `limit_exceeded`, with `retry_after_ms`, if none came free in time or a cap is zero.
    /// `invalid_input` if the limiter has no cap.
    ///
    /// # Cancel safety
    ///
    /// Dropping the request gives up its place, and any permit that it had just been given.
    pub fn acquire(&self, owner: impl AsRef<str>) -> Request<SharedPermit> {
        let (this, owner) = (self.clone(), checked_owner(owner.as_ref()));
        Request::with_steps(self.locks.clock(), async move |parent| {
            check_name("a limiter's name", &this.name)?;
            let owner = owner?;
            loop {
                let leases = this.lease_each_cap(&owner, &parent).await?;
                match &leases[..] {
                    // It may have ended while the caller waited for the other.
                    [of_owner, _] if of_owner.is_known_lost(parent.deadline()).await => {}
                    _ => return Ok(SharedPermit { leases }),
                }
            }
        })
    }

    async fn lease_each_cap(&self, owner: &str, parent: &Parent) -> Result<Vec<Lease>> {
        let root = format!("leasehold-permits-1/{}", Key::name(&*self.name));
        let caps = [
            self.per_owner
                .map(|cap| (cap, format!("{root}/owners/{}", Key::name(owner)), Some(owner))),
            self.total.map(|cap| (cap, format!("{root}/total"), None)),
        ];
        let mut leases = Vec::new();
        for (permits, folder, whose) in caps.into_iter().flatten() {
            SHARED_PERMITS.check("a limiter's cap", permits)?;
            let cap = Cap { locks: &self.locks, folder, permits, owner };
            leases.push(cap.acquire(parent).await.map_err(|error| match error.code() {
                Code::Busy => self.refusal(permits, whose),
                _ => error,
            })?);
        }
        if leases.is_empty() {
            let message = "a limiter needs a `total` or a `per_owner`";
            return Err(Error::new(Code::InvalidInput, message));
        }
        Ok(leases)
    }

    fn refusal(&self, permits: usize, owner: Option<&str>) -> Error {
        let whose =
            owner.map(|owner| format!(" that {} may have", Quoted(owner))).unwrap_or_default();
        let message = format!("all {permits} permits of {}{whose} are in use", Quoted(&self.name));
        Error::new(Code::LimitExceeded, message)
            .with_next_step("Try again when other work has finished, or wait longer.")
            .with_retry_after((permits > 0).then_some(RETRY_AFTER))
    }
}

/// One caller's dealings with the keys of one cap.
struct Cap<'a> {
    locks: &'a LockManager,
    folder: String,
    permits: usize,
    owner: &'a str,
}

impl Cap<'_> {
    /// Fails with `busy` if no key came free.
    async fn acquire(&self, parent: &Parent) -> Result<Lease> {
        let (folder, line) = (&self.folder, format!("{}/line", self.folder));
        let keys = || (0..self.permits).map(|number| format!("{folder}/{number}"));
        let holders = self.locks.conflicts([Claim::exclusive(folder)]).within(parent).await?;
        let is_held = |key: &String| holders.iter().any(|holder| holder.keys.contains(key));
        if !is_held(&line) {
            for key in keys().filter(|key| !is_held(key)) {
                match parent.at_once(self.request(&key)).await {
                    Err(error) if error.code() == Code::Busy => {}
                    lease => return lease,
                }
            }
        }
        if self.permits == 0 || parent.deadline().remaining().is_zero() {
            return Err(Error::new(Code::Busy, "no permit is free"));
        }
        let first_in_line =
            self.locks.exclusive(line).owner(self.owner).ttl(LINE_TTL).within(parent).await?;
        let any_key =
            async { select_all(keys().map(|key| self.request(&key).within(parent))).await.0 };
        // It keeps its place only for as long as it is polled.
        let keep_place = async {
            while parent.sleep(LINE_TTL / 3, "a permit").await.is_ok() {
                first_in_line.extend(LINE_TTL);
            }
            pending().await
        };
        or(any_key, keep_place).await
    }

    fn request(&self, key: &str) -> Acquire {
        self.locks.exclusive(key).owner(self.owner).keep_alive(Duration::MAX)
    }
}

impl SharedPermit {
    /// Waits until the permit has ended against its holder's will, as [`Lease::lost`] does.
    pub fn lost(&self) -> Request<Loss> {
        Lease::first_lost(&self.leases)
    }
}

impl Under for &SharedPermit {
    fn proof(self) -> Proof {
        Proof(self.leases.iter().map(Lease::handle).collect())
    }
}

impl fmt::Debug for SharedLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedLimiter")
            .field("name", &self.name)
            .field("total", &self.total)
            .field("per_owner", &self.per_owner)
            .finish()
    }
}
