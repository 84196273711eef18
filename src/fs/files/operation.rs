//! How a change to a file is made, from its lease to its rename.
//!
//! | Step | Runs | Does |
//! |---|---|---|
//! | 1. Lease | on the caller | Resolves the paths and waits for a lease on their keys. It then resolves them again, and starts over if a symlink now leads to other keys. |
//! | 2. Inspect | as I/O | Takes a slot for its open files. Reads and checks the files, and notes in each [`TargetFile`] what must stay true. An edit's closure then runs on the caller. |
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
//!   the pins, so a future that is no longer polled keeps neither. Its slot lapses.
//!
//! # Keys
//!
//! A path has one folded key, which every release claims. People also claim it as it is spelled, such as
//! `README.md`, and to the lock manager that is another key. So a change's own lease is on
//! [all of them](super::path::ResolvedPath::keys). A change under a grant needs the grant to cover one, and waits
//! while anybody holds another. It is refused if another has been claimed by step 4.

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
use super::merge::merge;
use super::path::{Root, UserPath};
use super::target::{GONE, TargetFile, check_size};
use crate::error::{Code, Error, Result};
use crate::fs::atomic::{
    LapsingSlot, LockFile, change_slot, if_present, io_error, lapsing, look_up, open_side_file,
    open_side_folder, remove_abandoned, retry_change, retry_read, stage, stage_new, sync_ancestor,
    sync_change,
};
use crate::fs::spelling::fold;
use crate::fs::sys::{FileId, SideFile, file_id, sync_folder};
use crate::key::Key;
use crate::lock::{Claims, Handle, Lease, LockManager, Policy};
use crate::rt::{Deadline, Effect, TaskContext, TimeLimit, run_task};

/// The folder in the root that holds the kernel's lock files. Its name, their number and the way
/// that keys map to them are a format that processes share, which is what the digit versions.
const LOCKS_FOLDER: &str = ".leasehold-files-1";
const LOCK_FILES: u8 = 64;
const DISK: &str = "the disk";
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

/// What a change holds from its second step on.
struct LeaseAndSlot {
    lease: Lease,
    /// The keys of its paths that neither the lease nor a grant holds.
    uncovered: Vec<Key>,
    /// If this has lapsed by step 3, the change waits for another.
    slot: LapsingSlot,
}

/// The [keys](super::path::ResolvedPath::keys) of each path of a change.
type PathKeys = Vec<Vec<Key>>;

impl Operation {
    pub(super) async fn write(mut self, path: UserPath, bytes: Vec<u8>) -> Result<Sha256> {
        let expected = self.settings.expected;
        let inspect =
            move |[mut file]: [TargetFile; 1], _: &_| file.expect(expected).map(|()| file);
        let (held, file) = self.lease_and_inspect([path], inspect).await?;
        self.replace(held, file, bytes).await
    }

    pub(super) async fn append(mut self, path: UserPath, tail: Vec<u8>) -> Result<Sha256> {
        let (expected, extra) = (self.settings.expected, tail.len());
        let inspect = move |[mut file]: [TargetFile; 1], _: &_| {
            let mut bytes = file.read_expecting(expected)?.map_or(Vec::new(), Contents::into_bytes);
            check_size(&file.resolved.path, (bytes.len() + extra) as u64)?;
            bytes.reserve_exact(extra);
            Ok((file, bytes))
        };
        let (held, (file, mut bytes)) = self.lease_and_inspect([path], inspect).await?;
        bytes.extend(tail);
        self.replace(held, file, bytes).await
    }

    pub(super) async fn edit<B: Into<Vec<u8>>>(
        mut self,
        path: UserPath,
        edit: impl FnOnce(&Contents) -> Result<B>,
    ) -> Result<Sha256> {
        let expected = self.settings.expected;
        let inspect = move |[mut file]: [TargetFile; 1], _: &_| {
            let old = file.read_expecting(expected)?.ok_or_else(|| file.not_found())?;
            Ok((file, old))
        };
        let (held, (file, old)) = self.lease_and_inspect([path], inspect).await?;
        let bytes = edit(&old)?.into();
        drop(old);
        check_size(&file.resolved.path, bytes.len() as u64)?;
        self.replace(held, file, bytes).await
    }

    pub(super) async fn merge(mut self, path: UserPath, edit: [Vec<u8>; 2]) -> Result<Contents> {
        let (expected, edit) = (self.settings.expected, Arc::new(edit));
        let inspect = move |[mut file]: [TargetFile; 1], limit: &_| {
            let ([base, mine], current) = (&*edit, file.read_expecting(expected)?);
            if current.is_none() && !base.is_empty() {
                return Err(file.resolved.path.error(Code::Conflict, GONE));
            }
            let current = current.as_ref().map_or(&[][..], Contents::bytes);
            let merged = merge([base, mine, current], &file.resolved.path, limit)?;
            check_size(&file.resolved.path, merged.len() as u64)?;
            Ok((file, merged.clone(), Contents::new(merged)))
        };
        let (held, (file, bytes, merged)) = self.lease_and_inspect([path], inspect).await?;
        self.replace(held, file, bytes).await.map(|_| merged)
    }

    pub(super) async fn remove(mut self, path: UserPath) -> Result<()> {
        let expected = self.settings.expected;
        let inspect = move |[mut file]: [TargetFile; 1], _: &_| {
            file.expect_removable(expected).map(|()| file)
        };
        let (held, file) = self.lease_and_inspect([path], inspect).await?;
        self.commit(held, async move |mut commit| {
            let _locks = commit.prepare(&[&file]).await?;
            let limit = commit.task.deadline.time_limit();
            retry_change(&limit, || commit.confirm(&[&file]), || unlink(&file))?;
            sync_change(&file.resolved.dir)
        })
        .await
    }

    pub(super) async fn rename(
        mut self,
        paths: [UserPath; 2],
        replacing: Option<Sha256>,
    ) -> Result<()> {
        let expected = self.settings.expected;
        let inspect = move |[mut from, mut to]: [TargetFile; 2], _: &_| {
            from.expect_removable(expected)?;
            to.expect(replacing)?;
            if replacing.is_none() && !from.is_same_entry(&to) {
                if to.exists() {
                    let advice = "Choose another path, or remove that file, or give its SHA-256.";
                    let taken = to.resolved.path.error(Code::AlreadyExists, "exists already");
                    return Err(taken.with_next_step(advice));
                }
                to.assume_absent();
            }
            Ok([from, to])
        };
        let (held, [from, to]) = self.lease_and_inspect(paths, inspect).await?;
        self.commit(held, async move |mut commit| {
            let _locks = commit.prepare(&[&from, &to]).await?;
            let (dir, limit) = (commit.make_folders(&to)?, commit.task.deadline.time_limit());
            retry_change(&limit, || commit.confirm(&[&from, &to]), || move_file(&from, &dir, &to))?;
            sync_change(&dir)?;
            sync_change(&from.resolved.dir)
        })
        .await
    }

    /// Steps 1 and 2.
    async fn lease_and_inspect<const N: usize, T: Send + 'static>(
        &mut self,
        paths: [UserPath; N],
        inspect: impl Fn([TargetFile; N], &TimeLimit) -> Result<T> + Clone + Send + 'static,
    ) -> Result<(LeaseAndSlot, T)> {
        let inner = Arc::clone(&self.inner);
        let find = move |limit: &TimeLimit| -> Result<(PathKeys, [TargetFile; N])> {
            let find = |path| TargetFile::find_writable(&inner.root, path, limit);
            let files = paths.iter().map(find).collect::<Result<Vec<_>>>()?;
            let keys = files.iter().map(|file| file.resolved.keys()).collect();
            Ok((keys, files.try_into().expect("there is a file for each path")))
        };
        let (first_look, root) = (find.clone(), &self.inner.root.path);
        let find_keys = move |limit: &_| first_look(limit).map(|(keys, _)| keys);
        let mut keys = look_up(root, &mut self.deadline, DISK, find_keys).await?;
        loop {
            let (lease, uncovered) = self.lease(&keys).await?;
            let (inner, leased) = (Arc::clone(&self.inner), keys);
            let (find, inspect) = (find.clone(), inspect.clone());
            let second_look = async move |mut task: TaskContext| {
                let slot = change_slot(&inner.root.path, &mut task.deadline).await?;
                let limit = task.deadline.time_limit();
                let (keys, found) = retry_read(&limit, || {
                    let (keys, files) = find(&limit)?;
                    if keys != leased {
                        return Ok((keys, None));
                    }
                    files.iter().try_for_each(TargetFile::check_permitted)?;
                    Ok((keys, Some(inspect(files, &limit)?)))
                })?;
                Ok((keys, found, lapsing(slot)?))
            };
            match run_task(&mut self.deadline, Effect::None, DISK, second_look).await? {
                (_, Some(found), slot) => {
                    return Ok((LeaseAndSlot { lease, uncovered, slot }, found));
                }
                (other_keys, None, _) => keys = other_keys,
            }
            drop(lease);
            let checked = self.deadline.check().await;
            checked.map_err(|why| why.waiting_for("a path to stop changing"))?;
        }
    }

    /// Waits until no other change may touch the paths that have these `keys`. Also gives those that
    /// are left unheld.
    async fn lease(&mut self, keys: &PathKeys) -> Result<(Lease, Vec<Key>)> {
        if self.settings.grants.is_empty() {
            return Ok((self.lease_on(keys.concat()).await?, Vec::new()));
        }
        let (mut queues, mut uncovered) = (Vec::new(), Vec::new());
        for keys in keys {
            queues.push(self.queue_under_grant(keys, &mut uncovered).await?);
        }
        // Asking for these keys outright could queue behind a change that waits for the grant.
        if !uncovered.is_empty() {
            let claims = Claims::exclusive(uncovered.clone());
            if self.inner.locks.is_claimed(claims, &mut self.deadline).await? {
                drop(self.lease_on(uncovered.clone()).await?);
            }
        }
        let ttl = Policy::default().ttl();
        let claims = Claims::exclusive(queues);
        let lease = self.inner.locks.lease(claims, ttl, [None, None], &mut self.deadline).await;
        // The lock manager's own message would name internal keys.
        let busy = "an earlier change to this file, under the same claim, is still running";
        lease.map(|lease| (lease, uncovered)).map_err(|error| match error.code() {
            Code::Busy => Error::new(Code::Busy, busy),
            _ => error,
        })
    }

    async fn lease_on(&mut self, keys: Vec<Key>) -> Result<Lease> {
        let labels = [self.settings.owner.clone(), self.settings.purpose.clone()];
        let (claims, ttl) = (Claims::exclusive(keys), Policy::default().ttl());
        self.inner.locks.lease(claims, ttl, labels, &mut self.deadline).await
    }

    /// The internal key on which changes to a path queue, under the grant that covers one of its
    /// `keys`. Those that no grant covers are added to `uncovered`. This fails if any of the grants is
    /// not live, or if none covers the path.
    ///
    /// The key holds the grant's fence, so a stalled change under a lost grant delays nobody.
    async fn queue_under_grant(&mut self, keys: &[Key], uncovered: &mut Vec<Key>) -> Result<Key> {
        let Self { inner, settings, deadline } = self;
        let (mut covering, mut refusal) = (None, None);
        for key in keys {
            let mut fence = None;
            for &grant in &settings.grants {
                match inner.locks.writer_fence(grant, vec![key.clone()], deadline).await {
                    Ok(found) => fence = Some(found),
                    Err(error) if error.code() == Code::InvalidInput => {
                        refusal.get_or_insert(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            uncovered.extend(fence.is_none().then(|| key.clone()));
            covering = covering.or(fence);
        }
        let fence = covering.ok_or_else(|| refusal.expect("there is at least one grant"))?;
        Ok(Key::internal([&Key::verbatim(&format!("files/{fence}")), &keys[0]]))
    }

    /// Steps 3 to 5 for a change that replaces or creates a file.
    async fn replace(self, held: LeaseAndSlot, file: TargetFile, bytes: Vec<u8>) -> Result<Sha256> {
        self.commit(held, async move |mut commit| {
            let (resolved, sha256) = (&file.resolved, Sha256::of(&bytes));
            let (dir, name) = (&resolved.dir, resolved.name().as_ref());
            let limit = commit.task.deadline.time_limit();
            commit.inner.tidy_once(dir, &limit);
            let write = move |file: &mut File| file.write_all(&bytes);
            // Missing folders are made only in step 5, so the file is staged in one that exists.
            let staged = match resolved.missing_folders() {
                [] => stage(dir, name, write)?,
                _ => stage_new(dir, name, write)?,
            };
            let prepared = commit.prepare(&[&file]).await;
            match prepared.and_then(|locks| Ok((locks, commit.make_folders(&file)?))) {
                Ok((_locks, dir)) => {
                    staged.commit(&dir, &limit, || commit.confirm(&[&file])).map(|()| sha256)
                }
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
        LeaseAndSlot { lease, uncovered, slot }: LeaseAndSlot,
        work: impl FnOnce(CommitTask) -> F + Send + 'static,
    ) -> Result<T> {
        const WHAT: &str = "the file to be written";
        let Self { inner, settings: ChangeSettings { mut grants, .. }, mut deadline } = self;
        // An edit's closure may have used up the time.
        deadline.time_limit().check(WHAT)?;
        grants.push(lease.handle());
        let slot = slot.take();
        let work = async move |mut task: TaskContext| {
            let _slot = match slot {
                Some(slot) => slot,
                None => change_slot(&inner.root.path, &mut task.deadline).await?,
            };
            work(CommitTask { inner, grants, uncovered, task }).await
        };
        run_task(&mut deadline, Effect::Write, WHAT, work).await
    }
}

/// The blocking task that ends a change.
struct CommitTask {
    inner: Arc<FilesInner>,
    /// The caller's grants and the change's own lease, which all have to be live.
    grants: Vec<Handle>,
    uncovered: Vec<Key>,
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
            // Unrelated paths share the lock, so a change whose timeout is zero waits for it too.
            let guard = deadline.race_io(lock.acquire(what)).await;
            kernel_locks.push(guard.map_err(|why| why.waiting_for(what))??);
        }
        for &grant in &self.grants {
            pins.push(locks.pin(grant, deadline).await?);
        }
        let uncovered = std::mem::take(&mut self.uncovered);
        if !uncovered.is_empty() && locks.is_claimed(Claims::exclusive(uncovered), deadline).await?
        {
            let why = "the file has meanwhile been claimed under another spelling of its path";
            return Err(Error::new(Code::Busy, why));
        }
        retry_read(&deadline.time_limit(), || self.confirm(files))?;
        self.task.begin()?;
        Ok((kernel_locks, pins))
    }

    /// The folder that `file` is to be in. For a new file it is made if it is missing, and is synced into
    /// place whoever made it.
    fn make_folders(&self, file: &TargetFile) -> Result<Arc<Dir>> {
        let resolved = &file.resolved;
        let mut above = Arc::clone(&self.inner.root.dir);
        for name in resolved.existing_folders().iter().filter(|_| !file.exists()) {
            let next = sync_ancestor(Ok(&*above)).and_then(|()| above.open_dir_nofollow(name));
            above = Arc::new(next.map_err(io_error("sync the folder", name))?);
        }
        resolved.missing_folders().iter().try_fold(Arc::clone(&resolved.dir), |parent, name| {
            let folder =
                make_folder(&parent, name).and_then(|it| sync_folder(&parent).map(|()| it));
            folder.map(Arc::new).map_err(io_error("make the folder", name))
        })
    }

    fn confirm(&self, files: &[&TargetFile]) -> Result<()> {
        let limit = self.task.deadline.time_limit();
        files.iter().try_for_each(|file| file.confirm(&self.inner.root, &limit))
    }
}

/// The lock files of `files`, each once and in the order in which every process takes them.
fn lock_numbers(files: &[&TargetFile]) -> BTreeSet<u8> {
    let number = |key: &Key| Sha256::of(key.as_str()).as_bytes()[0] % LOCK_FILES;
    files.iter().map(|file| number(&file.resolved.key)).collect()
}

/// Opens the folder anew each time, in case somebody has cleaned the root.
fn locks_folder(root: &Root) -> io::Result<Dir> {
    // A root is often a git working tree. Failing to write this harms nothing else.
    let ignore = |folder: &Dir| {
        let file = open_side_file(folder, ".gitignore", SideFile::Lock);
        let _ = file.and_then(|mut file| file.write_all(b"*\n"));
    };
    open_side_folder(&root.dir, LOCKS_FOLDER, SideFile::Lock, ignore)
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
        .ok_or_else(|| target.not_found())
}

/// Moves `source` to the name of `target` in `dir`.
fn move_file(source: &TargetFile, dir: &Dir, target: &TargetFile) -> Result<()> {
    let (from, to) = (&source.resolved, &target.resolved);
    let mut name = to.name();
    if source.is_same_entry(target) {
        // The file takes the new letter case or Unicode form, but never its own short name.
        name = &to.spelled[to.spelled.len() - 1];
        if name == from.name() || fold(name) != fold(from.name()) {
            return Ok(());
        }
    } else if source.is_same_file(target) {
        // Between two hard links to one file, the kernel's rename would do nothing.
        return unlink(source);
    }
    if_present(from.dir.rename(from.name(), dir, name))
        .map_err(io_error("move", from.path.as_str()))?
        .ok_or_else(|| source.not_found())
}
