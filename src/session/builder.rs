//! The settings of a registry.

use std::fmt;
use std::time::Duration;

use super::report::Closed;
use crate::rt::Clock;

/// What a registry does about a new session when it is at its capacity.
///
/// # Examples
///
/// ```
/// use leasehold::session::WhenFull;
/// use leasehold::{Code, SessionRegistry};
///
/// let sessions = SessionRegistry::builder().capacity(1).when_full(WhenFull::Refuse).build();
/// sessions.open("ada", ())?;
/// assert_eq!(sessions.open("bob", ()).unwrap_err().code(), Code::LimitExceeded);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Ends the session that has been idle longest, and refuses only if all are in use.
    #[default]
    EvictIdle,
    /// Refuses with `limit_exceeded`.
    Refuse,
}

/// Sets up a [`SessionRegistry`](super::SessionRegistry).
///
/// By default sessions never expire, and there may be any number.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let sessions = leasehold::SessionRegistry::<String>::builder()
///     .idle(Duration::from_secs(600))
///     .max_age(Duration::from_secs(86_400))
///     .capacity(100)
///     .per_owner(5)
///     .on_close(|closed| eprintln!("{:?}: {}", closed.reason, closed.value))
///     .build();
/// assert_eq!(sessions.stats().live, 0);
/// ```
#[must_use]
pub struct SessionRegistryBuilder<T> {
    pub(super) settings: RegistrySettings,
    pub(super) on_close: Option<CloseHook<T>>,
}

pub(super) type CloseHook<T> = Box<dyn Fn(Closed<T>) + Send + Sync>;

#[derive(Debug, Default)]
pub(super) struct RegistrySettings {
    pub(super) idle: Option<Duration>,
    pub(super) max_age: Option<Duration>,
    pub(super) capacity: Option<usize>,
    pub(super) per_owner: Option<usize>,
    pub(super) when_full: WhenFull,
    pub(super) clock: Clock,
}

impl<T: Send + Sync + 'static> SessionRegistryBuilder<T> {
    /// Ends a session that nobody has used for this long, counted from the drop of the last
    /// [`Session`](super::Session).
    pub fn idle(mut self, idle: impl Into<Option<Duration>>) -> Self {
        self.settings.idle = idle.into().or(self.settings.idle);
        self
    }

    /// Ends a session this long after it was made, however busy it is. Those who are using it then
    /// keep their value until they let go.
    pub fn max_age(mut self, age: impl Into<Option<Duration>>) -> Self {
        self.settings.max_age = age.into().or(self.settings.max_age);
        self
    }

    /// Bounds the sessions that are live or being initialised. Those that are closing do not count.
    pub fn capacity(mut self, sessions: impl Into<Option<usize>>) -> Self {
        self.settings.capacity = sessions.into().or(self.settings.capacity);
        self
    }

    /// Chooses what happens at the capacity: [`WhenFull::EvictIdle`] by default.
    pub fn when_full(mut self, policy: impl Into<Option<WhenFull>>) -> Self {
        self.settings.when_full = policy.into().unwrap_or(self.settings.when_full);
        self
    }

    /// Bounds the live sessions of each owner. One more is refused, and evicts nothing.
    pub fn per_owner(mut self, sessions: impl Into<Option<usize>>) -> Self {
        self.settings.per_owner = sessions.into().or(self.settings.per_owner);
        self
    }

    /// Sets the hook that gets each session once it has ended and its last user has let go.
    ///
    /// It runs on a thread where it may block, so finish requests in it with `.wait()`. Hooks of
    /// different sessions may run side by side. If one panics, its session still counts as closed.
    pub fn on_close(mut self, hook: impl Fn(Closed<T>) + Send + Sync + 'static) -> Self {
        self.on_close = Some(Box::new(hook));
        self
    }

    /// Sets the clock for idle times, ages and deadlines.
    pub fn clock(mut self, clock: impl Into<Option<Clock>>) -> Self {
        self.settings.clock = clock.into().unwrap_or(self.settings.clock);
        self
    }
}

impl<T> fmt::Debug for SessionRegistryBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SessionRegistryBuilder").field(&self.settings).finish()
    }
}
