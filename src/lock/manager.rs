//! The lock manager's public face.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::acquire::{Acquire, Reserve, group_id};
use super::backend::{LeaseDatabase, LockBackend, UndoOnDrop};
use super::claim::{Claim, Claims, Mode};
use super::grant::obtain;
use super::lease::{Lease, LeaseContext, Renew, fenced, pin};
use super::op::{DeferredOp, LeaseOp, LeaseOutput, expect_output};
use super::reservation::ReservationId;
use super::state::LockCore;
use super::stats::LockStats;
use super::table::{Handle, LockRequest};
use crate::bounds::LABEL_BYTES;
use crate::error::Result;
use crate::key::Key;
use crate::report::{Fence, Holder, Waiter};
use crate::request::Request;
use crate::rt::sync::ShardedArc;
use crate::rt::{Clock, Deadline, TimeLimit};
use crate::secret::Secret;

/// Grants leases and reservations on path keys. Clones share one table.
///
/// [`LockManager::new`] serves one process. [`Database::locks`](crate::Database::locks) gives one
/// that serves every process which opens the database. The [module's page](super) has the rules.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::LockManager;
///
/// let locks = LockManager::new();
/// let first = locks.exclusive("src").owner("ada").wait()?;
/// assert!(locks.shared("src/lib.rs").timeout(Duration::ZERO).wait().is_err());
///
/// let fence = first.fence();
/// drop(first);
/// assert!(locks.shared("src/lib.rs").wait()?.fence() > fence);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct LockManager {
    context: Arc<ShardedArc<LeaseContext>>,
}

/// Configures an in-process [`LockManager`].
///
/// # Examples
///
/// ```
/// use leasehold::{Clock, LockManager};
///
/// let locks = LockManager::builder().clock(Clock::manual()).build();
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LockManagerBuilder {
    clock: Clock,
}

impl LockManagerBuilder {
    /// Sets the clock for TTLs and deadlines. The default is the system's.
    pub fn clock(mut self, clock: impl Into<Option<Clock>>) -> Self {
        self.clock = clock.into().unwrap_or(self.clock);
        self
    }

    /// Makes the manager.
    pub fn build(self) -> LockManager {
        LockManager::on(LockBackend::local(self.clock))
    }
}

impl LockManager {
    /// Makes a manager for this process alone.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts to configure a manager for this process alone.
    pub fn builder() -> LockManagerBuilder {
        LockManagerBuilder::default()
    }

    /// Requests a lease on `key` that no other may overlap.
    #[inline]
    pub fn exclusive(&self, key: impl AsRef<str>) -> Acquire {
        Acquire::new(self.context.take(), LockRequest::for_key(key.as_ref(), Mode::Exclusive))
    }

    /// Requests a lease on `key` that other shared claims may overlap.
    #[inline]
    pub fn shared(&self, key: impl AsRef<str>) -> Acquire {
        Acquire::new(self.context.take(), LockRequest::for_key(key.as_ref(), Mode::Shared))
    }

    /// Requests one lease on up to 1,024 claims, which are granted together or not at all.
    pub fn acquire(&self, claims: impl IntoIterator<Item = Claim>) -> Acquire {
        Acquire::new(self.context.take(), Claims::new(claims).map(LockRequest::new))
    }

    /// Requests a reservation on up to 1,024 claims, which are granted together or not at all.
    pub fn reserve(&self, claims: impl IntoIterator<Item = Claim>) -> Reserve {
        Reserve::new(Arc::clone(self.backend()), Claims::new(claims))
    }

    /// Starts a reservation's TTL again from now, and gives the time left.
    pub fn renew(&self, reservation: ReservationId) -> Renew {
        Renew::new(Arc::clone(self.backend()), reservation.handle())
    }

    /// Runs `work` under a reservation, as [`Lease::fenced`] does under a lease.
    ///
    /// # Cancel safety
    ///
    /// As for [`Lease::fenced`]: `work` never starts, or runs to its end.
    pub fn fenced<T: Send + 'static>(
        &self,
        reservation: ReservationId,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Request<T> {
        fenced(Arc::clone(self.backend()), reservation.handle(), work)
    }

    /// Releases a reservation.
    ///
    /// # Errors
    ///
    /// `lease_lost` if it has already ended, or was never granted here.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped, the reservation may or may not be released.
    pub fn release(&self, reservation: ReservationId) -> Request<()> {
        self.request(move |_| Ok(LeaseOp::Release(reservation.handle())), drop)
    }

    /// Releases every reservation in a [group](Reserve::group), and gives how many there were.
    ///
    /// Requests of the group that are still queued stay queued.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped, all are released or none is.
    pub fn release_group(&self, group: impl AsRef<str>) -> Request<u64> {
        let group = group_id(group.as_ref()).map(|group| group.expect("a name was given"));
        self.request(|_| group.map(LeaseOp::ReleaseGroup), |output| expect_output!(output, Ended))
    }

    /// Ends somebody's lease or reservation. Its holder gets `reason` with `lease_lost`.
    ///
    /// If the holder is running [fenced](Lease::fenced) work, its claims are freed when that returns.
    ///
    /// # Errors
    ///
    /// `not_found` if nothing live has that fence.
    ///
    /// # Cancel safety
    ///
    /// If the request is dropped, the grant may or may not be revoked.
    pub fn revoke(&self, fence: Fence, reason: impl AsRef<str>) -> Request<()> {
        let reason = reason.as_ref();
        let reason = LABEL_BYTES.check("the reason", reason.len()).map(|()| reason.to_owned());
        self.request(move |_| Ok(LeaseOp::Revoke(fence, reason?)), drop)
    }

    /// Lists what is held, by fence.
    pub fn holders(&self) -> Request<Vec<Holder>> {
        self.request(
            |limit| Ok(LeaseOp::Holders(None, limit)),
            |output| expect_output!(output, Holders),
        )
    }

    /// Lists who is queued, earliest first.
    pub fn waiters(&self) -> Request<Vec<Waiter>> {
        self.request(|limit| Ok(LeaseOp::Waiters(limit)), |output| expect_output!(output, Waiters))
    }

    /// Lists the holders that a request for `claims` would have to wait for, by fence.
    pub fn conflicts(&self, claims: impl IntoIterator<Item = Claim>) -> Request<Vec<Holder>> {
        let claims = Claims::new(claims);
        let op = |limit| Ok(LeaseOp::Holders(Some(claims?), limit));
        self.request(op, |output| expect_output!(output, Holders))
    }

    /// The counters. This does no I/O.
    pub fn stats(&self) -> LockStats {
        self.core().lock().table.stats()
    }

    fn request<T: Send + 'static>(
        &self,
        op: impl FnOnce(TimeLimit) -> Result<LeaseOp> + Send + 'static,
        read: fn(LeaseOutput) -> T,
    ) -> Request<T> {
        let backend = Arc::clone(self.backend());
        Request::new(self.clock(), async move |mut deadline| {
            let (output, _) = backend.run(op(deadline.time_limit())?, &mut deadline).await?;
            Ok(read(output))
        })
    }
}

/// For the parts of the crate that are built on leases.
impl LockManager {
    pub(crate) fn on_database(database: Arc<dyn LeaseDatabase>) -> Self {
        Self::on(Arc::new(LockBackend::Database(database)))
    }

    fn on(backend: Arc<LockBackend>) -> Self {
        Self { context: Arc::new(ShardedArc::new(&LeaseContext::new(backend))) }
    }

    fn backend(&self) -> &Arc<LockBackend> {
        &self.context.get().backend
    }

    pub(crate) fn clock(&self) -> &Clock {
        self.backend().clock()
    }

    pub(crate) fn core(&self) -> &LockCore {
        self.backend().core()
    }

    /// Gets a lease as one step of a larger request.
    pub(crate) async fn lease(
        &self,
        claims: Claims,
        ttl: Duration,
        [owner, purpose]: [Option<Box<str>>; 2],
        deadline: &mut Deadline,
    ) -> Result<Lease> {
        let mut request = LockRequest::new(claims);
        (request.ttl, request.purpose) = (ttl, purpose);
        request.owner = owner.as_deref().map(Into::into);
        let grant = obtain(self.backend(), request, deadline).await?;
        Ok(Lease::new(self.context.take(), grant))
    }

    /// Whether any grant conflicts with `claims`.
    pub(crate) async fn is_claimed(&self, claims: Claims, deadline: &mut Deadline) -> Result<bool> {
        let holders = LeaseOp::Holders(Some(claims), deadline.time_limit());
        let (output, _) = self.backend().run(holders, deadline).await?;
        Ok(!expect_output!(output, Holders).is_empty())
    }

    /// The fence of a grant that is live now and claims each of `writes` exclusively.
    pub(crate) async fn writer_fence(
        &self,
        handle: Handle,
        writes: Vec<Key>,
        deadline: &mut Deadline,
    ) -> Result<Fence> {
        let (output, _) = self.backend().run(LeaseOp::CheckWrite(handle, writes), deadline).await?;
        Ok(expect_output!(output, MayWrite))
    }

    /// The fence of a grant that allows a write.
    pub(crate) fn fence_of(&self, handle: Handle) -> Request<Fence> {
        let op = move |_| Ok(LeaseOp::CheckWrite(handle, Vec::new()));
        self.request(op, |output| expect_output!(output, MayWrite))
    }

    /// Releases a group by what the table knows it by.
    pub(crate) fn release_group_of(&self, group: Secret) -> Request<()> {
        self.request(move |_| Ok(LeaseOp::ReleaseGroup(group)), drop)
    }

    /// Ends a grant in the background, as dropping a lease does.
    pub(crate) fn discard(&self, handle: Handle) {
        self.backend().defer(DeferredOp::Discard(handle));
    }

    /// The same for a grant whose keys nobody else wants, which other processes may see a little longer.
    pub(crate) fn discard_lazily(&self, handle: Handle) {
        self.backend().defer_lazily(DeferredOp::Discard(handle));
    }

    /// The holders that conflict with `claims`.
    pub(crate) async fn holders_of(
        &self,
        claims: Claims,
        deadline: &mut Deadline,
    ) -> Result<Vec<Holder>> {
        let op = LeaseOp::Holders(Some(claims), deadline.time_limit());
        let (output, _) = self.backend().run(op, deadline).await?;
        Ok(expect_output!(output, Holders))
    }

    /// Keeps a live grant's claims from everyone else, until what this gives is dropped.
    pub(crate) async fn pin(&self, handle: Handle, deadline: &mut Deadline) -> Result<UndoOnDrop> {
        pin(self.backend(), handle, deadline).await
    }
}

impl Default for LockManager {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LockManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockManager").finish_non_exhaustive()
    }
}
