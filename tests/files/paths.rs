//! Where a path leads, and what may be there.

use std::fs;
use std::path::PathBuf;
#[cfg(unix)]
use std::{
    ffi::OsStr, os::unix::ffi::OsStrExt, os::unix::fs::symlink, os::unix::net::UnixListener,
};

use leasehold::Code;

use crate::support::code;
use crate::{Tree, assert_all_fail, names_in};

#[cfg(unix)]
#[test]
fn every_spelling_reaches_one_file_and_one_key() {
    let tree = Tree::new();
    tree.put("src/deep/a.rs", "");
    tree.link("relative", "src/deep/a.rs");
    tree.link("absolute", tree.path("src/deep/a.rs"));
    tree.link("chained", "./absolute");
    tree.link("folder", "src/deep/");
    tree.link("src/up", "..");
    tree.link("round", "../root/src");
    let alias = tree.outside.path().join("alias");
    symlink(&tree.root, &alias).unwrap();
    tree.link("aliased", alias.join("src"));

    let relative = [
        "src/deep/a.rs",
        "./src//deep/./a.rs",
        "src/missing/../deep/a.rs",
        "relative",
        "absolute",
        "chained",
        "folder/a.rs",
        "folder/../deep/a.rs",
        "src/up/src/deep/a.rs",
        "round/deep/a.rs",
        "aliased/deep/a.rs",
        "../root/src/deep/a.rs",
    ];
    let through_alias = leasehold::Files::open(&alias, &tree.locks).wait().unwrap();
    let mut appended = 0;
    for files in [&tree.files, &through_alias] {
        for base in [&PathBuf::new(), &tree.root, &alias] {
            for path in relative.map(|path| base.join(path)) {
                assert_eq!(files.key(&path).wait().unwrap().as_str(), "src/deep/a.rs", "{path:?}");
                files.append(&path, "x").wait().unwrap();
                appended += 1;
                assert_eq!(files.read(&path).wait().unwrap().bytes().len(), appended);
            }
        }
    }
    for link in ["relative", "absolute", "chained", "folder"] {
        assert!(tree.path(link).is_symlink());
    }
    assert_eq!(tree.files.key("folder").wait().unwrap().as_str(), "src/deep");
    assert_eq!(tree.files.key("folder/..").wait().unwrap().as_str(), "src");
}

#[test]
fn keys_ignore_case_and_unicode_form() {
    let Tree { files, .. } = &Tree::new();
    let key = |path: &str| files.key(path).wait().unwrap();
    let families: [&[&str]; 5] = [
        &["Docs/README.md", "docs/readme.MD"],
        &["caf\u{e9}", "cafe\u{301}", "CAF\u{c9}", "CAFE\u{301}"],
        &["straße", "STRASSE", "STRA\u{1e9e}E", "ſtrasse"],
        &["ΟΔΟΣ", "οδος", "οδοσ"],
        &["\u{d55c}", "\u{1112}\u{1161}\u{11ab}"],
    ];
    for family in families {
        let first = key(family[0]);
        assert!(family.iter().all(|path| key(path) == first), "{family:?}");
        assert_eq!(key(first.as_str()), first);
    }
    assert_ne!(key("cafe"), key("café"));
}

#[test]
fn nothing_outside_the_root_is_touched() {
    let tree = Tree::new();
    let outside = tree.outside.path();
    fs::write(outside.join("secret"), "old").unwrap();
    fs::create_dir(outside.join("root2")).unwrap();
    tree.put("src/a", "");
    #[cfg(unix)]
    {
        tree.link("relative", "../secret");
        tree.link("absolute", outside.join("secret"));
        tree.link("dangling", "../new");
        tree.link("folder", "..");
    }
    let relative = [
        "..",
        "../secret",
        "../new/file",
        "../root2/a",
        "src/../../secret",
        "missing/../../secret",
        #[cfg(unix)]
        "relative",
        #[cfg(unix)]
        "absolute",
        #[cfg(unix)]
        "dangling",
        #[cfg(unix)]
        "folder/secret",
    ];
    let absolute = [outside.join("secret"), outside.join("root2/a"), tree.path("../secret")];
    for path in relative.map(PathBuf::from).into_iter().chain(absolute) {
        assert_all_fail(tree.every_call(&path), Code::OutsideRoot, "out of the root");
        assert_eq!(code(tree.files.key(&path).wait()), Code::OutsideRoot);
    }
    assert_eq!(names_in(outside), ["root", "root2", "secret"]);
    assert_eq!(fs::read(outside.join("secret")).unwrap(), b"old");
}

#[cfg(unix)]
#[test]
fn a_dangling_symlink_stays_and_its_target_is_created() {
    let tree = Tree::new();
    tree.link("link", "folder/target");
    assert_eq!(code(tree.files.read("link").wait()), Code::NotFound);
    tree.files.write("link", "new").wait().unwrap();
    assert!(tree.path("link").is_symlink());
    assert_eq!(tree.text("folder/target"), "new");
}

#[cfg(unix)]
#[test]
fn a_path_may_take_forty_symlinks_or_steps_out_of_the_root() {
    let tree = Tree::new();
    tree.put("0", "found");
    (1..=41).for_each(|n| tree.link(&n.to_string(), (n - 1).to_string()));
    for path in ["40", "../root/39"] {
        assert_eq!(tree.files.key(path).wait().unwrap().as_str(), "0");
    }
    for path in ["41", "../root/40"] {
        assert_all_fail(tree.every_call(path), Code::InvalidInput, "too many symlinks");
    }
}

#[cfg(unix)]
#[test]
fn a_symlink_is_neither_moved_nor_removed() {
    let tree = Tree::new();
    tree.put("folder/a", "kept");
    tree.link("link", "folder/a");
    let outcomes = vec![tree.files.remove("link").wait(), tree.files.rename("link", "b").wait()];
    assert_all_fail(outcomes, Code::InvalidInput, r#"symlink to "folder/a""#);
    assert_eq!(tree.text("link"), "kept");

    tree.link("way", "folder");
    tree.files.remove("way/a").wait().unwrap();
    assert_eq!(names_in(&tree.path("folder")), [""; 0]);
}

#[cfg(unix)]
#[test]
fn what_is_not_a_regular_file_is_refused_without_blocking() {
    let tree = Tree::new();
    tree.put("folder/file", "");
    assert!(
        std::process::Command::new("mkfifo").arg(tree.path("pipe")).status().unwrap().success()
    );
    let _socket = UnixListener::bind(tree.path("socket")).unwrap();
    tree.link("to-pipe", "pipe");
    tree.link("loop", "loop");
    let refusals = [
        ("pipe", "not a regular file"),
        ("to-pipe", "not a regular file"),
        ("socket", "not a regular file"),
        ("pipe/a", "not a folder"),
        ("folder/file/a", "not a folder"),
        ("folder/file/../file", "not a folder"),
        ("folder", "is a folder"),
        ("folder/", "is a folder"),
        (".", "root folder"),
        ("folder/..", "root folder"),
        ("loop", "loop"),
    ];
    for (path, why) in refusals {
        assert_all_fail(tree.every_call(path), Code::InvalidInput, why);
    }
    assert_all_fail(tree.every_change("new/"), Code::InvalidInput, "slash");
    for (root, refusal) in
        [("pipe", Code::InvalidInput), ("folder/file", Code::InvalidInput), ("no", Code::NotFound)]
    {
        assert_eq!(code(leasehold::Files::open(tree.path(root), &tree.locks).wait()), refusal);
    }
}

#[test]
fn a_malformed_path_is_refused_with_its_cause() {
    let tree = Tree::new();
    #[cfg(unix)]
    {
        let latin = OsStr::from_bytes(b"caf\xe9");
        tree.link("link", latin);
        assert_all_fail(tree.every_call(latin), Code::InvalidInput, "not UTF-8");
        assert_all_fail(tree.every_call("link"), Code::InvalidInput, "not UTF-8");
        fs::remove_file(tree.path("link")).unwrap();
    }
    assert_all_fail(tree.every_call("a\0b"), Code::InvalidInput, "NUL");
    assert_all_fail(tree.every_call(""), Code::InvalidInput, "empty");
    for long in ["./".repeat(2049), "a/".repeat(256) + "a", format!("new/{}", "a".repeat(256))] {
        assert_all_fail(tree.every_call(long), Code::LimitExceeded, "more than");
    }
    assert_eq!(tree.names(), [""; 0]);
}

#[test]
fn the_root_itself_has_no_key() {
    let tree = Tree::new();
    for path in [".".into(), "folder/..".into(), tree.root.clone()] {
        assert_eq!(code(tree.files.key(path).wait()), Code::InvalidInput);
    }
}

#[cfg(unix)]
#[test]
fn unusual_names_are_ordinary_files() {
    let tree = Tree::new();
    let longest = "a".repeat(255);
    for name in [&*longest, "a\nb", " ", "...", "-rf", "a\\b", "%2F", "notes-journal", "-wal"] {
        tree.files.write(name, name).wait().unwrap();
        assert_eq!(tree.text(name), name);
    }
}
