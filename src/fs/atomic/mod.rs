//! The one way to replace a file, to read one within a limit, and to lock one.
//!
//! Everything works on an open folder and a plain name in it, so the caller decides which folders
//! can be reached, and follows symlinks first. Everything blocks on the disk, the `async` functions
//! too, so it belongs inside `run_io` or `run_task`.

mod errors;
mod lock;
mod names;
mod read;
mod replace;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

pub(crate) use self::errors::{if_present, io_error};
pub(crate) use self::lock::{ExpiringLock, KernelLock, LockFile, LockFileGuard};
pub(crate) use self::names::is_reserved;
pub(crate) use self::read::{decode, open_unfollowed, read};
pub(crate) use self::replace::{
    TempFile, check_writable, remove_abandoned, stage, stage_new, sync_change,
};
