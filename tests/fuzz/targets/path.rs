//! Any path into a tree full of symlinks, against where the kernel says that it leads.
#![no_main]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use leasehold::{Code, Files, Key, LockManager};
use tempfile::TempDir;

/// The tree lies this deep in its temporary folder, and no path may climb more often.
const DEPTH: usize = 8;

/// Names are single letters, so that the fuzzer soon finds them. Each file holds its own path.
struct Tree {
    files: Files,
    /// Holds the root `r`, and all that is outside it.
    top: PathBuf,
    root: PathBuf,
    _folder: TempDir,
}

static TREE: LazyLock<Tree> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let top = folder.path().canonicalize().unwrap().join(["t"; DEPTH].join("/"));
    for file in ["r/f", "r/d/f", "r/d/d/f", "r/D/É", "rr/f", "f", "d/f"].map(|it| top.join(it)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, file.as_os_str().as_bytes()).unwrap();
    }
    let inside = [("r/a", "d/d"), ("r/b", "a/f"), ("r/c", "."), ("r/l", "l"), ("r/m", "d/new")];
    let upward = [("r/u", ".."), ("r/d/u", ".."), ("r/o", "../f"), ("r/e", "../r/d")];
    for (link, to) in inside.into_iter().chain(upward).chain([("a", "r"), ("d/a", "../r/d")]) {
        symlink(to, top.join(link)).unwrap();
    }
    for (link, to) in [("r/g", "r/d"), ("r/h", "d"), ("r/i", "a/f"), ("r/j", "new")] {
        symlink(top.join(to), top.join(link)).unwrap();
    }
    let files = Files::open(top.join("a"), &LockManager::new()).wait().unwrap();
    Tree { files, root: top.join("r"), top, _folder: folder }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Tree { files, top, root, .. } = &*TREE;
    let climbs = input.split(|&byte| byte == b'/').filter(|name| matches!(*name, b".." | b"u"));
    if climbs.count() > DEPTH {
        return;
    }
    // An absolute path starts at the top of the tree.
    let prefix = if input.starts_with(b"/") { top.as_os_str().as_bytes() } else { b"" };
    let path = PathBuf::from(OsStr::from_bytes(&[prefix, input].concat()));

    let (key, read) = (files.key(&path).wait(), files.read(&path).wait());
    for error in key.as_ref().err().into_iter().chain(read.as_ref().err()) {
        use Code::{InvalidInput, LimitExceeded, NotFound, OutsideRoot};
        assert!(matches!(error.code(), InvalidInput | LimitExceeded | NotFound | OutsideRoot));
        assert!(!error.to_string().contains(char::is_control));
    }
    let read = read.ok().map(|file| PathBuf::from(OsStr::from_bytes(file.bytes())));
    if let Some(file) = &read {
        assert_eq!(key.as_ref().ok(), Some(&key_of(file.strip_prefix(root).unwrap())));
    }
    if let Ok(key) = &key {
        assert_eq!(&Key::new(key).unwrap(), key);
        // Below a missing folder no name is a symlink, so only the spelling counts.
        let again = |text: &str| files.key(format!("new/{text}")).wait().ok();
        if let Some(again) = again(key.as_str()) {
            assert_eq!(again.as_str(), format!("new/{key}"), "a key is its own key");
        }
    }

    let Ok(real) = fs::canonicalize(root.join(&path)) else { return };
    match (real.strip_prefix(root), key) {
        (Ok(inside), Ok(key)) => {
            assert_eq!(key, key_of(inside));
            assert_eq!(read.as_ref(), real.is_file().then_some(&real));
        }
        (Ok(_), Err(error)) if real == *root => assert_eq!(error.code(), Code::InvalidInput),
        (Err(_), Err(error)) if error.code() == Code::OutsideRoot => {}
        // Leaving the root counts as a symlink does, so the kernel's limit of 40 comes later.
        (_, Err(error)) if error.to_string().contains("too many") && input.len() > 40 => {}
        (_, key) => panic!("{path:?} is {real:?}, but gave {key:?}"),
    }
});

fn key_of(inside: &Path) -> Key {
    Key::new(inside.to_str().unwrap().to_lowercase()).unwrap()
}
