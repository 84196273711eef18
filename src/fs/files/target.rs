//! A file that may be read or changed, and what a change has assumed about it.

use std::io::Read;

use cap_fs_ext::MetadataExt;
use cap_std::fs::{File, Metadata};

use super::contents::{Contents, Sha256};
use super::off_limits;
use super::path::{ResolvedPath, Root, UserPath};
use crate::bounds::FILE_BYTES;
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::atomic::{
    check_permitted, check_writable, if_present, io_error, open_unfollowed, sync_ancestor,
};
use crate::fs::sys::{self, file_id};
use crate::rt::TimeLimit;

/// Why a change that was worked out from a file conflicts, if there is no such file now.
pub(super) const GONE: &str = "does not exist: it has been removed or moved";

/// A path that is not off limits, and holds a regular file or nothing.
#[derive(Debug)]
pub(super) struct TargetFile {
    pub(super) resolved: ResolvedPath,
    precondition: Precondition,
}

/// What must still be true when a change commits.
#[derive(Debug)]
enum Precondition {
    None,
    Absent,
    /// The file is kept open so that no other file can be given its inode. On Windows that would
    /// be in the way of the rename, and NTFS gives no id twice.
    Unchanged {
        _file: Option<File>,
        metadata: Metadata,
    },
}

impl TargetFile {
    pub(super) fn find(root: &Root, path: &UserPath, limit: &TimeLimit) -> Result<Self> {
        let resolved = root.resolve(path, limit)?;
        if let Some(metadata) = &resolved.metadata {
            check_regular(path, metadata)?;
            check_not_a_folder(&resolved)?;
        }
        off_limits::check(root, &resolved, limit)?;
        Ok(Self { resolved, precondition: Precondition::None })
    }

    pub(super) fn find_writable(root: &Root, path: &UserPath, limit: &TimeLimit) -> Result<Self> {
        let target = Self::find(root, path, limit)?;
        match &target.resolved.metadata {
            Some(file) => check_writable(file, path).map(|()| target),
            None => check_not_a_folder(&target.resolved).map(|()| target),
        }
    }

    /// Refuses a file that only others may write. On Windows a file that is being replaced looks like
    /// one, so this needs the lease.
    pub(super) fn check_permitted(&self) -> Result<()> {
        let resolved @ ResolvedPath { dir, path, .. } = &self.resolved;
        if self.exists() { check_permitted(dir, resolved.name().as_ref(), path) } else { Ok(()) }
    }

    pub(super) fn exists(&self) -> bool {
        self.resolved.metadata.is_some()
    }

    /// Reads the file if there is one, and from then on requires that it stays as it is, or absent.
    pub(super) fn read(&mut self) -> Result<Option<Contents>> {
        let ResolvedPath { path, dir, metadata, .. } = &self.resolved;
        self.precondition = Precondition::Absent;
        let Some(metadata) = metadata else { return Ok(None) };
        check_size(path, metadata.len())?;

        let (file, to_error) =
            (open_unfollowed(dir, self.resolved.name().as_ref()), io_error("read", path.as_str()));
        let Some(file) = if_present(file).map_err(&to_error)? else { return Ok(None) };
        let metadata = file.metadata().map_err(&to_error)?;
        check_regular(path, &metadata)?;

        let mut bytes = Vec::with_capacity(check_size(path, metadata.len())?);
        (&file).take(FILE_BYTES.max as u64 + 1).read_to_end(&mut bytes).map_err(&to_error)?;
        check_size(path, bytes.len() as u64)?;
        self.precondition =
            Precondition::Unchanged { _file: sys::REPLACES_OPEN_FILES.then_some(file), metadata };
        Ok(Some(Contents::new(bytes)))
    }

    /// Like [`read`](Self::read), but a `conflict` unless the file has the `expected` hash.
    pub(super) fn read_expecting(&mut self, expected: Option<Sha256>) -> Result<Option<Contents>> {
        let contents = self.read()?;
        let why = match (expected, contents.as_ref().map(Contents::sha256)) {
            (Some(_), None) => GONE.to_owned(),
            (Some(expected), Some(found)) if found != expected => {
                format!("has changed: its SHA-256 is {found}, not {expected}")
            }
            _ => return Ok(contents),
        };
        Err(self.resolved.path.error(Code::Conflict, why))
    }

    /// Checks the hash, if one is given. Otherwise the file is not read, and may be of any size.
    pub(super) fn expect(&mut self, expected: Option<Sha256>) -> Result<()> {
        if expected.is_some() { self.read_expecting(expected).map(drop) } else { Ok(()) }
    }

    /// Checks a file that is to be moved or removed. It must exist, and not be named by a symlink.
    pub(super) fn expect_removable(&mut self, expected: Option<Sha256>) -> Result<()> {
        if self.resolved.is_link {
            let file = self.resolved.names.join("/");
            let why = format!("is a symlink to {}, and either could be meant", Quoted(&file));
            let advice = "Name the file itself. Symlinks cannot be moved or removed.";
            return Err(self.resolved.path.invalid(why).with_next_step(advice));
        }
        if !self.exists() {
            // The caller may be repeating a change that was made but not synced, and will rely on it.
            let ResolvedPath { dir, path, .. } = &self.resolved;
            sync_ancestor(Ok(&**dir)).map_err(io_error("sync the folder of", path.as_str()))?;
        }
        self.expect(expected)?;
        if self.exists() { Ok(()) } else { Err(self.not_found()) }
    }

    pub(super) fn assume_absent(&mut self) {
        self.precondition = Precondition::Absent;
    }

    /// Whether both names are of one file.
    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        let [mine, theirs] = [self, other].map(|it| it.resolved.metadata.as_ref().map(file_id));
        mine.is_some() && mine == theirs
    }

    /// Whether both paths are spellings of one name, where [`is_same_file`](Self::is_same_file) also
    /// holds for two hard links.
    pub(super) fn is_same_entry(&self, other: &Self) -> bool {
        let has_one_name = self.resolved.metadata.as_ref().is_some_and(|file| file.nlink() == 1);
        self.is_same_file(other) && (has_one_name || self.resolved.key == other.resolved.key)
    }

    /// Looks again, and fails if somebody who ignores the lease has undone what was assumed.
    pub(super) fn confirm(&self, root: &Root, limit: &TimeLimit) -> Result<()> {
        let (then, now) =
            (&self.resolved, Self::find_writable(root, &self.resolved.path, limit)?.resolved);
        let folder = |resolved: &ResolvedPath| {
            let metadata = resolved.dir.dir_metadata();
            metadata.map(|it| file_id(&it)).map_err(io_error("inspect", then.path.as_str()))
        };
        let state = |file: &Metadata| (file_id(file), file.len(), file.modified().ok());
        let holds = match &self.precondition {
            Precondition::None => true,
            Precondition::Absent => now.metadata.is_none(),
            Precondition::Unchanged { metadata, .. } => {
                now.metadata.as_ref().map(state) == Some(state(metadata))
            }
        };
        // Missing folders may have been made meanwhile, by a change to another file in them.
        let is_in_place = now.spelled == then.spelled
            && (!then.missing_folders().is_empty() || folder(&now)? == folder(then)?);
        if holds && is_in_place {
            return Ok(());
        }
        Err(then.path.error(Code::Conflict, "was changed meanwhile by somebody without its lease"))
    }

    pub(super) fn not_found(&self) -> Error {
        let why =
            if self.resolved.is_link { "is a symlink to a missing file" } else { "does not exist" };
        self.resolved.path.error(Code::NotFound, why)
    }
}

fn check_not_a_folder(resolved: &ResolvedPath) -> Result<()> {
    if resolved.names_a_folder {
        return Err(resolved.path.invalid("ends in a slash, so it names a folder and not a file"));
    }
    Ok(())
}

fn check_regular(path: &UserPath, metadata: &Metadata) -> Result<()> {
    match metadata {
        file if file.is_file() => Ok(()),
        folder if folder.is_dir() => Err(path.invalid("is a folder, not a file")),
        _ => Err(path.invalid("is a pipe, a socket or a device, not a regular file")),
    }
}

pub(super) fn check_size(path: &UserPath, size: u64) -> Result<usize> {
    let size = usize::try_from(size).ok().filter(|&size| size <= FILE_BYTES.max);
    size.ok_or_else(|| FILE_BYTES.exceeded(&format!("the file {path}")))
}
