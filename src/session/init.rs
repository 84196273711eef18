//! The request that initialises a named session once.

use std::mem;
use std::sync::Arc;

use super::books::Books;
use super::entry::Session;
use super::id::Key;
use super::shared::Shared;
use crate::error::Result;
use crate::request::{Options, RequestFuture, request};
use crate::rt::single_flight::{Lead, Patience, Turn, after_miss};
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
    pub(super) registry: &'a Arc<Shared<T>>,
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
        let key = match Key::named(self.name) {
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
        let mut patience = Patience::new(options, &registry.rules.clock);
        after_miss(blocking, async move {
            let key = Key::Name(name);
            let is_there = |(): &(), _: &Key| registry.table.with(hash, key, |_| ());
            let lead = loop {
                Books::open(registry).check_running()?;
                let turn =
                    registry.flights.join(hash, key.owned(), patience.for_others(), is_there);
                let turn = turn.await.map_err(|why| {
                    why.waiting_for(format_args!("another call to start or close {key}"))
                })?;
                if let Turn::Lead(lead) = turn {
                    break lead;
                }
                // It may have ended again already.
                if let Some(session) = Books::open(registry).claim_anothers(hash, key) {
                    return Ok(session);
                }
            };
            // Declared after `lead`, so that the seat is free by the time that a follower wants it.
            let seat = Seat::take(registry)?;
            let value = patience.run("the session to start", init()).await?;
            seat.fill(lead, hash, key.owned(), value)
        })
    }
}

request!(impl['a, T, F, Fut] GetOrInit<'a, T, F> where [
    T: Send + Sync,
    F: FnOnce() -> Fut + Send + 'a,
    Fut: Future<Output = Result<T>> + Send + 'a,
] => 'a, Session<T>);

/// Room for one session, kept while its initialiser runs.
struct Seat<'a, T>(&'a Arc<Shared<T>>);

impl<'a, T> Seat<'a, T> {
    fn take(registry: &'a Arc<Shared<T>>) -> Result<Self> {
        Books::open(registry).start()?;
        Ok(Self(registry))
    }

    fn fill(self, lead: Lead<'_, Key, ()>, hash: u64, key: Key, value: T) -> Result<Session<T>> {
        let registry = self.0;
        mem::forget(self);
        let mut books = Books::open(registry);
        let slot = books.admit(registry, hash, key, value);
        let session = Session(Counted::clone(&slot.entry));
        let landed = lead.land_quietly(|(), _| registry.table.insert(hash, slot));
        let started = books.started();
        drop(books);
        drop(landed);
        registry.settled.fire(&mut Wakes::default());
        event!(DEBUG, "session started");
        started.map(|()| session)
    }
}

impl<T> Drop for Seat<'_, T> {
    fn drop(&mut self) {
        let _shut_down = Books::open(self.0).started();
        self.0.settled.fire(&mut Wakes::default());
    }
}
