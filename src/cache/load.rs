//! The request that loads a missing value once.

use std::borrow::Borrow;
use std::hash::Hash;
use std::time::Duration;

use super::inner::CacheInner;
use super::value::Cached;
use crate::error::Result;
use crate::request::{LoadDeadlines, Options, RequestFuture, after_miss, request};
use crate::rt::single_flight::Joined;

const LOADING: &str = "the value to load";

/// The request of [`Cache::get_or_load`](super::Cache::get_or_load) and its blocking twin.
///
/// It borrows the cache and the key, so that a hit copies neither. To spawn it, move a clone of
/// the cache into an `async` block.
///
/// # Cancel safety
///
/// Dropping it drops the loader if that has started, and a waiting caller runs its own instead.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let tokens = leasehold::Cache::builder().build();
/// let request = tokens.get_or_load("ada", async || Ok(42)).ttl(Duration::from_secs(60));
/// assert_eq!(*futures::executor::block_on(request.into_future())?, 42);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[must_use = "a request does nothing until `.await` or `.wait()`"]
pub struct GetOrLoad<'a, K, V, Q: ?Sized, F> {
    pub(super) options: Options,
    pub(super) cache: &'a CacheInner<K, V>,
    pub(super) key: &'a Q,
    pub(super) load: F,
    pub(super) ttl: Option<Duration>,
}

impl<K, V, Q: ?Sized, F> GetOrLoad<'_, K, V, Q, F> {
    /// Sets the TTL of the value, in place of the cache's, if this request is the one to load it.
    pub fn ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Self { ttl: ttl.into().or(self.ttl), ..self }
    }
}

impl<'a, K, V, Q, F, Fut> GetOrLoad<'a, K, V, Q, F>
where
    K: Borrow<Q> + Hash + Eq + Send + Sync,
    V: Send + Sync,
    Q: ToOwned<Owned = K> + Hash + Eq + Sync + ?Sized,
    F: FnOnce() -> Fut + Send + 'a,
    Fut: Future<Output = Result<V>> + Send + 'a,
{
    #[inline]
    fn start(self) -> RequestFuture<'a, Cached<V>> {
        let hash = self.cache.flights.hash(self.key);
        match self.cache.get(hash, self.key) {
            Some(value) => RequestFuture::ready(Ok(value)),
            None => self.miss(hash),
        }
    }

    #[inline(never)]
    fn miss(self, hash: u64) -> RequestFuture<'a, Cached<V>> {
        let Self { options, cache, key, load, ttl } = self;
        let blocking = options.blocking;
        let mut deadlines = LoadDeadlines::new(options, &cache.clock);
        let find = move |table: &_, _: &K| cache.find(table, hash, key);
        let complete =
            move |leader, value| cache.complete_load(leader, hash, || key.to_owned(), value, ttl);
        // The usual miss of a blocking caller waits for nobody, and needs no future of its own.
        if blocking && let Ok(joined) = cache.flights.try_join(hash, key.to_owned(), find) {
            return RequestFuture::ready(match joined {
                Joined::Found(value) => Ok(value),
                Joined::FlightLeader(leader) => {
                    deadlines.run_here(LOADING, load()).map(|value| complete(leader, value))
                }
            });
        }
        after_miss(blocking, async move {
            let leader = match cache
                .flights
                .join(hash, key.to_owned(), deadlines.for_others(), find)
                .await
            {
                Ok(Joined::Found(value)) => return Ok(value),
                Ok(Joined::FlightLeader(leader)) => leader,
                Err(interrupt) => {
                    return Err(interrupt.waiting_for("another call's load or write of this key"));
                }
            };
            deadlines.run(LOADING, load()).await.map(|value| complete(leader, value))
        })
    }
}

request!(impl['a, K, V, Q, F, Fut] GetOrLoad<'a, K, V, Q, F> where [
    K: Borrow<Q> + Hash + Eq + Send + Sync,
    V: Send + Sync,
    Q: ToOwned<Owned = K> + Hash + Eq + Sync + ?Sized,
    F: FnOnce() -> Fut + Send + 'a,
    Fut: Future<Output = Result<V>> + Send + 'a,
] => 'a, Cached<V>);
