//! The request for a lease.

use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use super::claim::Claims;
use super::grant::{Terms, obtain, terms};
use super::lease::Lease;
use super::table::{Ask, Handle};
use crate::error::Result;
use crate::request::{Deadline, Options, RequestFuture, request};

/// A request for a [`Lease`], from [`LockManager::acquire`](super::LockManager::acquire) and its
/// shorthands.
///
/// # Errors
///
/// `busy` if it is not granted in time, naming who is in the way. `invalid_input` or
/// `limit_exceeded` for a bad key, label or TTL.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue. A grant that had just been made is released.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let locks = leasehold::LockManager::new();
/// let lease = locks
///     .exclusive("index")
///     .owner("indexer")
///     .purpose("rebuild")
///     .ttl(Duration::from_secs(10))
///     .keep_alive(Duration::from_secs(3600))
///     .wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Acquire {
    backend: Arc<Backend>,
    terms: Terms,
    keep_alive: Option<Duration>,
    options: Options,
}

terms!(Acquire);
request!(impl[] Acquire => 'static, Lease);

impl Acquire {
    #[inline]
    pub(super) fn new(backend: Arc<Backend>, claims: Result<Claims>) -> Self {
        Self { backend, terms: Terms::new(claims), keep_alive: None, options: Options::default() }
    }

    /// Renews the lease in the background, every third of its TTL, until `max` after its grant.
    /// A `max` that is less than the TTL does not shorten it.
    ///
    /// This shows that the process is alive, not that the work is moving. To lose the lease when
    /// the work stalls, call [`Lease::renew`] from the work instead.
    pub fn keep_alive(mut self, max: impl Into<Option<Duration>>) -> Self {
        self.keep_alive = max.into().or(self.keep_alive);
        self
    }

    #[inline]
    fn start(self) -> RequestFuture<'static, Lease> {
        let Self { backend, terms, keep_alive, mut options } = self;
        let ask = match terms.finish(&mut options) {
            Ok(ask) => ask,
            Err(error) => return RequestFuture::ready(Err(error)),
        };
        let ttl = ask.ttl;
        match grant_at_once(backend, ask) {
            Ok(lease) => RequestFuture::ready(lease.kept_alive(ttl, keep_alive)),
            Err((backend, ask)) => {
                let mut deadline = options.start(&backend.ledger().clock);
                RequestFuture::new(async move {
                    lease(backend, ask, &mut deadline).await?.kept_alive(ttl, keep_alive)
                })
            }
        }
    }
}

#[inline]
#[allow(clippy::result_large_err, reason = "boxing it is the allocation that this path avoids")]
fn grant_at_once(backend: Arc<Backend>, ask: Ask) -> Result<Lease, (Arc<Backend>, Ask)> {
    let Backend::Local(ledger, process) = &*backend else { return Err((backend, ask)) };
    let Some(soles) = &ledger.soles else { return Err((backend, ask)) };
    let expires_at = ledger.clock.after(ask.ttl);
    #[cfg(feature = "tracing")]
    let who = ask.subject(tracing::Level::DEBUG);
    match soles.grant(ask, expires_at) {
        Ok((fence, root)) => {
            let handle = Handle::Lease(fence, *process);
            let lease = Lease::new(backend, fence, handle, Some(root));
            event!(
                DEBUG,
                owner = who.owner(),
                key = who.key(),
                fence = fence.get(),
                "lease granted"
            );
            Ok(lease)
        }
        Err(ask) => Err((backend, ask)),
    }
}

/// Gets a lease from the table.
pub(super) async fn lease(
    backend: Arc<Backend>,
    ask: Ask,
    deadline: &mut Deadline,
) -> Result<Lease> {
    let grant = obtain(&backend, ask, deadline).await?;
    Ok(Lease::new(backend, grant.fence, grant.handle, None))
}
