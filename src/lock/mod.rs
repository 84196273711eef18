//! Leases and reservations on path keys.
//!
//! A [`Lease`] is a guard for the length of one call. A [`Reservation`] is plain data with a secret
//! id, which an agent holds across calls. Both come from a [`LockManager`] and end at a TTL, so a
//! holder that hangs or vanishes blocks nobody for long.
//!
//! ```
//! use std::time::Duration;
//! use leasehold::{Claim, Code, LockManager};
//!
//! let locks = LockManager::new();
//! let held = locks.reserve([Claim::exclusive("src/parser")]).owner("ada").wait()?;
//!
//! let busy = locks.exclusive("src").owner("bob").timeout(Duration::ZERO).wait().unwrap_err();
//! assert_eq!(busy.code(), Code::Busy);
//! assert_eq!(busy.report().holders[0].keys, ["src/parser"]);
//!
//! locks.release(held.id()).wait()?;
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! # Who is granted
//!
//! A claim covers its [key](crate::Key) and everything below it. The claims of one request are
//! granted together or not at all, so their order cannot cause a deadlock. Leases are not
//! re-entrant: asking for what you hold waits for yourself, until the deadline.
//!
//! Requests that conflict are served first come, first served, across processes too, and a waiting
//! writer holds back later readers. Two exceptions keep a queue moving:
//!
//! - A waiter that is blocked by a reservation holds nobody back.
//! - A waiter that ignores its wake-up for a second, such as a future that is not polled or a
//!   process that is stopped, is passed over. It keeps its place for when it wakes.
//!
//! # How a grant ends
//!
//! | | Lease | Reservation |
//! |---|---|---|
//! | Its value is dropped | ends | stays |
//! | Its process dies | ends within a second, or 10 s behind a PostgreSQL pooler | stays |
//! | It is released or revoked, or its TTL runs out | ends | ends |
//!
//! The TTL starts at the grant.
//! What has ended is dead for good: renewing it, releasing it and writing under it fail with
//! `lease_lost`. The report gives the [reason](crate::report::Loss) for the last 1,024 losses.
//! [`Lease::lost`] waits for the end of a lease.
//!
//! # Fencing
//!
//! A holder can stall past its TTL and wake up believing that it still holds. So checking first and
//! writing afterwards is never safe. Use one of these, which check as they write:
//!
//! - [`under`](crate::store::Write::under) on a write to the store;
//! - [`Lease::fenced`] around any other effect;
//! - the grant's [`Fence`](crate::Fence), passed to a system that refuses a lower one.
//!
//! # Limits
//!
//! A manager, or all the processes of a database together, can have 250,000 reservations and 100,000
//! queued requests. One more is refused at once, with `limit_exceeded`.
//!
//! # When not to use it
//!
//! To guard data in memory for a few instructions, use a mutex. To change a record in the store,
//! use [`update`](crate::Collection::update) or [`merge`](crate::Collection::merge), which need no
//! lease. Claims are advisory: they stop only those who also claim.

// To follow a request through the source, read these in order:
//
// - `acquire` collects its options, and `grant` takes it from there to its grant or its error.
// - `backend` carries each step, an `op`, to the table: directly in one process, and otherwise as a job
//   that SQLite runs on the `replica`, or that a server applies to its `remote` table.
// - `table` has every rule, and `state` wakes the waiters that the table has called.
// - `lease` and `reservation` are what the caller then holds, and `watch` tells it of a loss.

mod acquire;
mod backend;
mod claim;
mod events;
mod grant;
mod lease;
mod manager;
mod op;
mod overview;
mod policy;
mod remote;
mod replica;
mod reservation;
mod state;
mod stats;
mod table;
mod under;
mod watch;

pub(crate) use self::acquire::group_of;
pub use self::acquire::{Acquire, Reserve};
pub(crate) use self::backend::{LeaseDatabase, LeaseJob};
pub use self::claim::Claim;
pub(crate) use self::claim::{Claims, Mode};
pub use self::lease::{Lease, Renew};
pub use self::manager::{LockManager, LockManagerBuilder};
pub(crate) use self::op::{DeferredOp, LeaseOp};
pub use self::overview::{Cycle, Overview, Wait};
pub use self::policy::Policy;
pub(crate) use self::policy::check_ttl;
pub(crate) use self::remote::{Evidence, RemoteTable};
pub(crate) use self::replica::{
    LeaseHead, LeaseStorage, LeaseTransaction, RecentInternalLeases, Replica, StoredRow,
};
pub use self::reservation::{Reservation, ReservationId};
pub(crate) use self::state::{DeferredEffects, LockCore};
pub use self::stats::LockStats;
pub(crate) use self::table::{
    Handle, LOSSES_REMEMBERED, LeaseRow, LeaseSnapshot, ProcessId, RowId, StandingReservation,
    Table, Ticket,
};
pub(crate) use self::under::Proof;
pub use self::under::Under;
