//! Resolving a path, as a caller spelled it, to the one file or folder in the root that it means.
//!
//! The walk opens one folder at a time and follows each symlink by hand, so the kernel never follows
//! one for it, and no open folder lies outside the root.

use std::fmt::{self, Display};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};

use crate::bounds::{KEY_BYTES, KEY_SEGMENTS};
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::atomic::io_error;
use crate::fs::spelling::{self, fold};
use crate::fs::sys::{self, MAX_SYMLINKS};
use crate::key::Key;
use crate::rt::TimeLimit;
use crate::unexpanded;

const NAME_BYTES: usize = 255;

/// A path as the caller gave it, which is how errors name it.
#[derive(Clone, Debug)]
pub(super) struct UserPath(Arc<str>);

impl UserPath {
    pub(super) fn new(path: &Path) -> Result<Self> {
        KEY_BYTES.check("a path", path.as_os_str().len())?;
        let user_path = Self(path.to_string_lossy().into());
        match path.to_str() {
            None => Err(user_path.invalid("is not UTF-8")),
            Some("") => Err(user_path.invalid("is an empty path")),
            Some(text) if text.contains('\0') => Err(user_path.invalid("holds a NUL character")),
            Some(_) => Ok(user_path),
        }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn error(&self, code: Code, why: impl Display) -> Error {
        Error::new(code, format!("{self} {why}"))
    }

    pub(super) fn invalid(&self, why: impl Display) -> Error {
        self.error(Code::InvalidInput, why)
    }
}

impl Display for UserPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.0).fmt(f)
    }
}

/// Where a path led when it was resolved.
#[derive(Debug)]
pub(super) struct ResolvedPath {
    pub(super) path: UserPath,
    pub(super) key: Key,
    /// The names that lead there from the root, as they are stored. None is a symlink, and there is at
    /// least one.
    pub(super) names: Vec<String>,
    /// The same names, as the path and its symlinks spell them.
    pub(super) spelled: Vec<String>,
    /// The last folder on the way that exists, and how many of `names` lead to it.
    pub(super) dir: Arc<Dir>,
    depth: usize,
    /// What is there, if anything.
    pub(super) metadata: Option<Metadata>,
    /// Whether the path's own last name is a symlink.
    pub(super) is_link: bool,
    /// Whether the path, or the symlink at its end, ends in a slash or the like.
    pub(super) names_a_folder: bool,
}

impl ResolvedPath {
    pub(super) fn name(&self) -> &str {
        &self.names[self.names.len() - 1]
    }

    /// Every key under which somebody may have claimed this path. The first is [`key`](Self::key), and
    /// the others are its names as they are stored and as they were spelled, if those differ.
    pub(super) fn keys(&self) -> Vec<Key> {
        let mut keys = vec![self.key.clone()];
        // A spelling that is too long for a key cannot have been claimed.
        for key in [&self.names, &self.spelled].into_iter().flat_map(|it| Key::new(it.join("/"))) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }

    /// The name in `dir` that is the last name, or the first missing folder.
    pub(super) fn name_in_dir(&self) -> &str {
        &self.names[self.depth]
    }

    /// The folders that lead from the root to `dir`.
    pub(super) fn existing_folders(&self) -> &[String] {
        &self.names[..self.depth]
    }

    /// The folders between `dir` and the last name, which do not exist.
    pub(super) fn missing_folders(&self) -> &[String] {
        &self.names[self.depth..self.names.len() - 1]
    }
}

/// The folder that nothing may leave.
#[derive(Debug)]
pub(super) struct Root {
    pub(super) dir: Arc<Dir>,
    /// Absolute, and with no symlink in it.
    pub(super) path: PathBuf,
    /// Absolute, and otherwise as it was given.
    as_given: PathBuf,
}

impl Root {
    pub(super) fn open(path: &Path) -> Result<Self> {
        unexpanded::check_path(path)?;
        let open = || {
            let (path, as_given) = (fs::canonicalize(path)?, std::path::absolute(path)?);
            let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
            Ok(Self { dir: Arc::new(dir), path, as_given })
        };
        open().map_err(|cause: io::Error| {
            let code = match cause.kind() {
                io::ErrorKind::NotFound => Code::NotFound,
                io::ErrorKind::NotADirectory | io::ErrorKind::InvalidInput => Code::InvalidInput,
                _ => Code::Storage,
            };
            let path = path.to_string_lossy();
            Error::caused(code, format_args!("cannot open the folder {}", Quoted(&path)), cause)
        })
    }

    pub(super) fn resolve(&self, path: &UserPath, limit: &TimeLimit) -> Result<ResolvedPath> {
        let to_error = io_error("look up", path.as_str());
        let (names, spelled, dirs, remaining) = Default::default();
        let mut walk = PathWalk { root: self, path, names, spelled, dirs, remaining };
        walk.prepend(Path::new(path.as_str()))?;
        let (mut jumps, mut is_link) = (0, false);
        let mut names_a_folder = spelling::names_a_folder(path.as_str().as_ref());
        let mut metadata = None;
        while let Some(spelled) = walk.remaining.pop() {
            metadata = None;
            if spelled == ".." {
                jumps += usize::from(walk.climb()?);
            } else {
                let (stored, found) = walk.inspect(&spelled, limit)?.unzip();
                let name = stored.unwrap_or_else(|| spelled.clone());
                metadata = found;
                match &metadata {
                    Some(link) if link.is_symlink() => {
                        let target = walk.dir().read_link_contents(&name).map_err(&to_error)?;
                        if walk.remaining.is_empty() {
                            is_link = true;
                            names_a_folder |= spelling::names_a_folder(&target);
                        }
                        jumps += 1;
                        metadata = None;
                        walk.prepend(&target)?;
                    }
                    Some(folder) if folder.is_dir() => {
                        let dir = walk.dir().open_dir_nofollow(&name).map_err(&to_error)?;
                        walk.dirs.push(Arc::new(dir));
                        walk.push(name, spelled);
                    }
                    Some(_) if !walk.remaining.is_empty() => {
                        let why = format!("leads through {}, which is not a folder", Quoted(&name));
                        return Err(path.invalid(why));
                    }
                    _ => walk.push(name, spelled),
                }
            }
            KEY_SEGMENTS.check("a path", walk.names.len())?;
            if jumps > MAX_SYMLINKS {
                return Err(path.invalid("leads through too many symlinks, or a loop of them"));
            }
        }
        if walk.names.is_empty() {
            return Err(path
                .invalid("is the root folder itself")
                .with_next_step("Name a file or a folder inside the root."));
        }
        let existing = walk.names.len().min(walk.dirs.len() + usize::from(metadata.is_some()));
        spelling::restore_case(&self.path, &mut walk.names[..existing]);
        if walk.dirs.len() == walk.names.len()
            && let Some(folder) = walk.dirs.pop()
        {
            metadata = Some(folder.dir_metadata().map_err(&to_error)?);
        }
        Ok(ResolvedPath {
            path: path.clone(),
            key: Key::new(fold(&walk.names.join("/")))?,
            dir: Arc::clone(walk.dir()),
            depth: walk.dirs.len(),
            names: walk.names,
            spelled: walk.spelled,
            metadata,
            is_link,
            names_a_folder,
        })
    }
}

struct PathWalk<'a> {
    root: &'a Root,
    path: &'a UserPath,
    names: Vec<String>,
    spelled: Vec<String>,
    /// One for each of the first `names` that is a folder.
    dirs: Vec<Arc<Dir>>,
    /// The names still to be walked, the next one last.
    remaining: Vec<String>,
}

impl PathWalk<'_> {
    fn dir(&self) -> &Arc<Dir> {
        self.dirs.last().unwrap_or(&self.root.dir)
    }

    fn push(&mut self, name: String, spelled: String) {
        self.names.push(name);
        self.spelled.push(spelled);
    }

    /// Goes back to the first `depth` names.
    fn truncate(&mut self, depth: usize) {
        self.names.truncate(depth);
        self.spelled.truncate(depth);
        self.dirs.truncate(depth);
    }

    /// Checks the next name, and gives what is stored under it.
    fn inspect(&self, name: &str, limit: &TimeLimit) -> Result<Option<(String, Metadata)>> {
        if name.len() > NAME_BYTES {
            let why = format!("has a name of more than {NAME_BYTES} bytes");
            return Err(self.path.error(Code::LimitExceeded, why).with_next_step("Shorten it."));
        }
        spelling::check_name(name)?;
        if self.dirs.len() == self.names.len()
            && let Some(found) = spelling::find(self.dir(), name, self.path.as_str(), limit)?
        {
            return Ok(Some(found));
        }
        if !Path::new(self.path.as_str()).starts_with(".") {
            let advice =
                "Give the path that it stands for. To mean that very name, start with `./`.";
            unexpanded::check_name(name, !self.remaining.is_empty())
                .map_err(|error| error.with_next_step(advice))?;
        }
        Ok(None)
    }

    /// Puts `way` before the remaining names. An absolute `way` starts the walk again.
    fn prepend(&mut self, way: &Path) -> Result<()> {
        let mut way = way.to_owned();
        if matches!(way.components().next(), Some(Component::RootDir | Component::Prefix(_))) {
            way.extend(self.remaining.drain(..).rev());
            let outside = || self.path.error(Code::OutsideRoot, "leads out of the root folder");
            way =
                sys::strip_root(&way, &self.root.path, &self.root.as_given).ok_or_else(outside)?;
            self.truncate(0);
        }
        for name in way.components().rev().filter(|name| *name != Component::CurDir) {
            let unreadable = || self.path.invalid("leads to a name that is not UTF-8");
            self.remaining.push(name.as_os_str().to_str().ok_or_else(unreadable)?.to_owned());
        }
        Ok(())
    }

    /// Goes up one folder, and tells whether that left the root, which counts like a symlink.
    fn climb(&mut self) -> Result<bool> {
        let leaves = self.names.is_empty();
        self.truncate(self.names.len().saturating_sub(1));
        if leaves {
            self.prepend(self.root.path.parent().unwrap_or(&self.root.path))?;
        }
        Ok(leaves)
    }
}
