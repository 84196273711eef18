//! How a change to a file is made, from its lease to its rename.
//!
//! | Step | Runs | Does |
//! |---|---|---|
//! | 1. Lease | on the caller | Resolves the paths and waits for a lease on their keys. It then resolves them again, and starts over if a symlink now leads to other keys. |
//! | 2. Inspect | as I/O | Reads and checks the files, and notes in each [`TargetFile`] what must stay true. An edit's closure then runs on the caller. |
//! | 3. Stage | in a blocking task | Writes and syncs the new bytes under a temporary name. |
//! | 4. Prepare | in the same task | Takes the kernel locks, pins the grants, confirms what step 2 noted, and passes the point of no return. |
//! | 5. Commit | in the same task | Makes any missing folders, renames or unlinks, and syncs. |
//!
//! # Invariants
//!
//! - Until step 5, no file or folder of the user's has changed.
//! - A pin keeps a grant's keys from the next holder until step 5 is over, even if the grant ends.
//! - A pin can be lost with a database's connection, and another lock manager knows nothing of it.
//!   The kernel locks make steps 4 and 5 one step among all handles on the root, even then.
//! - The caller's future owns only the lease, which has a TTL. The task owns the kernel locks and
//!   the pins, so a future that is no longer polled keeps neither.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use dashmap::DashSet;

use super::contents::{Contents, Sha256};
use super::path::{ResolvedPath, Root, UserPath};
use super::target::{TargetFile, check_size};
use crate::error::{Code, Error, Result};
use crate::fs::atomic::{
    LockFile, if_present, io_error, remove_abandoned, stage, stage_new, sync_change,
};
use crate::fs::sys::{FileId, file_id, sync_folder};
use crate::key::Key;
use crate::lock::{Claims, Handle, Lease, LockManager, Policy};
use crate::rt::{Deadline, Effect, TaskContext, TimeLimit, run_io, run_task};

/// The folder in the root that holds the kernel's lock files. Its name, their number and the way
/// that keys map to them are a format that processes share, which is what the digit versions.
const LOCKS_FOLDER: &str = ".leasehold-files-1";
const LOCK_FILES: u8 = 64;
/// How many folders are remembered as tidied. Forgetting one costs only another listing of it.
const MAX_TIDIED_FOLDERS: usize = 4096;

/// What the clones of one handle share.
pub(super) struct FilesInner {
    pub(super) root: Root,
    pub(super) locks: LockManager,
    tidied_folders: DashSet<FileId>,
    pub(super) reads: AtomicU64,
    pub(super) changes: AtomicU64,
    pub(super) conflicts: AtomicU64,
}

impl FilesInner {
    pub(super) fn new(root: Root, locks: LockManager) -> Self {
        let [reads, changes, conflicts] = Default::default();
        Self { root, locks, tidied_folders: DashSet::new(), reads, changes, conflicts }
    }

    /// Removes dead writers' temporary files, the first time that this handle writes in `dir`.
    ///
    /// If the time runs out, the rest is left to another handle. Trying again on every write would
    /// let one huge folder use up the time of them all.
    fn tidy_once(&self, dir: &Dir, limit: &TimeLimit) {
        if dir.dir_metadata().is_ok_and(|folder| self.tidied_folders.insert(file_id(&folder))) {
            if self.tidied_folders.len() > MAX_TIDIED_FOLDERS {
                self.tidied_folders.clear();
            }
            remove_abandoned(dir, limit);
        }
    }

    pub(super) fn count_change<T>(&self, outcome: &Result<T>) {
        match outcome {
            Ok(_) => drop(self.changes.fetch_add(1, Relaxed)),
            Err(error) if error.code() == Code::Conflict => {
                event!(DEBUG, why = ?error.report().message, "file conflict");
                self.conflicts.fetch_add(1, Relaxed);
            }
            Err(_) => {}
        }
    }
}

/// What the caller has set on a change.
#[derive(Default)]
pub(super) struct ChangeSettings {
    /// The grants that the change is made under. With none, it takes a lease on its own keys.
    pub(super) grants: Vec<Handle>,
    pub(super) owner: Option<Box<str>>,
    pub(super) purpose: Option<Box<str>>,
    pub(super) expected: Option<Sha256>,
}

/// A change that has started.
pub(super) struct Operation {
    pub(super) inner: Arc<FilesInner>,
    pub(super) settings: ChangeSettings,
    pub(super) deadline: Deadline,
}

impl Operation {
    pub(super) async fn write(mut self, path: UserPath, bytes: Vec<u8>) -> Result<Sha256> {
        let expected = self.settings.expected;
        let inspect = move |[mut file]: [TargetFile; 1]| file.expect(expected).map(|()| file);
        let (lease, file) = self.lease_and_inspect([path], inspect).await?;
        self.replace(lease, file, bytes).await
    }

    pub(super) async fn append(mut self, path: UserPath, tail: Vec<u8>) -> Result<Sha256> {
        let (expected, extra) = (self.settings.expected, tail.len());
        let inspect = move |[mut file]: [TargetFile; 1]| {
            let mut bytes = file.read_expecting(expected)?.map_or(Vec::new(), Contents::into_bytes);
            check_size(&file.resolved.path, (bytes.len() + extra) as u64)?;
            bytes.reserve_exact(extra);
            Ok((file, bytes))
        };
        let (lease, (file, mut bytes)) = self.lease_and_inspect([path], inspect).await?;
        bytes.extend(tail);
        self.replace(lease, file, bytes).await
    }

    pub(super) async fn edit<B: Into<Vec<u8>>>(
        mut self,
        path: UserPath,
        edit: impl FnOnce(&Contents) -> Result<B>,
    ) -> Result<Sha256> {
        let expected = self.settings.expected;
        let inspect = move |[mut file]: [TargetFile; 1]| {
            let old = file.read_expecting(expected)?.ok_or_else(|| file.not_found())?;
            Ok((file, old))
        };
        let (lease, (file, old)) = self.lease_and_inspect([path], inspect).await?;
        let bytes = edit(&old)?.into();
        drop(old);
        check_size(&file.resolved.path, bytes.len() as u64)?;
        self.replace(lease, file, bytes).await
    }

    pub(super) async fn remove(mut self, path: UserPath) -> Result<()> {
        let expected = self.settings.expected;
        let inspect =
            move |[mut file]: [TargetFile; 1]| file.expect_removable(expected).map(|()| file);
        let (lease, file) = self.lease_and_inspect([path], inspect).await?;
        self.commit(lease, async move |mut commit| {
            let _locks = commit.prepare(&[&file]).await?;
            unlink(&file)
        })
        .await
    }

    pub(super) async fn rename(
        mut self,
        paths: [UserPath; 2],
        replacing: Option<Sha256>,
    ) -> Result<()> {
        let expected = self.settings.expected;
        let inspect = move |[mut from, mut to]: [TargetFile; 2]| {
            from.expect_removable(expected)?;
            to.expect(replacing)?;
            // Keys are compared instead of names, since the file system may ignore case.
            let is_onto_itself = from.is_same_file(&to) && from.resolved.key == to.resolved.key;
            if replacing.is_none() && !is_onto_itself {
                if to.exists() {
                    let advice = "Choose another path, or remove that file, or give its SHA-256.";
                    let taken = to.resolved.path.error(Code::AlreadyExists, "exists already");
                    return Err(taken.with_next_step(advice));
                }
                to.assume_absent();
            }
            Ok([from, to])
        };
        let (lease, [from, to]) = self.lease_and_inspect(paths, inspect).await?;
        self.commit(lease, async move |mut commit| {
            let _locks = commit.prepare(&[&from, &to]).await?;
            move_file(&from, &to)
        })
        .await
    }

    /// Steps 1 and 2.
    async fn lease_and_inspect<const N: usize, T: Send + 'static>(
        &mut self,
        paths: [UserPath; N],
        inspect: impl Fn([TargetFile; N]) -> Result<T> + Copy + Send + 'static,
    ) -> Result<(Lease, T)> {
        let mut leased: Option<(Lease, Vec<Key>)> = None;
        loop {
            let (inner, paths) = (Arc::clone(&self.inner), paths.clone());
            let leased_keys = leased.as_ref().map(|(_, keys)| keys.clone());
            let limit = self.deadline.time_limit();
            let resolve = move || {
                let find = |path| TargetFile::find_writable(&inner.root, path, &limit);
                let files = paths.iter().map(find).collect::<Result<Vec<_>>>()?;
                let keys: Vec<_> = files.iter().map(|file| file.resolved.key.clone()).collect();
                let files = files.try_into().ok().filter(|_| leased_keys.as_ref() == Some(&keys));
                Ok((keys, files.map(inspect).transpose()?))
            };
            let (keys, found) =
                run_io(&mut self.deadline, Effect::None, "the disk", resolve).await?;
            match (leased.take(), found) {
                (Some((lease, _)), Some(found)) => return Ok((lease, found)),
                (Some(on_other_keys), None) => {
                    drop(on_other_keys);
                    let checked = self.deadline.check().await;
                    checked.map_err(|why| why.waiting_for("a path to stop changing"))?;
                }
                (None, _) => {}
            }
            leased = Some((self.lease(&keys).await?, keys));
        }
    }

    /// Waits until no other change may touch `keys`.
    async fn lease(&mut self, keys: &[Key]) -> Result<Lease> {
        let ttl = Policy::default().ttl();
        if self.settings.grants.is_empty() {
            let labels = [self.settings.owner.clone(), self.settings.purpose.clone()];
            let claims = Claims::exclusive(keys.to_vec());
            return self.inner.locks.lease(claims, ttl, labels, &mut self.deadline).await;
        }
        let mut queues = Vec::new();
        for key in keys {
            queues.push(self.queue_under_grant(key).await?);
        }
        let claims = Claims::exclusive(queues);
        let lease = self.inner.locks.lease(claims, ttl, [None, None], &mut self.deadline).await;
        // The lock manager's own message would name internal keys.
        let busy = "an earlier change to this file, under the same claim, is still running";
        lease.map_err(|error| match error.code() {
            Code::Busy => Error::new(Code::Busy, busy),
            _ => error,
        })
    }

    /// The internal key on which changes to `key` queue, under the grant that covers it. This fails
    /// if any of the grants is not live, or if none covers `key`.
    ///
    /// The key holds the grant's fence, so a stalled change under a lost grant delays nobody.
    async fn queue_under_grant(&mut self, key: &Key) -> Result<Key> {
        let (mut covering, mut refusal) = (None, None);
        for &grant in &self.settings.grants {
            match self.inner.locks.writer_fence(grant, vec![key.clone()], &mut self.deadline).await
            {
                Ok(fence) => covering = Some(fence),
                Err(error) if error.code() == Code::InvalidInput => refusal = Some(error),
                Err(error) => return Err(error),
            }
        }
        let fence = covering.ok_or_else(|| refusal.expect("there is at least one grant"))?;
        Ok(Key::internal([&Key::verbatim(&format!("files/{fence}")), key]))
    }

    /// Steps 3 to 5 for a change that replaces or creates a file.
    async fn replace(self, lease: Lease, file: TargetFile, bytes: Vec<u8>) -> Result<Sha256> {
        self.commit(lease, async move |mut commit| {
            let (resolved, sha256) = (&file.resolved, Sha256::of(&bytes));
            let (dir, name) = (&resolved.dir, resolved.name().as_ref());
            commit.inner.tidy_once(dir, &commit.task.deadline.time_limit());
            let write = move |file: &mut File| file.write_all(&bytes);
            // Missing folders are made only in step 5, so the file is staged in one that exists.
            let staged = match resolved.missing_folders() {
                [] => stage(dir, name, write)?,
                _ => stage_new(dir, name, write)?,
            };
            let prepared = commit.prepare(&[&file]).await;
            match prepared.and_then(|locks| Ok((locks, make_folders(resolved)?))) {
                Ok((_locks, dir)) => staged.commit(&dir).map(|()| sha256),
                Err(error) => {
                    staged.discard();
                    Err(error)
                }
            }
        })
        .await
    }

    /// Runs `work` as a blocking task, and keeps the lease until that ends or the caller goes.
    async fn commit<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        self,
        lease: Lease,
        work: impl FnOnce(CommitTask) -> F + Send + 'static,
    ) -> Result<T> {
        const WHAT: &str = "the file to be written";
        let Self { inner, settings: ChangeSettings { mut grants, .. }, mut deadline } = self;
        // An edit's closure may have used up the time.
        deadline.time_limit().check(WHAT)?;
        grants.push(lease.handle());
        let work = |task| work(CommitTask { inner, grants, task });
        run_task(&mut deadline, Effect::Write, WHAT, work).await
    }
}

/// The blocking task that ends a change.
struct CommitTask {
    inner: Arc<FilesInner>,
    /// The caller's grants and the change's own lease, which all have to be live.
    grants: Vec<Handle>,
    task: TaskContext,
}

impl CommitTask {
    /// Step 4. `files` may be changed for as long as the result is kept.
    async fn prepare(&mut self, files: &[&TargetFile]) -> Result<impl Send + use<>> {
        let (FilesInner { root, locks, .. }, deadline) = (&*self.inner, &mut self.task.deadline);
        let folder = Arc::new(locks_folder(root).map_err(io_error("open", LOCKS_FOLDER))?);
        let (mut kernel_locks, mut pins) = (Vec::new(), Vec::new());
        for number in lock_numbers(files) {
            let lock = LockFile::new(&folder, number.to_string().as_ref())?;
            let what = "another process to finish with a file";
            kernel_locks.push(lock.acquire_for_io(deadline, what).await?);
        }
        for &grant in &self.grants {
            pins.push(locks.pin(grant, deadline).await?);
        }
        let limit = deadline.time_limit();
        files.iter().try_for_each(|file| file.confirm(root, &limit))?;
        self.task.begin()?;
        Ok((kernel_locks, pins))
    }
}

/// The lock files of `files`, each once and in the order in which every process takes them.
fn lock_numbers(files: &[&TargetFile]) -> BTreeSet<u8> {
    let number = |key: &Key| Sha256::of(key.as_str()).as_bytes()[0] % LOCK_FILES;
    files.iter().map(|file| number(&file.resolved.key)).collect()
}

/// Opens the folder anew each time, in case somebody has cleaned the root.
fn locks_folder(root: &Root) -> io::Result<Dir> {
    if let Some(folder) = if_present(root.dir.open_dir_nofollow(LOCKS_FOLDER))? {
        return Ok(folder);
    }
    let folder = make_folder(&root.dir, LOCKS_FOLDER)?;
    // A root is often a git working tree. Failing to write this harms nothing else.
    let _ = folder.write(".gitignore", "*\n");
    Ok(folder)
}

/// The folder that `resolved` is in, which is made if it is missing.
fn make_folders(resolved: &ResolvedPath) -> Result<Arc<Dir>> {
    resolved.missing_folders().iter().try_fold(Arc::clone(&resolved.dir), |parent, name| {
        let folder = make_folder(&parent, name).and_then(|it| sync_folder(&parent).map(|()| it));
        folder.map(Arc::new).map_err(io_error("make the folder", name))
    })
}

fn make_folder(parent: &Dir, name: &str) -> io::Result<Dir> {
    match parent.create_dir(name) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => parent.open_dir_nofollow(name),
    }
}

fn unlink(target: &TargetFile) -> Result<()> {
    let resolved = &target.resolved;
    if_present(resolved.dir.remove_file(resolved.name()))
        .map_err(io_error("remove", resolved.path.as_str()))?
        .ok_or_else(|| target.not_found())?;
    sync_change(&resolved.dir)
}

fn move_file(source: &TargetFile, target: &TargetFile) -> Result<()> {
    let (from, to) = (&source.resolved, &target.resolved);
    // Between two hard links to one file, the kernel's rename would do nothing.
    if source.is_same_file(target) && from.key != to.key {
        return unlink(source);
    }
    let dir = make_folders(to)?;
    if_present(from.dir.rename(from.name(), &dir, to.name()))
        .map_err(io_error("move", from.path.as_str()))?
        .ok_or_else(|| source.not_found())?;
    sync_change(&dir)?;
    sync_change(&from.dir)
}
