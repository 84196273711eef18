//! One JSON document that several processes, and a person with an editor, can all change.
//!
//! For a server that keeps its state in a `data.json` and wants no database. Every call reads the
//! whole file and every change rewrites it, so the cost grows with its size: past a few megabytes,
//! or a few hundred writes a second, [move](crate::document) to a database's collections.
//!
//! ```
//! use leasehold::JsonFile;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Default, Serialize, Deserialize)]
//! struct Board {
//!     tasks: Vec<Task>,
//! }
//!
//! #[derive(Serialize, Deserialize)]
//! struct Task {
//!     id: u32,
//!     done: bool,
//! }
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("data.json");
//! let doc = JsonFile::<Board>::open(path);
//! doc.update(|board| board.tasks.push(Task { id: 1, done: false })).wait()?;
//!
//! // A working copy holds no lock. What others do meanwhile is merged by id.
//! let mut draft = doc.checkout().wait()?;
//! draft.tasks[0].done = true;
//! doc.update(|board| board.tasks.push(Task { id: 2, done: false })).wait()?;
//! doc.commit(&draft).wait()?;
//!
//! let board = doc.read().wait()?;
//! assert!(board.tasks[0].done && board.tasks.len() == 2);
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! # The document stays yours
//!
//! Nothing is added to it. Keys keep their order, fields that your type lacks survive, and what a
//! change does not touch keeps its bytes, so changing one field changes one line. New parts copy
//! the layout of their neighbours; a new file is indented by two spaces. A change that changes
//! nothing leaves the file alone. [`OnConflict`](crate::OnConflict) gives the rules of merging.
//!
//! | The file | What happens |
//! |---|---|
//! | Is missing | It reads as `T::default()`. The first change creates it, and its folders. |
//! | Has a byte-order mark, CRLF, tabs or no final newline | It reads like any other, and keeps them. |
//! | Is UTF-16 with a byte-order mark | It reads like any other, and is saved as UTF-8 with one. |
//! | Is empty, is not JSON, or does not fit `T` | `corrupt`, with line and column. It is never overwritten. |
//! | Is past 64 MiB, or would be | `limit_exceeded`, before it is read or written. So is a change to one that nests past 100 levels. |
//! | Is a symlink | The link stays and its target changes. |
//! | Is read-only for this user | A change is `invalid_input`. Any other access is [kept](crate::files#on-the-disk). |
//!
//! # JSON Lines
//!
//! With [`json_lines`](JsonFileBuilder::json_lines), `T` is a list that has an item on each line. It merges
//! like any array, by `id` or by a [field of your choice](JsonFileBuilder::id_field). A line whose item has
//! not changed keeps its bytes, and the blank lines above it. An empty file is an empty list. A line that
//! is not JSON is `corrupt`, and is named by its number.
//!
//! # Sharing and crashes
//!
//! A change is written to a temporary file, synced, renamed into place, and the folder is synced.
//! So readers take no lock, and a crash or a full disk leaves the old document or the new one. Other
//! hard links to the file keep the old content.
//!
//! Writers take turns by a kernel lock, which a dead process loses at once. For `data.json` it is
//! on `.data.json.leasehold-lock`, with `.data.json.leasehold-queue` beside it once somebody has
//! had to wait. Both are empty and permanent: do not delete them while a program is running. Add
//! `*.leasehold-*` to `.gitignore`, which covers the temporary files too.
//!
//! An editor takes no lock. What it saves before a change's last look at the file, just ahead of the
//! rename, is merged; what it saves in the instant between the two is lost.
//!
//! The lock serves the processes of one machine.
//!
//! For `.await`, reading, merging and writing run on the `leasehold-io` threads. Your closure
//! runs on the caller, and so does the serialising of a draft in [`JsonFile::commit`].

mod draft;
mod handle;
mod requests;
mod storage;

pub use self::draft::Draft;
pub use self::handle::{JsonFile, JsonFileBuilder};
pub use self::requests::{Commit, Update};
