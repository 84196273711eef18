//! The last part of a change: stage, lock, pin, confirm, rename.
//!
//! The pin keeps the next holder out until the rename is done. A pin can be lost with a database's
//! connection, and another lock manager knows nothing of it, so the kernel's lock makes confirming
//! and renaming one step whatever becomes of the pin.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;

use super::path::{Place, Root};
use super::sha256::Sha256;
use super::shared::Shared;
use super::target::Target;
use super::turn::Turn;
use crate::error::Result;
use crate::fs::atomic::{
    Errand, FileLock, LockFile, errand, failed, if_present, settle, stage, stage_new, sync_folder,
};
use crate::lock::Handle;
use crate::rt::sync;
use crate::rt::{Deadline, Effect};

/// The folder in the root that holds the kernel's lock files. Its name, their number and the way
/// that keys map to them are a format that processes share, which is what the digit versions.
const LOCKS_FOLDER: &str = ".leasehold-files-1";
const LOCK_FILES: u8 = 64;

impl Turn {
    /// Replaces or creates the file.
    pub(super) async fn replace(
        self,
        target: Target,
        bytes: Vec<u8>,
        deadline: &mut Deadline,
    ) -> Result<Sha256> {
        self.commit(deadline, move |mut commit| {
            let (place, sha256) = (&target.place, Sha256::of(&bytes));
            let (dir, name) = (&place.dir, place.name().as_ref());
            commit.shared.sweep_once(dir);
            let write = |file: &mut File| file.write_all(&bytes);
            // Even a folder is made only under the fence, so the file may have to wait further up.
            let staged = match place.missing_folders() {
                [] => stage(dir, name, write)?,
                _ => stage_new(dir, name, write)?,
            };
            match commit.enter(&[&target]).and_then(|fence| Ok((fence, make_folders(place)?))) {
                Ok((_fence, dir)) => staged.commit(&dir).map(|()| sha256),
                Err(error) => {
                    staged.discard();
                    Err(error)
                }
            }
        })
        .await
    }

    pub(super) async fn remove(self, target: Target, deadline: &mut Deadline) -> Result<()> {
        self.commit(deadline, move |mut commit| {
            let _fence = commit.enter(&[&target])?;
            unlink(&target)
        })
        .await
    }

    pub(super) async fn rename(
        self,
        [source, target]: [Target; 2],
        deadline: &mut Deadline,
    ) -> Result<()> {
        self.commit(deadline, move |mut commit| {
            let _fence = commit.enter(&[&source, &target])?;
            let (from, to) = (&source.place, &target.place);
            // Between two hard links to one file, the kernel's rename would do nothing.
            if source.is_same_file(&target) && from.key != to.key {
                return unlink(&source);
            }
            let dir = make_folders(to)?;
            if_present(from.dir.rename(from.name(), &dir, to.name()))
                .map_err(failed("move", from.path.as_str()))?
                .ok_or_else(|| source.not_found())?;
            settle(&dir)?;
            settle(&from.dir)
        })
        .await
    }

    /// Runs `work`, which changes nothing until it has [entered](Commit::enter).
    async fn commit<T: Send + 'static>(
        self,
        deadline: &mut Deadline,
        work: impl FnOnce(Commit<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (shared, grants) = (Arc::clone(&self.shared), self.grants());
        let work = move |errand: Errand<'_>| work(Commit { shared, grants, errand });
        let clock = self.shared.locks.clock();
        errand(deadline, clock, Effect::Write, "the file to be written", work).await
    }
}

struct Commit<'a> {
    shared: Arc<Shared>,
    grants: Vec<Handle>,
    errand: Errand<'a>,
}

impl Commit<'_> {
    /// Gets leave to change `targets`, for as long as the result is kept.
    fn enter(&mut self, targets: &[&Target]) -> Result<impl Sized + use<>> {
        let Shared { root, locks, .. } = &*self.shared;
        let kernel_locks = lock(root, targets, self.errand.deadline)?;
        let pin = |&grant| sync::block_on(locks.pin(grant, self.errand.deadline));
        let pins = self.grants.iter().map(pin).collect::<Result<Vec<_>>>()?;
        targets.iter().try_for_each(|target| target.confirm(root))?;
        self.errand.begin()?;
        Ok((kernel_locks, pins))
    }
}

fn lock(root: &Root, targets: &[&Target], deadline: &mut Deadline) -> Result<Vec<FileLock>> {
    let folder = Arc::new(locks_folder(root).map_err(failed("open", LOCKS_FOLDER))?);
    let number =
        |target: &&Target| Sha256::of(target.place.key.as_str()).as_bytes()[0] % LOCK_FILES;
    // In one order, and each once.
    let numbers: BTreeSet<_> = targets.iter().map(number).collect();
    let acquire = |number: u8| {
        let file = LockFile::new(&folder, number.to_string().as_ref())?;
        file.acquire_here(deadline, "another process to finish with a file")
    };
    numbers.into_iter().map(acquire).collect()
}

/// Opens the folder anew each time, in case somebody has cleaned the root.
fn locks_folder(root: &Root) -> io::Result<Dir> {
    if let Some(folder) = if_present(root.dir.open_dir_nofollow(LOCKS_FOLDER))? {
        return Ok(folder);
    }
    let folder = make_folder(&root.dir, LOCKS_FOLDER)?;
    // A root is often a working tree. Nothing else depends on this file.
    let _ = folder.write(".gitignore", "*\n");
    Ok(folder)
}

/// The folder that `place` is in, which is made if it is missing.
fn make_folders(place: &Place) -> Result<Arc<Dir>> {
    place.missing_folders().iter().try_fold(Arc::clone(&place.dir), |parent, name| {
        let folder = make_folder(&parent, name).and_then(|it| sync_folder(&parent).map(|()| it));
        folder.map(Arc::new).map_err(failed("make the folder", name))
    })
}

fn make_folder(parent: &Dir, name: &str) -> io::Result<Dir> {
    match parent.create_dir(name) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => parent.open_dir_nofollow(name),
    }
}

fn unlink(target: &Target) -> Result<()> {
    let place = &target.place;
    if_present(place.dir.remove_file(place.name()))
        .map_err(failed("remove", place.path.as_str()))?
        .ok_or_else(|| target.not_found())?;
    settle(&place.dir)
}
