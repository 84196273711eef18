//! What the crate needs of a runtime, so that it works on any executor and on none.
//!
//! | Module | Gives |
//! |---|---|
//! | [`sync`] | Locks and atomics, which are loom's in a model |
//! | [`time`], [`clock`], [`timer`] | Points in time, where they come from, and being woken at one |
//! | [`deadline`] | The end of all the waits of one request |
//! | [`signal`] | Waiting for a change, without missing it |
//! | [`reply`](mod@reply), [`blocking`] | Handing work to another thread, and the threads that may block |
//! | [`wait_queue`] | Permits that are handed to waiters fairly |
//! | [`single_flight`] | One caller makes a value while the others wait for it |
//! | [`short_text`] | Strings that seldom allocate |

mod blocking;
mod by_hash;
mod clock;
mod deadline;
mod reply;
mod short_text;
mod signal;
pub(crate) mod single_flight;
mod sweep;
pub(crate) mod sync;
mod time;
mod timer;
pub(crate) mod wait_queue;

pub(crate) use self::blocking::{
    TaskContext, offload, offload_task, run_io, run_task, spawn_blocking, withdrawn,
};
pub(crate) use self::by_hash::ByHash;
pub use self::clock::Clock;
pub(crate) use self::deadline::{Cancel, Deadline, Interrupt, TimeLimit, sleep};
pub(crate) use self::reply::{Effect, ReplyReceiver, ReplySender, reply};
pub(crate) use self::short_text::ShortText;
pub(crate) use self::signal::{Epoch, RESPONSE_TIME, Signal};
pub(crate) use self::sweep::{Sweep, Sweeper};
pub(crate) use self::time::Time;
pub(crate) use self::timer::Timer;
pub(crate) use self::wait_queue::{FairSemaphore, SemaphorePermit};
