//! A rate limit whose state is a record for each owner, which expires when it has nothing to say.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::checked_owner;
use crate::bounds::check_name;
use crate::database::Database;
use crate::error::Result;
use crate::limit::{Rate, RateState, Refusal};
use crate::request::{Parent, Request, Step};
use crate::rt::Time;
use crate::secret::Secret;
use crate::store::Collection;

/// Caps how often each owner may start a call, over all the processes of a database.
///
/// Each process judges its own calls by its own [`Rate`]. So while two use one name with different
/// rates, as during an upgrade, their calls together pass no more than the higher rate and the
/// higher burst allow.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Code, Database, Rate};
///
/// let api = Database::memory().rate_limiter("api", Rate::per_hour(60).burst(1));
/// api.acquire("ada").wait()?;
///
/// let refused = api.acquire("ada").timeout(Duration::ZERO).wait().unwrap_err();
/// assert_eq!(refused.code(), Code::LimitExceeded);
/// assert!(refused.report().retry_after_ms.is_some());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedRateLimiter {
    name: std::sync::Arc<str>,
    rate: Rate,
    db: Database,
    owners: Collection<Used>,
}

/// What an owner had used at its last call, in a form that any rate can go on from. Its JSON is part of
/// the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Used {
    at: Time,
    full_at: Time,
    /// The nanoseconds that one call counts for in `full_at`.
    interval: u64,
}

impl Used {
    /// The state that as many calls leave under `rate`.
    fn state(self, rate: &Rate, now: Time) -> RateState {
        let ahead = self.full_at.since(self.at).as_nanos() * u128::from(rate.interval());
        let ahead = ahead.div_ceil(self.interval.max(1).into()).try_into().unwrap_or(u64::MAX);
        RateState { full_at: self.at.min(now) + Duration::from_nanos(ahead) }
    }

    /// The same calls, as if they had been made at `now`. That is for a clock which has been set back.
    fn moved_to(self, now: Time) -> Self {
        Self { at: now, full_at: now + self.full_at.since(self.at), ..self }
    }
}

impl Database {
    /// A handle to the [rate limiter](SharedRateLimiter) of this name.
    pub fn rate_limiter(&self, name: impl AsRef<str>, rate: Rate) -> SharedRateLimiter {
        let name = name.as_ref();
        let owners = self.collection(format!("leasehold-rate-1/{name}"));
        SharedRateLimiter { name: name.into(), rate, db: self.clone(), owners }
    }
}

impl SharedRateLimiter {
    /// Counts one call of `owner`'s, and waits until the rate allows it. Nothing has to be given back.
    ///
    /// # Errors
    ///
    /// `limit_exceeded`, with `retry_after_ms`, as soon as it is clear that the call cannot pass within
    /// its timeout. With a timeout of zero, that is whenever it would have to wait.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped just as it passes, it still counts.
    pub fn acquire(&self, owner: impl AsRef<str>) -> Request<()> {
        let (this, owner) = (self.clone(), checked_owner(owner.as_ref()));
        Request::with_steps(self.db.clock(), async move |parent| {
            check_name("a rate limit's name", &this.name)?;
            let owner = owner?;
            while let Err(refusal) = this.admit(&owner, &parent).await? {
                let left = parent.deadline().remaining();
                let Some(wait) = refusal.retry_after.filter(|&wait| wait < left) else {
                    return Err(refusal.error(&owner, &this.rate));
                };
                parent.sleep(wait, "the rate limit").await?;
            }
            Ok(())
        })
    }

    async fn admit(&self, owner: &str, parent: &Parent) -> Result<Result<(), Refusal>> {
        // An owner may be empty, which an id may not.
        let id = Secret::digest([owner]).expose();
        let admit = self.db.transact(async |tx| {
            let stored = tx.get(&self.owners, &id).await?.map(|record| record.value);
            let now = tx.moment(&self.owners).await?.now;
            let mut state =
                stored.map_or_else(RateState::default, |used| used.state(&self.rate, now));
            let verdict = self.rate.admit(&mut state, now);
            // A refusal stores nothing, or one process's small burst would write off another's calls.
            let used = match verdict {
                Ok(()) => {
                    Some(Used { at: now, full_at: state.full_at, interval: self.rate.interval() })
                }
                Err(_) => stored.filter(|used| used.at > now).map(|used| used.moved_to(now)),
            };
            if let Some(used) = used {
                tx.put_until(&self.owners, &id, &used, Some(used.full_at))?;
            }
            Ok(verdict)
        });
        admit.within(parent).await
    }
}

impl fmt::Debug for SharedRateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, rate, .. } = self;
        f.debug_struct("SharedRateLimiter").field("name", name).field("rate", rate).finish()
    }
}
