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
//! // Or keep what others have changed since then, if that is on other lines.
//! files.merge("src/a.rs", "let x = 2;\n", "let x = 2;\nlet y = x;\n").wait()?;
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
//! A claim on the path as it is stored, such as `README.md`, guards the file too. So does a claim on it
//! as a change spells it. If two holders have claimed two spellings of one file, each is `busy` for the
//! other. Keys are not globs: to guard many files, claim their folder.
//!
//! A name is found in any Unicode form, on every system, and keeps the form and the letter case in which
//! it is stored. An 8.3 short name stands for its long name.
//!
//! | The path leads to | Result |
//! |---|---|
//! | anything outside the root | `outside_root` |
//! | a symlink | Its target is read, changed or created, and the link stays. Moving or removing it is `invalid_input`, since the link or the file could be meant |
//! | a folder, a pipe, a socket or a device | `invalid_input`, and it is not opened |
//! | a file, but ends in `/` or `/.` | `invalid_input` |
//! | a file that this user may not write | It can be read. Any change is `invalid_input`. If its mode lets nobody write, that holds for the superuser too |
//! | a missing name that a shell or a host would have expanded, such as `~`, `$HOME` or `${workspaceFolder}` | `invalid_input`, unless the path starts with `./`. No other call of this crate creates such a name either |
//! | on Windows, a device, a stream, a reserved character, or a name that ends in a dot or a space | `invalid_input` |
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
//! the folder. For a new file it first syncs the folders above, up to the root. A file that is itself a
//! mount point cannot be changed, and other hard links keep the old bytes. On Windows a folder cannot be
//! synced. On an SMB share under macOS the sync reaches the server, but not through its drive's cache. In
//! both cases a power cut may undo the latest changes.
//!
//! The file keeps its mode, its group and its access control list, or the change is `invalid_input`. It
//! keeps its owner too, unless another user than the superuser replaces it. It does not keep other
//! extended attributes, nor the lists of NFSv4.
//!
//! Windows does not let a file be replaced while a scanner or an editor has it open. A change then tries
//! again until its deadline. There, an absolute path has to spell the root as it was opened or as it is
//! stored, since no path outside the root is looked up.
//!
//! When a handle first writes in a folder, it removes the temporary files of killed writers there, as
//! far as that write's timeout allows.
//!
//! The first change makes the folder `.leasehold-files-1` in the root, which git ignores. It holds
//! the kernel's lock files: at most 64 that paths share, and a queue for each. A process that is
//! stopped while it commits holds one of them, and changes that need that one end with `timed_out`.
//!
//! Async calls do their I/O on the `leasehold-io` threads, and take no thread while they wait. A
//! change holds at most the old and the new bytes in memory, and a merge also its base and its edit.
//!
//! At most 12 changes to one root have files open at a time, and 36 in a process. The others wait their
//! turn, so any number of calls fit in 256 descriptors.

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
