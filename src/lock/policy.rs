//! A TTL and a timeout under one name.

use std::time::Duration;

use crate::error::{Code, Error, Result};
use crate::request::DEFAULT_TIMEOUT;

/// How long a lease lasts, and how long to wait for it. The default is 30 s and 30 s.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use leasehold::{LockManager, Policy};
///
/// const INDEXING: Policy = Policy::new(Duration::from_secs(600), Duration::ZERO);
///
/// let locks = LockManager::new();
/// let _edit = locks.exclusive("src/main.rs").policy(Policy::INTERACTIVE).wait()?;
/// let _index = locks.exclusive("index").policy(INDEXING).wait()?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    ttl: Duration,
    timeout: Duration,
}

impl Policy {
    /// For a call that somebody is waiting on: a TTL of 30 s, and a timeout of 500 ms.
    pub const INTERACTIVE: Self = Self::new(Duration::from_secs(30), Duration::from_millis(500));

    /// For long work: a TTL of 120 s, and a timeout of 10 s.
    pub const BATCH: Self = Self::new(Duration::from_secs(120), Duration::from_secs(10));

    /// A policy of your own.
    pub const fn new(ttl: Duration, timeout: Duration) -> Self {
        Self { ttl, timeout }
    }

    /// How long a lease lasts from its grant or its last renewal.
    pub const fn ttl(self) -> Duration {
        self.ttl
    }

    /// How long a request waits.
    pub const fn timeout(self) -> Duration {
        self.timeout
    }
}

impl Default for Policy {
    #[inline]
    fn default() -> Self {
        Self::new(Duration::from_secs(30), DEFAULT_TIMEOUT)
    }
}

#[inline]
pub(crate) fn check_ttl(ttl: Duration) -> Result<Duration> {
    if ttl.is_zero() {
        return Err(Error::new(Code::InvalidInput, "a TTL must be longer than zero"));
    }
    Ok(ttl)
}
