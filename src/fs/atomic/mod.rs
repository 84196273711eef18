//! The one way to replace a file, to read one within a limit, and to lock one.
//!
//! Everything works on an open folder and a plain name in it, so the caller decides which folders
//! can be reached, and follows symlinks first. Everything blocks on the disk, the `async` functions
//! too, so it belongs inside `run_io` or `run_task`.

mod errors;
mod in_use;
mod lock;
mod names;
mod read;
mod replace;
mod side_files;
mod slots;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

pub(crate) use self::errors::{if_present, io_error};
pub(crate) use self::in_use::{retry_change, retry_read};
pub(crate) use self::lock::{ExpiringLock, KernelLock, LockFile, LockFileGuard};
pub(crate) use self::names::is_reserved;
pub(crate) use self::read::{decode, decode_even_empty, open_unfollowed, read};
pub(crate) use self::replace::{
    TempFile, check_permitted, check_writable, remove_abandoned, remove_open_file, stage,
    stage_new, sync_ancestor, sync_change,
};
pub(crate) use self::side_files::{open_side_file, open_side_folder};
pub(crate) use self::slots::{LapsingSlot, change_slot, document_slot, lapsing, look_up};
