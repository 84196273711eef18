//! The files that must not even be opened: databases, and this crate's own files.
//!
//! Closing any descriptor of a file drops all of its process's POSIX locks on it, which is how
//! SQLite keeps writers apart. So everything here is decided from names and metadata.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use cap_fs_ext::{DirExt, MetadataExt};
use cap_std::fs::{Dir, Metadata};

use super::path::{ResolvedPath, Root};
use crate::database::open_files::{LOCKS_SUFFIX, SIDE_SUFFIXES, locate, open_files};
use crate::error::Result;
use crate::fs::atomic::{io_error, is_reserved};
use crate::fs::spelling::fold;
use crate::fs::sys::file_id;
use crate::rt::TimeLimit;

pub(super) fn check(root: &Root, resolved: &ResolvedPath, limit: &TimeLimit) -> Result<()> {
    let to_error = io_error("inspect", resolved.path.as_str());
    let why = if resolved.names.iter().any(|name| is_reserved(name.as_ref())) {
        "has a name that is kept for lock files and temporary files"
    } else if is_database(&resolved.dir, resolved.name_in_dir()).map_err(&to_error)? {
        "is part of a database"
    } else if is_hard_link_to_ours(root, resolved, limit)? {
        "is a hard link to part of a database, a lock file or a temporary file"
    } else {
        return Ok(());
    };
    Err(resolved.path.invalid(why).with_next_step("Leave it alone: it cannot be read or changed."))
}

/// Whether `name` is a database or one of its side files, which need not exist yet.
fn is_database(dir: &Dir, name: &str) -> io::Result<bool> {
    let side_of = name.rsplit_once('-').filter(|(_, end)| {
        SIDE_SUFFIXES.iter().any(|suffix| suffix.strip_prefix('-') == Some(&fold(end)))
    });
    let open = open_files();
    for name in [name].into_iter().chain(side_of.map(|(database, _)| database)) {
        if inspect(dir, format!("{name}{LOCKS_SUFFIX}"))?.is_some() {
            return Ok(true);
        }
        // A database that this process has open is known under any name, even if somebody has
        // removed its folder of locks.
        if !open.is_empty()
            && let Some(file) = inspect(dir, name)?
            && open.iter().any(|database| is_still(&database.metadata, &file))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether `now` is the file that `then` was. A database that has been deleted stays listed for a
/// moment after it closes, and a new file can be given its inode in that time.
fn is_still(then: &Metadata, now: &Metadata) -> bool {
    let created = then.created().ok().zip(now.created().ok());
    file_id(then) == file_id(now) && created.is_none_or(|(then, now)| then == now)
}

/// A file does not list its other names, so this looks wherever the crate's files are known to be.
fn is_hard_link_to_ours(root: &Root, resolved: &ResolvedPath, limit: &TimeLimit) -> Result<bool> {
    let Some(file) = resolved.metadata.as_ref().filter(|file| file.nlink() > 1) else {
        return Ok(false);
    };
    let to_error = io_error("inspect", resolved.path.as_str());
    for database in open_files() {
        if let Ok((folder, name)) = locate(&database.path)
            && is_part_of(&folder, name, file).map_err(&to_error)?
        {
            return Ok(true);
        }
    }
    for dir in [&resolved.dir, &root.dir] {
        for entry in dir.entries().map_err(&to_error)? {
            limit.check("the disk")?;
            if entry.and_then(|it| is_ours(dir, &it.file_name(), file)).map_err(&to_error)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Whether `name` is one of the crate's files or folders, and `file` belongs to it.
fn is_ours(dir: &Dir, name: &OsStr, file: &Metadata) -> io::Result<bool> {
    match name.to_str().and_then(|name| name.strip_suffix(LOCKS_SUFFIX)) {
        Some(database) => is_part_of(dir, database.as_ref(), file),
        None => Ok(is_reserved(name) && is_or_holds(dir, name.as_ref(), file)?),
    }
}

fn is_part_of(dir: &Dir, database: &Path, file: &Metadata) -> io::Result<bool> {
    for suffix in ["", LOCKS_SUFFIX].into_iter().chain(SIDE_SUFFIXES) {
        let mut name = database.as_os_str().to_owned();
        name.push(suffix);
        if is_or_holds(dir, name.as_ref(), file)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether `name` is `file`, or a folder that has it as an entry.
fn is_or_holds(dir: &Dir, name: &Path, file: &Metadata) -> io::Result<bool> {
    let is_file = |other: Option<Metadata>| other.is_some_and(|it| file_id(&it) == file_id(file));
    match inspect(dir, name)? {
        Some(folder) if folder.is_dir() => {
            let folder = dir.open_dir_nofollow(name)?;
            for entry in folder.entries()? {
                if is_file(inspect(&folder, entry?.file_name())?) {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        other => Ok(is_file(other)),
    }
}

/// A name that a suffix has made too long is as absent as any other.
fn inspect(dir: &Dir, name: impl AsRef<Path>) -> io::Result<Option<Metadata>> {
    use io::ErrorKind::{InvalidFilename, NotFound};
    match dir.symlink_metadata(name) {
        Err(error) if matches!(error.kind(), NotFound | InvalidFilename) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(all(test, not(leasehold_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_file_is_known_and_a_later_file_with_its_inode_is_not() {
        let folder = tempfile::TempDir::new().unwrap();
        let dir = Dir::open_ambient_dir(&folder, cap_std::ambient_authority()).unwrap();
        let create = |name| dir.write(name, "").and_then(|()| dir.symlink_metadata(name)).unwrap();
        let first = create("first");
        dir.rename("first", &dir, "renamed").unwrap();
        assert!(is_still(&first, &dir.symlink_metadata("renamed").unwrap()));

        // A file system that keeps no time of creation cannot tell the two apart.
        let Ok(created) = first.created() else { return };
        while create("tick").created().unwrap() == created {
            dir.remove_file("tick").unwrap();
        }
        dir.remove_file("renamed").unwrap();
        assert!(!is_still(&first, &create("later")));
    }
}
