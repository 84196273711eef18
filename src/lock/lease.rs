//! A grant that lasts for one call, and what can be done with any grant: renewing and pinning it.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, slice};

use futures_util::future::select_all;

use super::backend::{LockBackend, UndoOnDrop};
use super::op::{DeferredOp, LeaseOp, expect_output};
use super::policy::check_ttl;
use super::table::{Grant, Handle, ProcessId};
use super::watch::await_loss;
use crate::error::{Code, Result};
use crate::report::{Fence, Loss};
use crate::request::{Options, Parent, Request, RequestFuture, request};
use crate::rt::sync::ArcShard;
use crate::rt::{Deadline, Effect, Time, Timer, offload};

/// The least time between two background renewals, so that a tiny TTL cannot occupy the timer thread.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Takes the place of a lease's fence once its release is recorded. No grant has this fence.
const RELEASED: Fence = Fence::new(0);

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
    // It is kept to two words. A larger value is copied at each step on its way to the caller, and
    // those copies were a tenth of the cost of a lease.
    context: ArcShard<LeaseContext>,
    fence: Fence,
}

/// All of a lease but its fence. Leases share their manager's, until they differ from it.
#[derive(Clone)]
pub(super) struct LeaseContext {
    pub(super) backend: Arc<LockBackend>,
    /// The process that holds the lease.
    process: ProcessId,
    keep_alive: Option<Arc<KeepAlive>>,
}

impl LeaseContext {
    pub(super) fn new(backend: Arc<LockBackend>) -> Self {
        let process = backend.core().lock().table.process();
        Self { backend, process, keep_alive: None }
    }
}

impl Lease {
    pub(super) fn new(mut context: ArcShard<LeaseContext>, grant: Grant) -> Self {
        let Handle::Lease(fence, process) = grant.handle else {
            unreachable!("a request without secrets is granted a lease")
        };
        if context.process != process {
            Arc::make_mut(&mut context).process = process;
        }
        Self { context, fence }
    }

    /// A lease from a manager without a database, whose process never changes.
    #[inline]
    pub(super) fn local(context: ArcShard<LeaseContext>, fence: Fence) -> Self {
        Self { context, fence }
    }

    pub(super) fn kept_alive(mut self, ttl: Duration, max: Option<Duration>) -> Result<Self> {
        if let Some(max) = max {
            let keep_alive = KeepAlive::start(Arc::clone(self.backend()), self.handle(), ttl, max)?;
            Arc::make_mut(&mut self.context).keep_alive = Some(keep_alive);
        }
        Ok(self)
    }

    #[inline]
    fn backend(&self) -> &Arc<LockBackend> {
        &self.context.backend
    }

    #[inline]
    pub(crate) fn handle(&self) -> Handle {
        Handle::Lease(self.fence, self.context.process)
    }

    /// Has the lease last for `span` from now, if it is live, without waiting for that to be recorded.
    pub(crate) fn extend(&self, span: Duration) {
        self.backend().defer(DeferredOp::Extend(self.handle(), span));
    }

    /// The number of this grant, which is higher than that of every earlier one it conflicts with.
    pub fn fence(&self) -> Fence {
        self.fence
    }

    /// Starts the TTL again from now, and gives the time left.
    pub fn renew(&self) -> Renew {
        Renew::new(Arc::clone(self.backend()), self.handle())
    }

    /// Waits until the lease has ended, and gives the reason. With [`keep_alive`], a lease thus
    /// elects a leader, who works until this finishes.
    ///
    /// Unlike other requests, it has no timeout unless you set one. It does not keep the lease
    /// held: one that you release or drop ends the wait too, usually with [`Loss::Unknown`]. On a
    /// database, another process's revocation is noticed in about a tenth of a second.
    ///
    /// A successor can be granted before you hear of the loss, so still make [fenced] writes.
    ///
    /// # Errors
    ///
    /// `timed_out` or `cancelled` as you have asked. Also `timed_out` if the database has not
    /// confirmed a renewal 5 s after the lease would expire without one, or takes 30 s over
    /// its first answer, and `storage` if it fails. After those the lease may be lost, so stop work
    /// and drop it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the request has no effect on the lease.
    ///
    /// # Examples
    ///
    /// ```
    /// use leasehold::report::Loss;
    ///
    /// let locks = leasehold::LockManager::new();
    /// let leader = locks.exclusive("indexer").keep_alive(std::time::Duration::MAX).wait()?;
    /// locks.revoke(leader.fence(), "moving to another host").wait()?;
    /// assert!(matches!(leader.lost().wait()?, Loss::Revoked { .. }));
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    ///
    /// [`keep_alive`]: super::Acquire::keep_alive
    /// [fenced]: super#fencing
    pub fn lost(&self) -> Request<Loss> {
        Self::first_lost(slice::from_ref(self))
    }

    /// Waits until any of `leases`, of which there is at least one, is [lost](Self::lost).
    pub(crate) fn first_lost(leases: &[Self]) -> Request<Loss> {
        let parts = |lease: &Self| (Arc::clone(lease.backend()), lease.fence, lease.handle());
        let watched = Vec::from_iter(leases.iter().map(parts));
        Request::with_steps(leases[0].backend().clock(), async move |parent: Parent| {
            let losses = watched.into_iter().map(|(backend, fence, handle)| {
                Box::pin(await_loss(backend, fence, handle, parent.deadline()))
            });
            select_all(losses).await.0
        })
        .timeout(Duration::MAX)
    }

    /// Whether the backend says by `deadline` that the lease has ended.
    pub(crate) async fn is_known_lost(&self, mut deadline: Deadline) -> bool {
        let answer = self.backend().run(LeaseOp::TimeLeft(self.handle()), &mut deadline).await;
        answer.is_err_and(|error| error.code() == Code::LeaseLost)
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
        fenced(Arc::clone(self.backend()), self.handle(), work)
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
        let (clock, handle) = (self.backend().clock().clone(), self.handle());
        Request::new(&clock, async move |mut deadline| {
            self.backend().run(LeaseOp::Release(handle), &mut deadline).await?;
            self.fence = RELEASED;
            drop(self);
            Ok(())
        })
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if self.fence != RELEASED {
            self.backend().defer(DeferredOp::Discard(self.handle()));
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("fence", &self.fence).finish_non_exhaustive()
    }
}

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
    backend: Arc<LockBackend>,
    handle: Handle,
    ttl: Option<Duration>,
    options: Options,
}

request!(impl[] Renew => 'static, Duration);

impl Renew {
    pub(super) fn new(backend: Arc<LockBackend>, handle: Handle) -> Self {
        Self { backend, handle, ttl: None, options: Options::default() }
    }

    /// Sets the TTL for this renewal. The default is the one that it was granted with.
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.ttl = ttl.into().or(self.ttl);
        self
    }

    fn start(self) -> RequestFuture<'static, Duration> {
        let Self { backend, handle, ttl, options } = self;
        let mut deadline = options.start(backend.clock());
        RequestFuture::new(async move {
            let ttl = ttl.map(check_ttl).transpose()?;
            let (output, _) = backend.run(LeaseOp::Renew(handle, ttl), &mut deadline).await?;
            Ok(expect_output!(output, TimeLeft))
        })
    }
}

/// Renews a lease from a timer, with no thread of its own, until this is dropped.
#[derive(Debug)]
struct KeepAlive {
    backend: Arc<LockBackend>,
    handle: Handle,
    ttl: Duration,
    until: Time,
    timer: Timer,
}

impl KeepAlive {
    fn start(
        backend: Arc<LockBackend>,
        handle: Handle,
        ttl: Duration,
        max: Duration,
    ) -> Result<Arc<Self>> {
        let clock = backend.clock().clone();
        let now = clock.now();
        let keep_alive = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = Weak::clone(this);
            let timer = clock.timer(move || this.upgrade().iter().for_each(|this| this.renew()));
            Self { backend, handle, ttl, until: now + max, timer }
        });
        keep_alive.schedule(now)?;
        Ok(keep_alive)
    }

    /// Schedules the renewal that follows one made at `renewed`, unless that reached the cap.
    fn schedule(&self, renewed: Time) -> Result<()> {
        if renewed + self.ttl >= self.until {
            return Ok(());
        }
        self.timer.schedule(renewed + (self.ttl / 3).max(SHORTEST_PERIOD))
    }

    fn renew(&self) {
        let now = self.backend.clock().now();
        self.backend.defer(DeferredOp::Extend(self.handle, self.until.since(now).min(self.ttl)));
        // This runs from the timer, so the timer has started and scheduling cannot fail.
        let _ = self.schedule(now);
    }
}

/// Keeps a live grant's claims from everyone else, until what this gives is dropped.
pub(super) async fn pin(
    backend: &Arc<LockBackend>,
    handle: Handle,
    deadline: &mut Deadline,
) -> Result<UndoOnDrop> {
    backend.run(LeaseOp::Pin(handle), deadline).await.map(|(_, unpin)| unpin)
}

/// Runs `work` on a blocking thread, with a grant pinned.
pub(super) fn fenced<T: Send + 'static>(
    backend: Arc<LockBackend>,
    handle: Handle,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Request<T> {
    Request::new(&backend.clock().clone(), async move |mut deadline| {
        let pin = pin(&backend, handle, &mut deadline).await?;
        let pinned = move || {
            let _pin = pin;
            work()
        };
        offload(&mut deadline, Effect::Write, "the fenced work", pinned).await
    })
}
