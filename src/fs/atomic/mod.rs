//! The one way to replace a file, to read one within a limit, and to lock one.
//!
//! Everything works on an open folder and a plain name in it, so the caller decides which folders
//! can be reached and follows symlinks first. All of it blocks on the disk, except
//! [`LockFile::acquire`] and the destructors: run it through `run_io` or as an [`errand`].

mod errand;
mod fault;
mod line;
mod lock;
mod names;
mod platform;
mod read;
mod replace;
mod temporary;
#[cfg(all(test, not(leasehold_loom)))]
mod tests;

pub(crate) use self::errand::{Errand, errand};
pub(crate) use self::fault::{failed, if_present};
pub(crate) use self::lock::{FileLock, Held, LockFile, unbounded};
pub(crate) use self::names::is_reserved;
pub(crate) use self::platform::{MOST_LINKS, identity, sync_folder};
pub(crate) use self::read::{decode, open_unfollowed, read};
pub(crate) use self::replace::{check_writable, settle, stage, stage_new};
pub(crate) use self::temporary::{Temporary, sweep};
