//! One JSON document that several processes, and a person with an editor, can all change.
//!
//! For a server that keeps its state in a `data.json` and wants no database. Every call reads the
//! whole file and every change rewrites it, so the cost grows with its size: past a few megabytes,
//! or a few hundred writes a second, move to a database's collections.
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
//! nothing writes nothing. [`OnConflict`](crate::OnConflict) gives the rules of merging.
//!
//! | The file | What happens |
//! |---|---|
//! | Is missing | It reads as `T::default()`. The first change creates it, and its folders. |
//! | Has a byte-order mark, CRLF, tabs or no final newline | It reads like any other, and keeps them. |
//! | Is UTF-16 with a byte-order mark | It reads like any other, and is saved as UTF-8 with one. |
//! | Is empty, is not JSON, or does not fit `T` | `corrupt`, with line and column. It is never overwritten. |
//! | Is past 64 MiB, or would be | `limit_exceeded`, before it is read or written. So is a change to one that nests past 100 levels. |
//! | Is a symlink | The link stays and its target changes. |
//! | Is read-only | A change is `invalid_input`. Any other mode is kept. |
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
//! The lock serves the processes of one machine. Only Linux has been tested.
//!
//! For `.await`, reading, merging and writing run on the `blocking` crate's threads. Your closure
//! runs on the caller, and so does the serialising of a draft in [`JsonFile::commit`].

mod document;
mod draft;
mod layout;
mod location;
mod requests;

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::draft::{Committed, Draft};
use self::location::Location;
pub use self::requests::{Commit, Update};
use crate::clock::Clock;
use crate::error::Result;
use crate::request::{Effect, Request, run_io};

/// What a request says that it was waiting for.
const FILE: &str = "the JSON file";

/// A handle to a JSON document of type `T`. It is cheap to open and to clone, and caches nothing.
///
/// The [module](self) describes the file and how it is shared.
///
/// # Examples
///
/// ```
/// use std::collections::BTreeMap;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("votes.json");
/// let votes = leasehold::JsonFile::<BTreeMap<String, u32>>::open(path);
/// votes.update(|votes| *votes.entry("tabs".into()).or_default() += 1).wait()?;
/// assert_eq!(votes.read().wait()?["tabs"], 1);
/// # Ok::<(), leasehold::Error>(())
/// ```
pub struct JsonFile<T> {
    location: Arc<Location>,
    clock: Clock,
    holds: PhantomData<fn() -> T>,
}

/// Opens a [`JsonFile`] with other than the default settings.
///
/// # Examples
///
/// ```
/// use leasehold::{Clock, JsonFile};
///
/// let doc = JsonFile::<Vec<String>>::builder("notes.json").clock(Clock::manual()).open();
/// assert!(doc.path().ends_with("notes.json"));
/// ```
#[must_use]
pub struct JsonFileBuilder<T>(JsonFile<T>);

impl<T> JsonFileBuilder<T> {
    /// Sets the clock that deadlines follow.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.0.clock = clock;
        self
    }

    /// Makes the handle. This does not touch the disk.
    pub fn open(self) -> JsonFile<T> {
        self.0
    }
}

impl<T> JsonFile<T> {
    /// Makes a handle without touching the disk. A relative path starts at the present directory.
    pub fn open(path: impl Into<PathBuf>) -> Self {
        let location = Arc::new(Location::new(path.into()));
        Self { location, clock: Clock::system(), holds: PhantomData }
    }

    /// Like [`open`](Self::open), with settings.
    pub fn builder(path: impl Into<PathBuf>) -> JsonFileBuilder<T> {
        JsonFileBuilder(Self::open(path))
    }

    /// The path that it was opened with, made absolute.
    pub fn path(&self) -> &Path {
        self.location.path()
    }
}

impl<T: Serialize + DeserializeOwned + Default + Send + 'static> JsonFile<T> {
    /// Reads the document as it is now. This waits for no writer.
    ///
    /// # Errors
    ///
    /// `corrupt`, `limit_exceeded` or `storage` if the file cannot be read as a `T`, and
    /// `invalid_input` if the path names something other than a file.
    pub fn read(&self) -> Request<T> {
        self.reading(|location| document::Text::value(location.read()?.as_ref(), location))
    }

    /// Reads a working copy, to change at leisure and [`commit`](Self::commit).
    ///
    /// # Errors
    ///
    /// Those of [`read`](Self::read).
    pub fn checkout(&self) -> Request<Draft<T>> {
        self.reading(|location| Draft::of(location.read()?, location))
    }

    /// Merges what has changed in `draft` since its checkout into the file.
    ///
    /// To go on editing, use the draft that this returns. Committing the old one again repeats its
    /// changes, and so appends its items a second time to an array without ids.
    ///
    /// # Errors
    ///
    /// - `conflict` if somebody else changed the same thing, unless a side is
    ///   [preferred](Commit::on_conflict).
    /// - `invalid_input` if the result would not read back as a `T`, the file is read-only, or the
    ///   draft is of another path.
    /// - `timed_out` if other writers keep the file until the deadline.
    /// - Those of [`read`](Self::read).
    ///
    /// After any of these but `outcome_unknown`, the file is unchanged.
    pub fn commit(&self, draft: &Draft<T>) -> Commit<T> {
        Commit::new(self, draft)
    }

    /// Changes the document in one step, and returns what `change` returns.
    ///
    /// `change` runs once, on the caller, while other writers wait. Keep it short, and do not
    /// change the same file from inside it: that call would time out.
    ///
    /// # Errors
    ///
    /// Those of [`commit`](Self::commit). A `conflict` can come only from a program that saved
    /// the file without the lock while `change` ran.
    pub fn update<'a, R: Send + 'a>(
        &self,
        change: impl FnOnce(&mut T) -> R + Send + 'a,
    ) -> Update<'a, T, R> {
        self.try_update(|value| Ok(change(value)))
    }

    /// Like [`update`](Self::update), but if `change` fails, nothing is written.
    ///
    /// # Errors
    ///
    /// The error of `change`, and those of [`update`](Self::update).
    pub fn try_update<'a, R: Send + 'a>(
        &self,
        change: impl FnOnce(&mut T) -> Result<R> + Send + 'a,
    ) -> Update<'a, T, R> {
        Update::new(self, Box::new(change))
    }

    fn reading<R: Send + 'static>(&self, read: fn(&Arc<Location>) -> Result<R>) -> Request<R> {
        let location = Arc::clone(&self.location);
        Request::new(&self.clock, move |mut deadline| async move {
            run_io(&mut deadline, Effect::None, FILE, move || read(&location)).await
        })
    }
}

impl<T> Clone for JsonFile<T> {
    fn clone(&self) -> Self {
        Self { location: Arc::clone(&self.location), clock: self.clock.clone(), holds: PhantomData }
    }
}

impl<T> fmt::Debug for JsonFile<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsonFile").field("path", &self.path()).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for JsonFileBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JsonFileBuilder").field(&self.0).finish()
    }
}
