//! Files in one folder that many agents read and change.
//!
//! Each change is made under a lease on its path and replaces the file in one step. Parallel edits
//! all stand, a reader never sees half of one, and a crash leaves the old file or the new.
//!
//! ```
//! use std::time::Duration;
//! use leasehold::{Claim, Code, Files, LockManager};
//!
//! # let root = tempfile::tempdir()?;
//! let locks = LockManager::new();
//! let files = Files::open(&root, &locks).wait()?;
//! files.write("src/a.rs", "let x = 1;\n").wait()?;
//!
//! // Write back only if nobody has changed it since it was read.
//! let file = files.read("src/a.rs").wait()?;
//! files.write("src/a.rs", "let x = 2;\n").if_sha256(file.sha256()).wait()?;
//!
//! // Keep a folder to one agent across calls.
//! let held = locks.reserve([Claim::exclusive(files.key("src").wait()?)]).owner("ada").wait()?;
//! files.edit("src/a.rs", |old| Ok(old.text()?.replace('2', "3"))).under(held.id()).wait()?;
//!
//! let busy = files.remove("./SRC/../src/a.rs").timeout(Duration::ZERO).wait().unwrap_err();
//! assert_eq!(busy.code(), Code::Busy);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Processes that share a folder should open the same root, with the
//! [locks of one database](crate::Database::locks). They have to be on one machine, whichever
//! database that is.
//!
//! # Leases
//!
//! Reads take no lease. A change takes its own, with a TTL of 30 s, or runs
//! [`under`](Change::under) a lease or a reservation that covers its path exclusively. Changes to
//! one file under one grant take turns among themselves, across processes too.
//!
//! A change's timeout covers its disk I/O as well as its wait. With a timeout of zero it does not
//! queue for the lease, and has a second for the disk.
//!
//! The rename that commits is [fenced](crate::Lease::fenced), so a change whose lease has ended
//! fails with `lease_lost` and leaves nothing behind.
//!
//! Leases do not stop an editor, `git`, or a process with another lock manager. So just before it
//! commits, a change that has read the file looks at it again, and fails with `conflict` if it is
//! another file or has another size or time. Among handles on one root, a kernel lock makes that
//! check and the rename one step. Any other program can still slip a write in between the two.
//!
//! # Paths
//!
//! A path is relative to the root, or absolute. Every spelling of one file has the same
//! [key](Files::key): its path from the root with symlinks followed, in lower case and in Unicode
//! form C. Where `a.txt` and `A.txt` are two files, they stay two and only share a lease. A path is
//! resolved again once the lease is granted.
//!
//! | The path leads to | Result |
//! |---|---|
//! | anything outside the root | `outside_root` |
//! | a symlink | Its target is read, changed or created, and the link stays. Moving or removing it is `invalid_input`, since the link or the file could be meant |
//! | a folder, a pipe, a socket or a device | `invalid_input`, and it is not opened |
//! | a file whose mode lets nobody write | It can be read. Any change is `invalid_input`, for the superuser too |
//! | a database, or a lock or temporary file | `invalid_input`, and it is not opened |
//! | a name that is not UTF-8, or holds NUL | `invalid_input` |
//! | a file of more than 64 MiB | `limit_exceeded` from any call that would read or make it, before it is opened |
//!
//! A path has at most 4 KiB, 256 names of 255 bytes each, and 40 symlinks. Its [key](Files::key)
//! has at most 4 KiB too, and symlinks or the folding of case can make that the longer of the two.
//!
//! # Databases in the root
//!
//! Merely reading a SQLite file drops the locks that its process holds on it, and commits are then
//! lost. So a [`Database`](crate::Database) is refused, with its `-wal`, `-shm` and `-journal` files.
//! It is known by being open in this process, or by the folder `NAME.leasehold-locks` beside it,
//! which stays after it is closed. Every name that holds `.leasehold-` is refused too.
//!
//! A hard link to one of these is refused if the database is open in this process, or if the
//! original is in the root's own folder or beside the link. Any other cannot be told from an
//! ordinary file, but using it harms no lock and leaves the original as it is.
//!
//! A SQLite file that your program opens without this crate is not known. Keep it out of the root.
//!
//! # On the disk
//!
//! A change writes a temporary file in the same folder, syncs it, renames it into place and syncs
//! the folder. The file keeps its mode and, as far as the process may set them, its owner and group.
//! It does not keep extended attributes, and its other hard links keep the old bytes.
//!
//! When a handle first writes in a folder, it removes the temporary files of killed writers there, as
//! far as that write's timeout allows.
//!
//! The first change makes the folder `.leasehold-files-1` in the root, which git ignores. It holds
//! the kernel's lock files: at most 64 that paths share, and a queue for each. A process that is
//! stopped while it commits holds one of them, and changes that need that one end with `timed_out`.
//!
//! Async calls do their I/O on the `leasehold-io` threads, and take no thread while they wait. A
//! change holds at most the old and the new bytes in memory.
//!
//! Only Linux has been tested.

mod change;
mod contents;
mod handle;
mod merge;
mod off_limits;
mod operation;
mod path;
mod target;

pub use self::change::{Change, Rename};
pub use self::contents::{Contents, Sha256};
pub use self::handle::{Files, FilesStats};
