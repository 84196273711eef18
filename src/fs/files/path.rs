//! From a path as somebody spelled it to the one place in the root that it means.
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
use crate::fs::atomic::{MOST_LINKS, failed, if_present};
use crate::key::Key;

const NAME_BYTES: usize = 255;

/// A path as the caller gave it, which is how errors name it.
#[derive(Clone, Debug)]
pub(super) struct Spelling(Arc<str>);

impl Spelling {
    pub(super) fn new(path: &Path) -> Result<Self> {
        KEY_BYTES.check("a path", path.as_os_str().len())?;
        let spelling = Self(path.to_string_lossy().into());
        match path.to_str() {
            None => Err(spelling.invalid("is not UTF-8")),
            Some("") => Err(spelling.invalid("is an empty path")),
            Some(text) if text.contains('\0') => Err(spelling.invalid("holds a NUL character")),
            Some(_) => Ok(spelling),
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

impl Display for Spelling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.0).fmt(f)
    }
}

/// Where a path led when it was resolved.
#[derive(Debug)]
pub(super) struct Place {
    pub(super) path: Spelling,
    pub(super) key: Key,
    /// The way from the root, with no symlink in it. Never empty.
    pub(super) names: Vec<String>,
    /// The last folder on the way that exists, and how many of `names` lead to it.
    pub(super) dir: Arc<Dir>,
    depth: usize,
    /// What is there, if anything.
    pub(super) metadata: Option<Metadata>,
    /// Whether the path's own last name is a symlink.
    pub(super) is_link: bool,
}

impl Place {
    pub(super) fn name(&self) -> &str {
        &self.names[self.names.len() - 1]
    }

    /// The name in `dir` that is, or leads to, the place.
    pub(super) fn name_in_dir(&self) -> &str {
        &self.names[self.depth]
    }

    /// The folders between `dir` and the place, which do not exist.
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

    pub(super) fn resolve(&self, path: &Spelling) -> Result<Place> {
        let fault = failed("look up", path.as_str());
        let mut walk = Walk { root: self, path, names: vec![], dirs: vec![], ahead: vec![] };
        walk.turn_to(Path::new(path.as_str()))?;
        let (mut detours, mut is_link) = (0, false);
        let mut metadata = None;
        while let Some(name) = walk.ahead.pop() {
            metadata = None;
            if name == ".." {
                detours += usize::from(walk.climb()?);
            } else {
                metadata = walk.look_at(&name)?;
                match &metadata {
                    Some(link) if link.is_symlink() => {
                        is_link |= walk.ahead.is_empty();
                        detours += 1;
                        metadata = None;
                        walk.turn_to(&walk.dir().read_link_contents(&name).map_err(&fault)?)?;
                    }
                    Some(folder) if folder.is_dir() => {
                        let dir = walk.dir().open_dir_nofollow(&name).map_err(&fault)?;
                        walk.dirs.push(Arc::new(dir));
                        walk.names.push(name);
                    }
                    Some(_) if !walk.ahead.is_empty() => {
                        let why = format!("leads through {}, which is not a folder", Quoted(&name));
                        return Err(path.invalid(why));
                    }
                    _ => walk.names.push(name),
                }
            }
            KEY_SEGMENTS.check("a path", walk.names.len())?;
            if detours > MOST_LINKS {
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
            metadata = Some(folder.dir_metadata().map_err(&fault)?);
        }
        Ok(Place {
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
    fn entry(&self, absolute: &Path) -> Option<PathBuf> {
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

struct Walk<'a> {
    root: &'a Root,
    path: &'a Spelling,
    names: Vec<String>,
    /// One for each of the first `names` that is a folder.
    dirs: Vec<Arc<Dir>>,
    /// The names still to be walked, the next one last.
    ahead: Vec<String>,
}

impl Walk<'_> {
    fn dir(&self) -> &Arc<Dir> {
        self.dirs.last().unwrap_or(&self.root.dir)
    }

    fn look_at(&self, name: &str) -> Result<Option<Metadata>> {
        if name.len() > NAME_BYTES {
            let why = format!("has a name of more than {NAME_BYTES} bytes");
            return Err(self.path.error(Code::LimitExceeded, why).with_next_step("Shorten it."));
        }
        if self.dirs.len() < self.names.len() {
            return Ok(None);
        }
        if_present(self.dir().symlink_metadata(name)).map_err(failed("look up", self.path.as_str()))
    }

    /// Puts `way` before what is still ahead.
    fn turn_to(&mut self, way: &Path) -> Result<()> {
        let mut way = way.to_owned();
        if matches!(way.components().next(), Some(Component::RootDir | Component::Prefix(_))) {
            way.extend(self.ahead.drain(..).rev());
            let outside = || self.path.error(Code::OutsideRoot, "leads out of the root folder");
            way = self.root.entry(&way).ok_or_else(outside)?;
            self.names.clear();
            self.dirs.clear();
        }
        for name in way.components().rev().filter(|name| *name != Component::CurDir) {
            let unreadable = || self.path.invalid("leads to a name that is not UTF-8");
            self.ahead.push(name.as_os_str().to_str().ok_or_else(unreadable)?.to_owned());
        }
        Ok(())
    }

    /// Goes up one folder, and tells whether that took a detour outside the root.
    fn climb(&mut self) -> Result<bool> {
        let leaves = self.names.pop().is_none();
        self.dirs.truncate(self.names.len());
        if leaves {
            self.turn_to(self.root.path.parent().unwrap_or(&self.root.path))?;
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
