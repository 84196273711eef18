//! The request for a lease.

use std::time::Duration;

use super::backend::Backend;
use super::claim::Claims;
use super::grant::obtain;
use super::lease::Lease;
use super::lobby::Door;
use super::subject::Subject;
use super::table::Handle;
use super::terms::{Terms, terms};
use crate::error::Result;
use crate::request::{Options, RequestFuture, request};
use crate::rt::sync::Share;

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
    backend: Share<Backend>,
    terms: Terms,
    keep_alive: Option<Duration>,
    options: Options,
}

terms!(Acquire);
request!(impl[] Acquire => 'static, Lease);

impl Acquire {
    #[inline]
    pub(super) fn new(backend: Share<Backend>, claims: Result<Claims>) -> Self {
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
        'at_once: {
            let Some((lobby, ledger, process)) = backend.lobby() else { break 'at_once };
            let expires_at = ledger.clock.after(ttl);
            let Some(door) = lobby.door(&ask).filter(Door::is_vacant) else { break 'at_once };
            let who = Subject::of(&ask);
            let (fence, root) = door.grant(ask, expires_at);
            let lease = Lease::new(backend, fence, Handle::Lease(fence, process), Some(root));
            who.granted(fence);
            return RequestFuture::ready(lease.kept_alive(ttl, keep_alive));
        }
        let mut deadline = options.start(&backend.ledger().clock);
        RequestFuture::new(async move {
            let (grant, root) = obtain(&backend, ask, &mut deadline).await?;
            Lease::new(backend, grant.fence, grant.handle, root).kept_alive(ttl, keep_alive)
        })
    }
}
