//! The public handle of a root folder.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::change::{Change, Rename};
use super::contents::{Contents, Sha256};
use super::operation::FilesInner;
use super::path::{Root, UserPath};
use super::target::{TargetFile, check_size};
use crate::error::Result;
use crate::fs::atomic::look_up;
use crate::key::Key;
use crate::lock::LockManager;
use crate::request::Request;
use crate::rt::{Effect, TimeLimit, run_io};

/// The files inside one folder, changed under leases. Clones are handles to the same.
///
/// The [module's page](super) has the rules.
///
/// # Examples
///
/// ```
/// use leasehold::{Files, LockManager};
///
/// # let root = tempfile::tempdir()?;
/// let files = Files::open(&root, &LockManager::new()).wait()?;
/// files.write("src/a.rs", "fn old() {}\n").wait()?;
/// files.edit("src/a.rs", |old| Ok(old.text()?.replace("old", "new"))).wait()?;
/// assert_eq!(files.read("src/a.rs").wait()?.text()?, "fn new() {}\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Files {
    inner: Arc<FilesInner>,
}

impl Files {
    /// Opens the folder `root`, whose files are to be guarded by `locks`. This writes nothing.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such folder, and `invalid_input` if `root` is not a folder.
    pub fn open(root: impl AsRef<Path>, locks: &LockManager) -> Request<Self> {
        let (root, manager) = (root.as_ref().to_owned(), locks.clone());
        Request::new(locks.clock(), async move |mut deadline| {
            let open = move || Root::open(&root);
            let root = run_io(&mut deadline, Effect::None, "the disk", open).await?;
            Ok(Self { inner: Arc::new(FilesInner::new(root, manager)) })
        })
    }

    /// Reads a file whole. This takes no lease, and never sees part of a change.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such file, and those of any [path](super#paths).
    pub fn read(&self, path: impl AsRef<Path>) -> Request<Contents> {
        self.inspect(path.as_ref(), |inner, path, limit| {
            let mut file = TargetFile::find(&inner.root, path, limit)?;
            let contents = file.read()?.ok_or_else(|| file.not_found())?;
            inner.reads.fetch_add(1, Relaxed);
            Ok(contents)
        })
    }

    /// The lock key of the file or folder that `path` resolves to, which need not exist.
    ///
    /// A claim on this keeps others' changes off it, however they [spell](super#paths) the path.
    ///
    /// # Errors
    ///
    /// `outside_root`, or `invalid_input` for a malformed path or the root itself. No key lies above
    /// all others, so to keep the whole root, claim each name in it.
    ///
    /// # Examples
    ///
    /// ```
    /// # let root = tempfile::tempdir()?;
    /// # let files = leasehold::Files::open(&root, &leasehold::LockManager::new()).wait()?;
    /// let key = files.key(root.path().join("docs/../README.md")).wait()?;
    /// assert_eq!(key.as_str(), "readme.md");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn key(&self, path: impl AsRef<Path>) -> Request<Key> {
        self.inspect(path.as_ref(), |inner, path, limit| Ok(inner.root.resolve(path, limit)?.key))
    }

    /// Replaces a file, or creates it and any folders above it. Gives the new hash.
    ///
    /// # Errors
    ///
    /// Those of any [`Change`].
    pub fn write(
        &self,
        path: impl AsRef<Path>,
        bytes: impl AsRef<[u8]>,
    ) -> Change<'static, Sha256> {
        let input = owned(path.as_ref(), bytes.as_ref());
        Change::new(&self.inner, "write the file", async move |operation| {
            let (path, bytes) = input?;
            operation.write(path, bytes).await
        })
    }

    /// Adds to the end of a file, or creates it as [`write`](Self::write) does. Gives the new hash.
    ///
    /// The whole file is replaced, so a crash leaves all of `bytes` or none, and the cost grows with
    /// the file.
    ///
    /// # Errors
    ///
    /// Those of any [`Change`].
    pub fn append(
        &self,
        path: impl AsRef<Path>,
        bytes: impl AsRef<[u8]>,
    ) -> Change<'static, Sha256> {
        let input = owned(path.as_ref(), bytes.as_ref());
        Change::new(&self.inner, "append to the file", async move |operation| {
            let (path, bytes) = input?;
            operation.append(path, bytes).await
        })
    }

    /// Replaces a file with what `edit` makes of it, with no other change in between. Gives the new
    /// hash.
    ///
    /// `edit` may borrow. It runs at most once, on the caller, while the lease is held.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such file, whatever `edit` returns, and those of any [`Change`].
    pub fn edit<'a, B: Into<Vec<u8>>>(
        &self,
        path: impl AsRef<Path>,
        edit: impl FnOnce(&Contents) -> Result<B> + Send + 'a,
    ) -> Change<'a, Sha256> {
        let path = UserPath::new(path.as_ref());
        Change::new(&self.inner, "edit the file", async move |operation| {
            operation.edit(path?, edit).await
        })
    }

    /// Makes the change from `base` to `edited` in a text file, and keeps what others have changed
    /// since `base` was read. Gives the file as it is afterwards.
    ///
    /// Texts merge by lines, as in git. Unlike git, it also merges changes to neighbouring lines. Lines
    /// that are inserted right beside the other side's change do conflict, since they may belong to it.
    /// So do neighbouring changes that both alter the number of lines, and remove or add an equal line.
    ///
    /// The file keeps its line endings, its byte-order mark and its final newline, whichever of these
    /// `base` and `edited` have. With an empty `base`, a missing file is created.
    ///
    /// # Errors
    ///
    /// - `conflict` if the file is gone, or if both sides changed the same lines in different ways. The
    ///   report's [`conflicts`](crate::Report::conflicts) show the three versions of each such region,
    ///   up to 100, under the number of its first line in the file.
    /// - `invalid_input` if a text holds NUL, or if the edit changes only what the file keeps.
    /// - `limit_exceeded` if a text has more than 2^24 lines.
    /// - Those of any [`Change`].
    ///
    /// # Examples
    ///
    /// ```
    /// # let root = tempfile::tempdir()?;
    /// # let files = leasehold::Files::open(&root, &leasehold::LockManager::new()).wait()?;
    /// files.write("todo.md", "lexer\nparser\n").wait()?;
    /// let read = files.read("todo.md").wait()?;
    ///
    /// // Two agents have read the file, and each saves all of it.
    /// files.merge("todo.md", &read, "lexer: done\nparser\n").wait()?;
    /// let merged = files.merge("todo.md", &read, "lexer\nparser: done\n").wait()?;
    /// assert_eq!(merged.text()?, "lexer: done\nparser: done\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn merge(
        &self,
        path: impl AsRef<Path>,
        base: impl AsRef<[u8]>,
        edited: impl AsRef<[u8]>,
    ) -> Change<'static, Contents> {
        let [base, edited] = [base.as_ref(), edited.as_ref()].map(|it| owned(path.as_ref(), it));
        Change::new(&self.inner, "merge into the file", async move |operation| {
            let ((path, base), (_, edited)) = (base?, edited?);
            operation.merge(path, [base, edited]).await
        })
    }

    /// Moves a file, and creates any folders above its new path. Both paths are claimed together.
    ///
    /// Moving a file onto itself succeeds and changes nothing.
    ///
    /// # Errors
    ///
    /// Those of any [`Rename`].
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Rename {
        Rename::new(&self.inner, [from.as_ref(), to.as_ref()].map(UserPath::new))
    }

    /// Removes a file. Its folder stays.
    ///
    /// # Errors
    ///
    /// `not_found` if there is no such file, and those of any [`Change`].
    pub fn remove(&self, path: impl AsRef<Path>) -> Change<'static, ()> {
        let path = UserPath::new(path.as_ref());
        Change::new(&self.inner, "remove the file", async move |operation| {
            operation.remove(path?).await
        })
    }

    /// The counters. This does no I/O.
    pub fn stats(&self) -> FilesStats {
        FilesStats {
            reads: self.inner.reads.load(Relaxed),
            changes: self.inner.changes.load(Relaxed),
            conflicts: self.inner.conflicts.load(Relaxed),
        }
    }

    fn inspect<T: Send + 'static>(
        &self,
        path: &Path,
        work: fn(&FilesInner, &UserPath, &TimeLimit) -> Result<T>,
    ) -> Request<T> {
        let (inner, path) = (Arc::clone(&self.inner), UserPath::new(path));
        Request::new(self.inner.locks.clock(), async move |mut deadline| {
            let (path, this) = (path?, Arc::clone(&inner));
            let work = move |limit: &_| work(&this, &path, limit);
            look_up(&inner.root.path, &mut deadline, "the disk", work).await
        })
    }
}

/// Copies a change's input, unless it is past the limits.
fn owned(path: &Path, bytes: &[u8]) -> Result<(UserPath, Vec<u8>)> {
    let path = UserPath::new(path)?;
    check_size(&path, bytes.len() as u64)?;
    Ok((path, bytes.to_vec()))
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Files").field("root", &self.inner.root.path).finish_non_exhaustive()
    }
}

/// What one [`Files`] and its clones have done.
///
/// # Examples
///
/// ```
/// # let root = tempfile::tempdir()?;
/// # let files = leasehold::Files::open(&root, &leasehold::LockManager::new()).wait()?;
/// files.write("a.txt", "one").wait()?;
/// assert_eq!(files.stats().changes, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(description = "The counters of a shared folder."))]
#[non_exhaustive]
pub struct FilesStats {
    /// Reads that succeeded.
    pub reads: u64,
    /// Changes that were acknowledged.
    pub changes: u64,
    /// Changes that were refused with `conflict`.
    pub conflicts: u64,
}
