//! Live values that outlast a call: started once, found again, and closed exactly once.
//!
//! A session is a browser, a shell, a transaction or an agent's working state. It is known in one
//! of two ways, which are separate namespaces:
//!
//! | | Made by | Found by | Ended by |
//! |---|---|---|---|
//! | A name that you choose | [`get_or_init`] | the same, or [`get`] | [`remove`] |
//! | A minted handle, bound to an owner | [`open`] | [`resume`] | [`close`] |
//!
//! A handle suits MCP, where the model passes it back as an argument of later calls:
//!
//! ```
//! use std::time::Duration;
//! use leasehold::{Code, Session, SessionRegistry};
//!
//! let sessions = SessionRegistry::builder()
//!     .idle(Duration::from_secs(600))
//!     .on_close(|closed| eprintln!("cleaning up after {:?}", closed.owner))
//!     .build();
//!
//! let handle = Session::id(&sessions.open("ada", vec!["draft"])?).to_string();
//! assert_eq!(sessions.resume("ada", &handle)?[0], "draft");
//! assert_eq!(sessions.resume("bob", &handle).unwrap_err().code(), Code::NotFound);
//! sessions.close("ada", &handle).wait()?;
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! # How a session ends
//!
//! A call, the idle time, the maximum age, eviction and shutdown all take one path. The session
//! can no longer be found. Those who hold a [`Session`] finish with it. Then the
//! [hook](SessionRegistryBuilder::on_close) gets the value, once. A name stays taken until its hook
//! returns, so two values never live under one name. Expiry needs no further call to happen, and
//! a session that is in use is neither idle nor evicted.
//!
//! Dropping the last handle of a registry ends its sessions too, but does not wait for the hooks.
//! Call [`shutdown`] before the process exits.
//!
//! # Limits and threads
//!
//! - A hit takes a read lock, and allocates nothing after a thread's first call. In a registry that
//!   evicts, it also adds to one shared counter, which keeps the order of idleness exact.
//! - A name or an owner has at most 1 KiB. The last 4,096 handles to expire or be evicted give
//!   `expired`, and earlier ones `not_found`.
//! - The owner is text that you vouch for. Take it from authentication where you have any.
//! - The registry starts no thread of its own. `leasehold-timer` keeps its deadlines, and expiry
//!   and hooks run on the `leasehold-io` threads. Nothing wakes before the next deadline.
//!
//! # When not to use it
//!
//! Sessions belong to one process and end with it. For those that other processes must see, or that
//! must survive a restart, there are [shared sessions](crate::shared). Values that need no closing are cheaper in a
//! [cache](crate::cache).
//!
//! [`get_or_init`]: SessionRegistry::get_or_init
//! [`get`]: SessionRegistry::get
//! [`remove`]: SessionRegistry::remove
//! [`open`]: SessionRegistry::open
//! [`resume`]: SessionRegistry::resume
//! [`close`]: SessionRegistry::close
//! [`shutdown`]: SessionRegistry::shutdown

mod builder;
mod errors;
mod id;
mod index;
mod init;
mod registry;
mod report;
mod table;

use std::fmt;
use std::future::{Ready, ready};
use std::sync::Arc;

use self::builder::RegistrySettings;
pub use self::builder::{SessionRegistryBuilder, WhenFull};
pub(crate) use self::errors::{ended, parse_handle, too_many};
pub use self::id::SessionId;
use self::id::SessionKey;
pub use self::init::GetOrInit;
pub use self::registry::Session;
use self::registry::{RegistryGuard, RegistryInner};
pub use self::report::{CloseReason, Closed, SessionInfo, SessionStats};
use crate::bounds::LABEL_BYTES;
use crate::error::Result;
use crate::request::{Options, Request};
use crate::rt::sync::Counted;
use crate::secret::Secret;

/// The sessions of one process. Clones share one registry.
///
/// The [module](crate::session) describes how they are named and how they end.
///
/// # Examples
///
/// ```
/// let browsers = leasehold::SessionRegistry::builder().capacity(10).build();
/// let first = browsers.get_or_init_blocking("crawl", || Ok("launched")).wait()?;
/// let again = browsers.get_or_init_blocking("crawl", || Ok("launched twice")).wait()?;
/// assert_eq!((*first, *again), ("launched", "launched"));
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct SessionRegistry<T>(Arc<ShutdownOnDrop<T>>);

/// Live sessions and the [`RegistryInner`] own each other, so neither would ever be dropped. This
/// ends the sessions when the last clone of the registry goes.
struct ShutdownOnDrop<T>(Arc<RegistryInner<T>>);

impl<T> Drop for ShutdownOnDrop<T> {
    fn drop(&mut self) {
        RegistryGuard::lock(&self.0).shut_down();
    }
}

impl<T: Send + Sync + 'static> SessionRegistry<T> {
    /// Starts to set up a registry.
    pub fn builder() -> SessionRegistryBuilder<T> {
        SessionRegistryBuilder { settings: RegistrySettings::default(), on_close: None }
    }

    /// The session called `name`, which `init` makes unless it is there or another caller is
    /// making it. No other name is delayed.
    ///
    /// If `init` fails, panics or is dropped, a waiting caller runs its own. If the name's last
    /// session is still closing, this waits for its hook. The timeout covers both the waiting and
    /// `init`. A timeout of zero forbids the waiting, and leaves `init` the default time.
    ///
    /// # Errors
    ///
    /// - The error of `init`, if this request ran it.
    /// - `timed_out` or `cancelled` if there was no session by then, which is also what an
    ///   initialiser gets that asks for its own name.
    /// - `limit_exceeded` if there is no room, in which case `init` does not run, or if the name
    ///   is too long.
    /// - `closed` after [`shutdown`](Self::shutdown).
    #[inline]
    pub fn get_or_init<'a, F, Fut>(&'a self, name: &'a str, init: F) -> GetOrInit<'a, T, F>
    where
        F: FnOnce() -> Fut + Send + 'a,
        Fut: Future<Output = Result<T>> + Send + 'a,
    {
        GetOrInit { options: Options::default(), registry: self.inner(), name, init }
    }

    /// [`get_or_init`](Self::get_or_init) with a plain closure, to be finished with `.wait()`.
    ///
    /// `init` runs on the calling thread, where the timeout cannot interrupt it.
    #[inline]
    pub fn get_or_init_blocking<'a, F>(
        &'a self,
        name: &'a str,
        init: F,
    ) -> GetOrInit<'a, T, impl FnOnce() -> Ready<Result<T>> + Send + 'a>
    where
        F: FnOnce() -> Result<T> + Send + 'a,
    {
        self.get_or_init(name, || ready(init()))
    }

    /// The session called `name`, if it is live. This waits for no initialiser.
    #[inline]
    pub fn get(&self, name: impl AsRef<str>) -> Option<Session<T>> {
        let key = SessionKey::Name(name.as_ref());
        self.inner().get(self.inner().table.hash(key), key)
    }

    /// Ends the session called `name`, and completes once its hook has returned. If the session is
    /// being initialised, this waits for that first.
    ///
    /// # Errors
    ///
    /// Those of [`close`](Self::close).
    ///
    /// # Cancel safety
    ///
    /// As for [`close`](Self::close). If it is dropped while it waits for an initialiser, that
    /// session stays.
    pub fn remove(&self, name: impl AsRef<str>) -> Request<()> {
        self.end(SessionKey::named(name.as_ref()))
    }

    /// Makes a session of `value` for `owner`. [`Session::id`] gives its new handle, which has 128
    /// random bits.
    ///
    /// # Errors
    ///
    /// `limit_exceeded` if there is no room or the owner is too long, and `closed` after
    /// [`shutdown`](Self::shutdown). `value` never became a session then, so it is dropped and the
    /// hook does not run.
    pub fn open(&self, owner: impl AsRef<str>, value: T) -> Result<Session<T>> {
        let owner = owner.as_ref();
        LABEL_BYTES.check("the owner", owner.len())?;
        let inner = self.inner();
        let key = SessionKey::Handle(owner, Secret::random()?);
        let (hash, key) = (inner.table.hash(key), key.owned());

        let mut guard = RegistryGuard::lock(inner);
        guard.make_room(key.owner())?;
        let slot = guard.admit(inner, hash, key, value);
        let session = Session(Counted::clone(&slot.entry));
        inner.table.insert(hash, slot);
        drop(guard);
        event!(DEBUG, ?owner, "session opened");
        Ok(session)
    }

    /// The session that `handle` names. Its letter case and the space around it do not matter.
    ///
    /// # Errors
    ///
    /// - `expired` if it ended by idle time, age or eviction.
    /// - `not_found` if it was closed, never existed, or is another owner's. These look alike.
    /// - `limit_exceeded` if the owner is too long.
    /// - `closed` after [`shutdown`](Self::shutdown).
    #[inline]
    pub fn resume(&self, owner: impl AsRef<str>, handle: impl AsRef<str>) -> Result<Session<T>> {
        let (inner, key) = (self.inner(), parse(owner.as_ref(), handle.as_ref())?);
        let found = inner.get(inner.table.hash(key), key);
        found.ok_or_else(|| RegistryGuard::lock(inner).missing_error(&key.owned()))
    }

    /// Ends the session that `handle` names, and completes once its hook has returned.
    ///
    /// The hook waits for every [`Session`] of it to be dropped, so drop your own first.
    ///
    /// # Errors
    ///
    /// Those of [`resume`](Self::resume), after waiting for the hook if the session was closing
    /// already. `timed_out` or `cancelled` if the hook had not returned by then.
    ///
    /// # Cancel safety
    ///
    /// A live session ends when the request is first polled. It goes on to close even if the
    /// request is then dropped or fails.
    pub fn close(&self, owner: impl AsRef<str>, handle: impl AsRef<str>) -> Request<()> {
        self.end(parse(owner.as_ref(), handle.as_ref()))
    }

    /// The live sessions of `owner`, oldest first. Listing one does not count as using it.
    pub fn list(&self, owner: impl AsRef<str>) -> Vec<SessionInfo> {
        let owner = owner.as_ref();
        if owner.len() > LABEL_BYTES.max {
            return Vec::new();
        }
        RegistryGuard::lock(self.inner()).list(Some(owner.into()))
    }

    /// The live sessions that have a name, oldest first.
    pub fn list_named(&self) -> Vec<SessionInfo> {
        RegistryGuard::lock(self.inner()).list(None)
    }

    /// The counters.
    pub fn stats(&self) -> SessionStats {
        self.inner().stats()
    }

    /// Ends every session, refuses new ones for good, and completes once every hook has returned.
    /// That includes the hooks of sessions that are still being initialised.
    ///
    /// # Errors
    ///
    /// `timed_out` or `cancelled` if a session was still in use or closing by then.
    ///
    /// # Cancel safety
    ///
    /// The shutdown starts when the request is first polled, and goes on without it. Call again to
    /// wait again.
    pub fn shutdown(&self) -> Request<()> {
        let inner = Arc::clone(self.inner());
        Request::new(&self.inner().settings.clock, async move |mut deadline| {
            inner.shut_down(&mut deadline).await
        })
    }

    #[inline]
    fn inner(&self) -> &Arc<RegistryInner<T>> {
        &self.0.0
    }

    fn end(&self, key: Result<SessionKey<&str>>) -> Request<()> {
        let (this, key) = (self.clone(), key.map(SessionKey::owned));
        Request::new(&self.inner().settings.clock, async move |mut deadline| {
            this.inner().end(key?, &mut deadline).await
        })
    }
}

impl<T: Send + Sync + 'static> SessionRegistryBuilder<T> {
    /// Makes the registry.
    pub fn build(self) -> SessionRegistry<T> {
        SessionRegistry(Arc::new(ShutdownOnDrop(RegistryInner::new(self))))
    }
}

#[inline]
fn parse<'a>(owner: &'a str, handle: &str) -> Result<SessionKey<&'a str>> {
    LABEL_BYTES.check("the owner", owner.len())?;
    Ok(SessionKey::Handle(owner, parse_handle(handle)?))
}

impl<T> Clone for SessionRegistry<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for SessionRegistry<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SessionRegistry").field(&self.0.0.settings).finish()
    }
}
