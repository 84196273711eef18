//! Sessions, permits and rates that all the processes of a database share.
//!
//! | In one process | For all of them | From |
//! |---|---|---|
//! | [`SessionRegistry`](crate::SessionRegistry) | [`SharedSessions`] | [`Database::sessions`](crate::Database::sessions) |
//! | [`Limiter`](crate::Limiter) | [`SharedLimiter`] | [`Database::limiter`](crate::Database::limiter) |
//! | [`RateLimiter`](crate::RateLimiter) | [`SharedRateLimiter`] | [`Database::rate_limiter`](crate::Database::rate_limiter) |
//!
//! Each is known by a name of at most 256 bytes, and is made of records and leases, so it works on every
//! backend. A call costs a read or a commit, where its counterpart in one process costs nanoseconds.

mod permits;
mod rate;
mod sessions;

pub use self::permits::{SharedLimiter, SharedPermit};
pub use self::rate::SharedRateLimiter;
pub use self::sessions::SharedSessions;

use crate::bounds::LABEL_BYTES;
use crate::error::Result;

fn checked_owner(owner: &str) -> Result<String> {
    LABEL_BYTES.check("the owner", owner.len()).map(|()| owner.to_owned())
}
