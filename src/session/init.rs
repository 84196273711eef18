//! The request that initialises a named session once.

use std::mem;
use std::sync::Arc;

use super::id::SessionKey;
use super::registry::{RegistryGuard, RegistryInner, Session};
use crate::error::Result;
use crate::request::{LoadDeadlines, Options, RequestFuture, after_miss, request};
use crate::rt::single_flight::{FlightLeader, Joined};
use crate::rt::sync::{Counted, Wakes};

/// The request of [`SessionRegistry::get_or_init`](super::SessionRegistry::get_or_init) and its
/// blocking twin.
///
/// It borrows the registry and the name, so that a hit copies neither. To spawn it, move a clone of
/// the registry into an `async` block.
///
/// # Cancel safety
///
/// Dropping it drops the initialiser if that has started, and a waiting caller runs its own
/// instead. A value that the initialiser has returned always reaches the hook.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let sessions = leasehold::SessionRegistry::builder().build();
/// let request = sessions.get_or_init("build", async || Ok(1)).timeout(Duration::from_secs(5));
/// assert_eq!(*futures::executor::block_on(request.into_future())?, 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct GetOrInit<'a, T, F> {
    pub(super) options: Options,
    pub(super) registry: &'a Arc<RegistryInner<T>>,
    pub(super) name: &'a str,
    pub(super) init: F,
}

impl<'a, T, F, Fut> GetOrInit<'a, T, F>
where
    T: Send + Sync,
    F: FnOnce() -> Fut + Send + 'a,
    Fut: Future<Output = Result<T>> + Send + 'a,
{
    #[inline]
    fn start(self) -> RequestFuture<'a, Session<T>> {
        let key = match SessionKey::named(self.name) {
            Ok(key) => key,
            Err(error) => return RequestFuture::ready(Err(error)),
        };
        let hash = self.registry.table.hash(key);
        match self.registry.get(hash, key) {
            Some(session) => RequestFuture::ready(Ok(session)),
            None => self.miss(hash),
        }
    }

    #[inline(never)]
    fn miss(self, hash: u64) -> RequestFuture<'a, Session<T>> {
        let Self { options, registry, name, init } = self;
        let blocking = options.blocking;
        let mut deadlines = LoadDeadlines::new(options, &registry.settings.clock);
        after_miss(blocking, async move {
            let key = SessionKey::Name(name);
            let is_there = |(): &(), _: &SessionKey| registry.table.with(hash, key, |_| ());
            let leader = loop {
                RegistryGuard::lock(registry).check_running()?;
                let joined =
                    registry.flights.join(hash, key.owned(), deadlines.for_others(), is_there);
                let joined = joined.await.map_err(|why| {
                    why.waiting_for(format_args!("another call to start or close {key}"))
                })?;
                if let Joined::FlightLeader(leader) = joined {
                    break leader;
                }
                // The session that was found may have ended since.
                if let Some(session) = RegistryGuard::lock(registry).get_instead_of_init(hash, key)
                {
                    return Ok(session);
                }
            };
            // This is dropped before `leader`, so its room is free by the time a follower wakes.
            let init_guard = InitGuard::reserve(registry)?;
            let value = deadlines.run("the session to start", init()).await?;
            init_guard.admit(leader, hash, key.owned(), value)
        })
    }
}

request!(impl['a, T, F, Fut] GetOrInit<'a, T, F> where [
    T: Send + Sync,
    F: FnOnce() -> Fut + Send + 'a,
    Fut: Future<Output = Result<T>> + Send + 'a,
] => 'a, Session<T>);

/// Room for one session, kept while its initialiser runs.
struct InitGuard<'a, T>(&'a Arc<RegistryInner<T>>);

impl<'a, T> InitGuard<'a, T> {
    fn reserve(registry: &'a Arc<RegistryInner<T>>) -> Result<Self> {
        RegistryGuard::lock(registry).start_init()?;
        Ok(Self(registry))
    }

    fn admit(
        self,
        leader: FlightLeader<'_, SessionKey, ()>,
        hash: u64,
        key: SessionKey,
        value: T,
    ) -> Result<Session<T>> {
        let registry = self.0;
        mem::forget(self);
        let mut guard = RegistryGuard::lock(registry);
        let slot = guard.admit(registry, hash, key, value);
        let session = Session(Counted::clone(&slot.entry));
        let followers = leader.complete_without_waking(|(), _| registry.table.insert(hash, slot));
        let running = guard.finish_init();
        drop(guard);
        drop(followers);
        registry.init_or_hook_done.fire(&mut Wakes::default());
        event!(DEBUG, "session started");
        running.map(|()| session)
    }
}

impl<T> Drop for InitGuard<'_, T> {
    fn drop(&mut self) {
        let _shut_down = RegistryGuard::lock(self.0).finish_init();
        self.0.init_or_hook_done.fire(&mut Wakes::default());
    }
}
