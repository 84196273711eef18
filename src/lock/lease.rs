//! A grant that lasts for one call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use super::fenced::fenced;
use super::keep_alive::KeepAlive;
use super::ledger::{Access, Errand};
use super::lobby::RootHash;
use super::renew::Renew;
use super::table::Handle;
use crate::error::Result;
use crate::report::Fence;
use crate::request::Request;
use crate::rt::Effect;
use crate::rt::sync::Share;

/// Claims that are held until this is dropped, its TTL runs out, or its process dies.
///
/// A lease can be lost while you hold this value. So make writes that check it: the store's
/// [`under`](crate::store::Write::under), or [`fenced`](Self::fenced) for anything else.
///
/// Dropping it never blocks. On a database the release is written in the background, ahead of
/// every later request through the same [`Database`](crate::Database).
///
/// # Examples
///
/// ```
/// let locks = leasehold::LockManager::new();
/// let lease = locks.exclusive("site").wait()?;
/// let published = lease.fenced(|| Ok("v2")).wait()?;
/// assert_eq!(published, "v2");
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a lease is released when it is dropped"]
pub struct Lease {
    backend: Share<Backend>,
    fence: Fence,
    handle: Handle,
    parking: Parking,
    keep_alive: Option<Arc<KeepAlive>>,
}

/// Where dropping a lease has to look for it.
#[derive(Clone, Copy)]
enum Parking {
    /// It was granted in the lobby under this root, and may have moved to the table since.
    Lobby(RootHash),
    Table,
    Released,
}

impl Lease {
    #[inline]
    pub(super) fn new(
        backend: Share<Backend>,
        fence: Fence,
        handle: Handle,
        root: Option<RootHash>,
    ) -> Self {
        Self {
            backend,
            fence,
            handle,
            parking: root.map_or(Parking::Table, Parking::Lobby),
            keep_alive: None,
        }
    }

    #[inline]
    pub(super) fn kept_alive(mut self, ttl: Duration, max: Option<Duration>) -> Result<Self> {
        if let Some(max) = max {
            self.keep_alive =
                Some(KeepAlive::start(Arc::clone(&**self.backend), self.handle, ttl, max)?);
        }
        Ok(self)
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    /// The number of this grant, which is higher than that of every earlier one it conflicts with.
    pub fn fence(&self) -> Fence {
        self.fence
    }

    /// Starts the TTL again from now, and gives the time left.
    pub fn renew(&self) -> Renew {
        Renew::new(Arc::clone(&**self.backend), self.handle)
    }

    /// Runs `work` only if the lease is live, and lets nobody else have its claims until `work`
    /// returns, even if the lease expires, is revoked or is dropped meanwhile.
    ///
    /// `work` runs on a thread where it may block. Keep it short, since it can hold others up past
    /// the TTL. If it panics, the panic is passed on to the caller.
    ///
    /// # Errors
    ///
    /// `lease_lost`, and then `work` has not run. `outcome_unknown` if the deadline passes while
    /// `work` is running. Otherwise whatever `work` returns.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped before `work` starts, it never runs. Once started it runs to the
    /// end, with the claims still held.
    pub fn fenced<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Request<T> {
        fenced(Arc::clone(&**self.backend), self.handle, work)
    }

    /// Releases the lease and waits until that is recorded, which dropping it does not.
    ///
    /// # Errors
    ///
    /// `lease_lost` if it had already ended, so that others may have been granted its claims.
    ///
    /// # Cancel safety
    ///
    /// The lease is released whether or not the request finishes.
    pub fn release(mut self) -> Request<()> {
        let (clock, handle) = (self.backend.ledger().clock.clone(), self.handle);
        Request::new(&clock, async move |mut deadline| {
            let release =
                move |access: &mut Access<'_>| access.table_for_handle(handle).release(handle);
            self.backend.run(&mut deadline, Effect::Write, release, drop).await?;
            self.parking = Parking::Released;
            drop(self);
            Ok(())
        })
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if let Parking::Lobby(root) = self.parking
            && let Some((lobby, ledger, _)) = self.backend.lobby()
            && let Some(followup) = lobby.release(self.fence, root, &ledger.clock)
        {
            ledger.follow_up(followup);
        } else if !matches!(self.parking, Parking::Released) {
            self.backend.send(Errand::Discard(self.handle));
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("fence", &self.fence).finish_non_exhaustive()
    }
}
