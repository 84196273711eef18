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
use unicode_normalization::UnicodeNormalization;

use crate::bounds::{KEY_BYTES, KEY_SEGMENTS};
use crate::error::{Code, Error, Quoted, Result};
use crate::fs::atomic::{if_present, io_error};
use crate::fs::sys::MAX_SYMLINKS;
use crate::key::Key;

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
    /// The names that lead there from the root. None is a symlink, and there is at least one.
    pub(super) names: Vec<String>,
    /// The last folder on the way that exists, and how many of `names` lead to it.
    pub(super) dir: Arc<Dir>,
    depth: usize,
    /// What is there, if anything.
    pub(super) metadata: Option<Metadata>,
    /// Whether the path's own last name is a symlink.
    pub(super) is_link: bool,
}

impl ResolvedPath {
    pub(super) fn name(&self) -> &str {
        &self.names[self.names.len() - 1]
    }

    /// The name in `dir` that is the last name, or the first missing folder.
    pub(super) fn name_in_dir(&self) -> &str {
        &self.names[self.depth]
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
}

impl Root {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let path = fs::canonicalize(path)?;
            let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
            Ok(Self { dir: Arc::new(dir), path })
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

    pub(super) fn resolve(&self, path: &UserPath) -> Result<ResolvedPath> {
        let to_error = io_error("look up", path.as_str());
        let mut walk =
            PathWalk { root: self, path, names: vec![], dirs: vec![], remaining: vec![] };
        walk.prepend(Path::new(path.as_str()))?;
        let (mut jumps, mut is_link) = (0, false);
        let mut metadata = None;
        while let Some(name) = walk.remaining.pop() {
            metadata = None;
            if name == ".." {
                jumps += usize::from(walk.climb()?);
            } else {
                metadata = walk.inspect(&name)?;
                match &metadata {
                    Some(link) if link.is_symlink() => {
                        is_link |= walk.remaining.is_empty();
                        jumps += 1;
                        metadata = None;
                        walk.prepend(&walk.dir().read_link_contents(&name).map_err(&to_error)?)?;
                    }
                    Some(folder) if folder.is_dir() => {
                        let dir = walk.dir().open_dir_nofollow(&name).map_err(&to_error)?;
                        walk.dirs.push(Arc::new(dir));
                        walk.names.push(name);
                    }
                    Some(_) if !walk.remaining.is_empty() => {
                        let why = format!("leads through {}, which is not a folder", Quoted(&name));
                        return Err(path.invalid(why));
                    }
                    _ => walk.names.push(name),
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
            metadata,
            is_link,
        })
    }

    /// The rest of an absolute path, from where it first comes into the root.
    fn strip_root(&self, absolute: &Path) -> Option<PathBuf> {
        if let Ok(rest) = absolute.strip_prefix(&self.path) {
            return Some(rest.to_owned());
        }
        // The root has other spellings if a symlink leads to it.
        let (mut outside, mut rest) = (PathBuf::new(), absolute.components());
        loop {
            outside.push(rest.next()?);
            if let Ok(inside) = fs::canonicalize(&outside).ok()?.strip_prefix(&self.path) {
                return Some(inside.join(rest));
            }
        }
    }
}

struct PathWalk<'a> {
    root: &'a Root,
    path: &'a UserPath,
    names: Vec<String>,
    /// One for each of the first `names` that is a folder.
    dirs: Vec<Arc<Dir>>,
    /// The names still to be walked, the next one last.
    remaining: Vec<String>,
}

impl PathWalk<'_> {
    fn dir(&self) -> &Arc<Dir> {
        self.dirs.last().unwrap_or(&self.root.dir)
    }

    fn inspect(&self, name: &str) -> Result<Option<Metadata>> {
        if name.len() > NAME_BYTES {
            let why = format!("has a name of more than {NAME_BYTES} bytes");
            return Err(self.path.error(Code::LimitExceeded, why).with_next_step("Shorten it."));
        }
        if self.dirs.len() < self.names.len() {
            return Ok(None);
        }
        if_present(self.dir().symlink_metadata(name))
            .map_err(io_error("look up", self.path.as_str()))
    }

    /// Puts `way` before the remaining names. An absolute `way` starts the walk again.
    fn prepend(&mut self, way: &Path) -> Result<()> {
        let mut way = way.to_owned();
        if matches!(way.components().next(), Some(Component::RootDir | Component::Prefix(_))) {
            way.extend(self.remaining.drain(..).rev());
            let outside = || self.path.error(Code::OutsideRoot, "leads out of the root folder");
            way = self.root.strip_root(&way).ok_or_else(outside)?;
            self.names.clear();
            self.dirs.clear();
        }
        for name in way.components().rev().filter(|name| *name != Component::CurDir) {
            let unreadable = || self.path.invalid("leads to a name that is not UTF-8");
            self.remaining.push(name.as_os_str().to_str().ok_or_else(unreadable)?.to_owned());
        }
        Ok(())
    }

    /// Goes up one folder, and tells whether that left the root, which counts like a symlink.
    fn climb(&mut self) -> Result<bool> {
        let leaves = self.names.pop().is_none();
        self.dirs.truncate(self.names.len());
        if leaves {
            self.prepend(self.root.path.parent().unwrap_or(&self.root.path))?;
        }
        Ok(leaves)
    }
}

/// One form for all the texts that some file system takes for the same name.
pub(super) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Upper case joins "ß" with "ss" and "ς" with "σ". Only lower case leads there from "ẞ".
    let upper = text.nfd().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).nfc().collect()
}
