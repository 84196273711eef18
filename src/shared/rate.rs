//! A rate limit whose state is a record for each owner, which expires when it has nothing to say.

use std::fmt;
use std::future::pending;

use super::checked_owner;
use crate::bounds::check_name;
use crate::database::Database;
use crate::error::Result;
use crate::limit::{Rate, RateState, Refusal};
use crate::request::{Parent, Request, Step};
use crate::rt::{Deadline, Interrupt};
use crate::secret::Secret;
use crate::store::Collection;

/// Caps how often each owner may start a call, over all the processes of a database.
///
/// Each process judges its own calls by its own [`Rate`]. So while two use one name with different
/// rates, as during an upgrade, their calls together pass no faster than the higher rate allows.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{Code, Database, Rate};
///
/// let api = Database::memory().rate_limit("api", Rate::per_hour(60).burst(1));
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
    owners: Collection<RateState>,
}

impl Database {
    /// A handle to the [rate limit](SharedRateLimiter) of this name.
    pub fn rate_limit(&self, name: impl AsRef<str>, rate: Rate) -> SharedRateLimiter {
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
                let mut deadline = parent.deadline();
                let Some(wait) = refusal.retry_after.filter(|&wait| wait < deadline.remaining())
                else {
                    return Err(refusal.error(&owner, &this.rate));
                };
                let mut pause = Deadline::new(this.db.clock(), wait, None, false);
                match deadline.race(pause.race(pending::<()>())).await {
                    Ok(Ok(()) | Err(Interrupt::TimedOut(_))) => {}
                    Ok(Err(why)) | Err(why) => return Err(why.waiting_for("the rate limit")),
                }
            }
            Ok(())
        })
    }

    async fn admit(&self, owner: &str, parent: &Parent) -> Result<Result<(), Refusal>> {
        // An owner may be empty, which an id may not.
        let id = Secret::digest([owner]).expose();
        let admit = self.db.transact(async |tx| {
            let before = tx.get(&self.owners, &id).await?.map(|record| record.value);
            let mut state = before.unwrap_or_default();
            let verdict = self.rate.admit(&mut state, tx.moment(&self.owners).await?.now);
            if state != before.unwrap_or_default() {
                tx.put_until(&self.owners, &id, &state, Some(state.full_at))?;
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
