//! The request to renew a lease or a reservation.

use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use super::ledger::Access;
use super::policy::check_ttl;
use super::table::Handle;
use crate::request::{Options, RequestFuture, request};
use crate::rt::Effect;

/// A request to start a TTL again from now. It gives the time left.
///
/// # Errors
///
/// `lease_lost`, with the reason, if the lease or reservation has ended. Renewing never acquires
/// again, even if nobody else has come since.
///
/// # Cancel safety
///
/// If it is dropped, the renewal may or may not be made.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let lease = leasehold::LockManager::new().exclusive("a").wait()?;
/// let minute = Duration::from_secs(60);
/// assert_eq!(lease.renew().ttl(minute).wait()?, minute);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Renew {
    backend: Arc<Backend>,
    handle: Handle,
    ttl: Option<Duration>,
    options: Options,
}

request!(impl[] Renew => 'static, Duration);

impl Renew {
    pub(super) fn new(backend: Arc<Backend>, handle: Handle) -> Self {
        Self { backend, handle, ttl: None, options: Options::default() }
    }

    /// Sets the TTL for this renewal. The default is the one that it was granted with.
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.ttl = ttl.into().or(self.ttl);
        self
    }

    fn start(self) -> RequestFuture<'static, Duration> {
        let Self { backend, handle, ttl, options } = self;
        let mut deadline = options.start(&backend.ledger().clock);
        RequestFuture::new(async move {
            let ttl = ttl.map(check_ttl).transpose()?;
            let renew =
                move |access: &mut Access<'_>| access.table_for_handle(handle).renew(handle, ttl);
            backend.run(&mut deadline, Effect::Write, renew, |left| left).await
        })
    }
}
