//! The requests for a lease and for a reservation, and the options that they share.

use std::sync::Arc;
use std::time::Duration;

use super::backend::LockBackend;
use super::claim::{Claims, Mode};
use super::events::RequestEvents;
use super::grant::{await_grant, obtain};
use super::lease::{Lease, LeaseContext};
use super::op::{Admission, LeaseOutput};
use super::policy::{Policy, check_ttl};
use super::reservation::{Reservation, ReservationId};
use super::state::DeferredEffects;
use super::table::{Handle, LockRequest, ReservationSecrets};
use crate::error::Result;
use crate::report::millis;
use crate::request::{OptionalText, Options, RequestFuture, checked_label, request, retry_key};
use crate::rt::sync::ArcShard;
use crate::secret::Secret;

/// The options of a request for a lease or a reservation.
struct LockOptions {
    /// The first input that was refused takes its place.
    request: Result<Box<LockRequest>>,
    ttl: Option<Duration>,
    policy: Policy,
}

impl LockOptions {
    #[inline]
    fn new(request: Result<Box<LockRequest>>) -> Self {
        Self { request, ttl: None, policy: Policy::default() }
    }

    /// Hands a setter's input to `set`, or keeps its error for when the request is made.
    #[inline]
    fn set<T>(&mut self, input: Result<Option<T>>, set: impl FnOnce(&mut LockRequest, T)) {
        match (&mut self.request, input) {
            (Ok(request), Ok(Some(input))) => set(request, input),
            (Ok(_), Err(error)) => self.request = Err(error),
            _ => {}
        }
    }

    #[inline]
    fn finish(self, options: &mut Options) -> Result<Box<LockRequest>> {
        options.timeout.get_or_insert(self.policy.timeout());
        let mut request = self.request?;
        request.ttl = check_ttl(self.ttl.unwrap_or(self.policy.ttl()))?;
        Ok(request)
    }
}

/// Gives a request with a field `lock_options: LockOptions` the setters for it.
macro_rules! lock_setters {
    ($request:ty) => {
        impl $request {
            /// Names who is asking, for listings and for others' errors.
            ///
            /// It is only a label: two requests of one owner exclude each other like any two.
            #[inline]
            pub fn owner(mut self, owner: impl OptionalText) -> Self {
                let owner = checked_label("the owner", &owner);
                self.lock_options.set(owner, |request, owner| {
                    request.owner.get_or_insert_default().set(owner);
                });
                self
            }

            /// Says what it is for, for listings and for others' errors.
            pub fn purpose(mut self, purpose: impl OptionalText) -> Self {
                let purpose = checked_label("the purpose", &purpose);
                self.lock_options
                    .set(purpose, |request, purpose| request.purpose = Some(purpose.into()));
                self
            }

            /// Sets how long it lasts from its grant: 30 s by default.
            pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
                self.lock_options.ttl = ttl.into().or(self.lock_options.ttl);
                self
            }

            /// Sets the TTL and the timeout, except where their own setters do.
            pub fn policy(mut self, policy: impl Into<Option<Policy>>) -> Self {
                self.lock_options.policy = policy.into().unwrap_or(self.lock_options.policy);
                self
            }
        }
    };
}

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
/// Dropping it gives up its place in the queue. A grant that had just been made is released. On a
/// manager without a database, the request is made as soon as it is turned into a future.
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
    context: ArcShard<LeaseContext>,
    lock_options: LockOptions,
    keep_alive: Option<Duration>,
    options: Options,
}

lock_setters!(Acquire);
request!(impl[] Acquire => 'static, Lease);

impl Acquire {
    #[inline]
    pub(super) fn new(context: ArcShard<LeaseContext>, request: Result<Box<LockRequest>>) -> Self {
        Self {
            context,
            lock_options: LockOptions::new(request),
            keep_alive: None,
            options: Options::default(),
        }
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

    /// In one process the first transaction runs here, so that a request which is granted at once
    /// needs no future and no deadline.
    #[inline]
    fn start(mut self) -> RequestFuture<'static, Lease> {
        let request = match self.lock_options.finish(&mut self.options) {
            Ok(request) => request,
            Err(error) => return RequestFuture::ready(Err(error)),
        };
        let (context, ttl) = (self.context, request.ttl);
        let LockBackend::Local(core) = &*context.backend else {
            let mut deadline = self.options.start(context.backend.clock());
            return RequestFuture::new(async move {
                let grant = obtain(&context.backend, request, &mut deadline).await?;
                Lease::new(context, grant).kept_alive(ttl, self.keep_alive)
            });
        };
        let (events, mut effects) = (RequestEvents::of(&request), DeferredEffects::default());
        let timeout = self.options.timeout.unwrap_or_default();
        let admission = core.transact(&mut effects, |state| {
            state.request(request, timeout).map(|admission| admission.map(|grant| grant.fence))
        });
        match admission {
            Ok(Admission::Granted(fence)) => {
                let lease = Lease::local(context, fence);
                drop(effects);
                events.granted(fence);
                match self.keep_alive {
                    None => RequestFuture::ready(Ok(lease)),
                    max => RequestFuture::ready(lease.kept_alive(ttl, max)),
                }
            }
            Ok(Admission::Queued(ticket, signal)) => {
                let queued =
                    Arc::clone(&context.backend).guard(LeaseOutput::Queued(ticket, signal));
                let mut deadline = self.options.start(&core.clock);
                drop(effects);
                RequestFuture::new(async move {
                    let grant =
                        await_grant(&context.backend, queued, events, &mut deadline).await?;
                    Lease::new(context, grant).kept_alive(ttl, self.keep_alive)
                })
            }
            Err(error) => {
                events.refused(&error);
                RequestFuture::ready(Err(error))
            }
        }
    }
}

/// A request for a [`Reservation`], from [`LockManager::reserve`](super::LockManager::reserve).
///
/// # Errors
///
/// `busy` if it is not granted in time, naming who is in the way. `invalid_input` or
/// `limit_exceeded` for a bad key, label or TTL.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue. A grant that had just been made is released,
/// unless it has a [retry key](Self::retry_key): then it is kept for the next attempt.
///
/// # Examples
///
/// ```
/// use leasehold::{Claim, LockManager};
///
/// let locks = LockManager::new();
/// let attempt = || locks.reserve([Claim::exclusive("src")]).owner("ada").retry_key("call-7");
/// assert_eq!(attempt().wait()?.id(), attempt().wait()?.id());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct Reserve {
    backend: Arc<LockBackend>,
    lock_options: LockOptions,
    group: Option<Secret>,
    retry_key: Option<Box<str>>,
    options: Options,
}

lock_setters!(Reserve);
request!(impl[] Reserve => 'static, Reservation);

impl Reserve {
    pub(super) fn new(backend: Arc<LockBackend>, claims: Result<Claims>) -> Self {
        let lock_options = LockOptions::new(claims.map(LockRequest::new));
        Self { backend, lock_options, group: None, retry_key: None, options: Options::default() }
    }

    /// Puts the reservation in a group, such as a session, for
    /// [`release_group`](super::LockManager::release_group). The name is kept secret.
    pub fn group(mut self, group: impl OptionalText) -> Self {
        self.lock_options.set(group_id(group), |_, group| self.group = Some(group));
        self
    }

    /// Makes the request safe to repeat. While the reservation is live or queued, a request with the
    /// same owner, claims and retry key gets that reservation. The key is kept secret,
    /// and an empty one counts as none.
    pub fn retry_key(mut self, key: impl OptionalText) -> Self {
        self.lock_options.set(retry_key(key), |_, key| self.retry_key = Some(key));
        self
    }

    fn start(self) -> RequestFuture<'static, Reservation> {
        let Self { backend, lock_options, group, retry_key, mut options } = self;
        let request = lock_options.finish(&mut options);
        let mut deadline = options.start(backend.clock());
        RequestFuture::new(async move {
            let mut request = request?;
            let retry = retry_key.map(|key| retry_id(&request, &key));
            request.reservation =
                Some(Box::new(ReservationSecrets { id: Secret::random()?, group, retry }));

            let grant = obtain(&backend, request, &mut deadline).await?;
            let Handle::Reservation(id) = grant.handle else {
                unreachable!("a request with secrets is granted a reservation")
            };
            Ok(Reservation {
                id: ReservationId(id),
                fence: grant.fence,
                expires_in_ms: millis(grant.expires_in),
            })
        })
    }
}

pub(super) fn group_id(group: impl OptionalText) -> Result<Option<Secret>> {
    Ok(checked_label("the group", &group)?.map(group_of))
}

/// What the table knows a group by.
pub(crate) fn group_of(name: &str) -> Secret {
    Secret::digest([name])
}

fn retry_id(request: &LockRequest, key: &str) -> Secret {
    let claims = request.claims.iter().flat_map(|claim| {
        [claim.key.as_str(), if claim.mode == Mode::Shared { "shared" } else { "exclusive" }]
    });
    Secret::digest([key, request.owner.as_deref().unwrap_or_default()].into_iter().chain(claims))
}
