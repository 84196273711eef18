//! Caps on work that are fair between owners: a limiter, a fan-out, a pool and a rate limiter.
//!
//! | To | Use |
//! |---|---|
//! | Cap how many calls run at once, in all and for each agent | [`Limiter::acquire`] |
//! | Run one call for each of many inputs, under that cap | [`Limiter::map`], [`Limiter::map_blocking`] |
//! | Share a few costly values, such as clients of another server | [`Pool`] |
//! | Cap how many calls each agent starts in a minute | [`RateLimiter`] |
//!
//! All of them serve threads and tasks alike, and need no runtime.
//!
//! ```
//! use leasehold::Limiter;
//!
//! let limiter = Limiter::builder().total(8).per_owner(3).queue(1_000).build();
//! # futures::executor::block_on(async {
//! let permit = limiter.acquire("agent-7").await?;
//! drop(permit);
//!
//! let lengths = limiter.map("agent-7", ["a", "bc"], async |word| Ok(word.len())).await;
//! assert_eq!(lengths.into_iter().collect::<Result<Vec<_>, _>>()?, [1, 2]);
//! # Ok::<(), leasehold::Error>(())
//! # }).unwrap();
//! ```
//!
//! # Who is served next
//!
//! These are the rules of a limiter and a pool. A rate limiter has no queue, since its owners take
//! nothing from each other.
//!
//! An owner is a label of up to 1 KiB, such as an agent's name. It is shown in errors and events,
//! so do not use a secret. An owner that neither holds nor waits takes no memory.
//!
//! - **Owners take turns.** A permit that comes free goes to the owner whose turn it is, who then
//!   moves to the back. So an owner's first waiting call is behind at most one call of each other
//!   owner, however many they have queued. One owner's calls are served in the order they came.
//! - **Nobody jumps the queue.** A new call gets a permit at once only if no waiter could use it.
//!   An owner at its own cap holds nobody back.
//! - **One owner cannot fill the queue against the others.** When the queue is full, a new call is
//!   refused at once with `limit_exceeded`, unless another owner has at least two more calls queued
//!   than the newcomer's has. Then the last call of the longest queue is refused in its place.
//! - **A waiter that is not polled is passed over.** A permit is kept for a waiter for one second,
//!   then goes to the next. When that waiter is polled again it is back at its place among its
//!   owner's calls. Its next permit is kept twice as long, so that a slow executor still gets
//!   there. Each forgotten future thus idles one permit for one second.
//!
//! # Threads
//!
//! Deadlines are kept by the crate's one `leasehold-timer` thread. [`Limiter::map_blocking`] runs each
//! call on a `leasehold-map` thread. A pool runs its blocking closures, and drops values that were
//! idle too long, on the `leasehold-io` threads.
//!
//! # When not to use them
//!
//! - **Across processes.** The counts belong to one process: ten stdio servers with a total of 8
//!   run 80 calls. To count over all of them, use the [shared](crate::shared) forms, or let one process
//!   serve them all with the feature `share`.
//! - **To share out time.** Turns count calls, not how long they take, and a permit is never taken
//!   back. Set `per_owner` below `total` to keep room beside an owner whose calls are long.
//! - **Against callers that choose their own label.** Each new label gets a turn of its own.
//! - **Nested.** A call that holds a permit and asks the same limiter for another may be waiting
//!   for itself, until its timeout. Give each level its own limiter.
//! - **With one caller and no deadline.** A plain semaphore is simpler and a little quicker.

mod limiter;
mod map;
mod pool;
mod rate;
mod rate_limiter;

pub use self::limiter::{Acquire, Limiter, LimiterBuilder, Permit};
pub use self::map::{Map, MapBlocking, MapFuture};
pub use self::pool::{Checkout, Pool, PoolBuilder, PoolStats, Pooled};
pub use self::rate::Rate;
pub(crate) use self::rate::{RateState, Refusal};
pub use self::rate_limiter::{AcquireRate, RateLimiter, RateLimiterBuilder};
pub use crate::rt::wait_queue::LimiterStats;
