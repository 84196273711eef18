//! What each call does to the files.

use std::fs::{self, File};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use leasehold::files::{Change, Contents, FilesStats, Rename};
use leasehold::{Code, Error, Files, Sha256};

use crate::support::code;
use crate::{Tree, assert_all_fail, names_in};

const LIMIT: usize = 64 << 20;

#[test]
fn each_change_gives_the_hash_that_a_read_then_gives() {
    let Tree { files, .. } = &Tree::new();
    let check = |hash: Sha256, text: &str| {
        let read = files.read("a").wait().unwrap();
        assert_eq!((read.text().unwrap(), read.sha256(), hash), (text, hash, Sha256::of(text)));
    };
    check(files.append("a", "zero").wait().unwrap(), "zero");
    check(files.write("a", "").wait().unwrap(), "");
    check(files.append("a", "one").wait().unwrap(), "one");
    check(files.append("a", " two").wait().unwrap(), "one two");
    let borrowed = String::from("three");
    let edit = files.edit("a", |old| Ok(old.text()?.replace("two", &borrowed)));
    check(edit.wait().unwrap(), "one three");
    assert_eq!((files.stats().reads, files.stats().changes), (5, 5));
}

#[test]
fn a_hash_travels_as_hex_text() {
    let hex = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(serde_json::to_value(Sha256::of("abc")).unwrap(), hex);
    let read = serde_json::from_value::<Sha256>(hex.to_uppercase().into());
    assert_eq!(read.unwrap(), Sha256::of("abc"));
    for bad in ["", &hex[1..], &format!("{hex}00"), &"é".repeat(32), &"g".repeat(64)] {
        assert_eq!(code(bad.parse::<Sha256>()), Code::InvalidInput);
    }
}

#[test]
fn bytes_that_an_edit_does_not_touch_stay() {
    let tree = Tree::new();
    tree.put("text", "\u{feff}a\r\n\tb \nc\re\u{301}");
    tree.files.edit("text", |old| Ok(old.text()?.replace('b', "B"))).wait().unwrap();
    assert_eq!(tree.text("text"), "\u{feff}a\r\n\tB \nc\re\u{301}");

    tree.put("latin", b"caf\xe9\0");
    let as_text = tree.files.edit("latin", |old| Ok(old.text()?.to_owned())).wait().unwrap_err();
    assert!(as_text.code() == Code::InvalidInput && as_text.to_string().contains("not UTF-8"));
    tree.files.edit("latin", |old| Ok([b"a ", old.bytes()].concat())).wait().unwrap();
    assert_eq!(fs::read(tree.path("latin")).unwrap(), b"a caf\xe9\0");
}

#[test]
fn an_edit_that_fails_or_panics_changes_nothing_and_frees_the_file() {
    let tree = Tree::new();
    tree.put("a", "old");
    let refuse = |_: &Contents| Err::<String, _>(Error::new(Code::NotFound, "no such line"));
    assert_eq!(code(tree.files.edit("a", refuse).wait()), Code::NotFound);
    let panicking = tree.files.edit::<String>("a", |_| panic!("in the closure"));
    assert!(std::thread::spawn(|| panicking.wait()).join().is_err());
    assert_eq!((tree.text("a"), tree.names()), ("old".into(), vec!["a".into()]));
    assert_eq!(tree.locks.holders().wait().unwrap(), []);
}

#[test]
fn an_expected_hash_of_a_changed_or_deleted_file_is_a_conflict() {
    let tree = Tree::new();
    let (files, stale) = (&tree.files, Sha256::of("old"));
    let every_change = |path: &str| {
        vec![
            files.write(path, "x").if_sha256(stale).wait().map(drop),
            files.append(path, "x").if_sha256(stale).wait().map(drop),
            files.edit(path, |_| Ok("x")).if_sha256(stale).wait().map(drop),
            files.remove(path).if_sha256(stale).wait(),
            files.rename(path, "moved").if_sha256(stale).wait(),
            files.rename("spare", path).replacing(stale).wait(),
        ]
    };
    tree.put("spare", "spare");
    tree.put("changed", "new");
    assert_all_fail(every_change("changed"), Code::Conflict, &Sha256::of("new").to_string());
    assert_all_fail(every_change("deleted"), Code::Conflict, "does not exist");
    assert_all_fail(every_change("folder/deleted"), Code::Conflict, "does not exist");
    assert_eq!(tree.names(), ["changed", "spare"]);
    assert_eq!((tree.text("changed").as_str(), files.stats().conflicts), ("new", 18));

    files.remove("changed").if_sha256(Sha256::of("new")).if_sha256(None).wait().unwrap();
    assert_eq!(tree.names(), ["spare"]);
}

#[test]
fn a_missing_file_is_not_found_and_makes_no_folder() {
    let tree = Tree::new();
    for path in ["a", "folder/a"] {
        let outcomes = vec![
            tree.files.read(path).wait().map(drop),
            tree.files.edit(path, |_| Ok("x")).wait().map(drop),
            tree.files.remove(path).wait(),
            tree.files.rename(path, "elsewhere/b").wait(),
            tree.files.rename(path, path).wait(),
        ];
        assert_all_fail(outcomes, Code::NotFound, path);
    }
    assert_eq!(names_in(&tree.root), [""; 0]);
}

#[test]
fn missing_folders_are_made_also_by_many_at_once() {
    let tree = Tree::new();
    let writes = (0..16).map(|n| tree.files.write(format!("a/b/c/{n}"), "x").into_future());
    futures::executor::block_on(futures::future::try_join_all(writes)).unwrap();
    tree.files.rename("a/b/c/0", "d/e/0").wait().unwrap();
    assert_eq!((names_in(&tree.path("a/b/c")).len(), tree.text("d/e/0")), (15, "x".into()));
    assert_eq!(tree.names(), ["a", "d"]);
}

#[test]
fn a_move_replaces_a_file_only_when_given_its_hash() {
    let tree = Tree::new();
    tree.put("a", "from a");
    tree.put("b", "from b");
    assert_eq!(code(tree.files.rename("a", "b").wait()), Code::AlreadyExists);
    assert_eq!(tree.text("b"), "from b");
    tree.files.rename("a", "b").replacing(Sha256::of("from b")).wait().unwrap();
    assert_eq!((tree.text("b"), tree.names()), ("from a".into(), vec!["b".into()]));
}

#[test]
fn a_file_moved_onto_itself_stays() {
    let tree = Tree::new();
    tree.put("a", "kept");
    #[cfg(unix)]
    tree.link("link", "a");
    let link = cfg!(unix).then(|| "link".into());
    for spelling in ["a".into(), "./x/../a".into(), tree.path("a")].into_iter().chain(link) {
        tree.files.rename("a", &spelling).wait().unwrap();
        tree.files.rename("a", &spelling).replacing(Sha256::of("kept")).wait().unwrap();
        assert_eq!(tree.text("a"), "kept");
    }
}

#[test]
fn a_move_can_change_just_the_letter_case() {
    let tree = Tree::new();
    tree.put("a", "kept");
    tree.files.rename("a", "A").wait().unwrap();
    assert_eq!((tree.text("A"), tree.names()), ("kept".into(), vec!["A".into()]));
}

#[test]
fn a_file_moved_onto_its_hard_link_loses_its_old_name() {
    let tree = Tree::new();
    tree.put("a", "kept");
    fs::hard_link(tree.path("a"), tree.path("b")).unwrap();
    assert_eq!(code(tree.files.rename("a", "b").wait()), Code::AlreadyExists);
    tree.files.rename("a", "b").replacing(Sha256::of("kept")).wait().unwrap();
    assert_eq!((tree.text("b"), tree.names()), ("kept".into(), vec!["b".into()]));
}

#[test]
fn of_two_opposite_moves_at_once_one_wins() {
    let tree = Tree::new();
    for _ in 0..20 {
        tree.put("a", "a");
        tree.put("b", "b");
        let onto = |from, to| {
            let rename = tree.files.rename(from, to).if_sha256(Sha256::of(from));
            rename.replacing(Sha256::of(to)).into_future()
        };
        let both = futures::future::join(onto("a", "b"), onto("b", "a"));
        let (name, text, lost) = match futures::executor::block_on(both) {
            (Ok(()), lost) => ("b", "a", lost),
            (lost, won) => won.map(|()| ("a", "b", lost)).unwrap(),
        };
        assert_eq!(code(lost), Code::Conflict);
        assert_eq!((tree.names(), tree.text(name)), (vec![name.into()], text.into()));
    }
}

#[cfg(unix)]
#[test]
fn a_private_or_executable_file_keeps_its_mode() {
    let tree = Tree::new();
    let mode_of = |name| fs::metadata(tree.path(name)).unwrap().mode() & 0o7777;
    for mode in [0o600, 0o755, 0o666, 0o640] {
        tree.put("a", "old");
        fs::set_permissions(tree.path("a"), fs::Permissions::from_mode(mode)).unwrap();
        tree.files.write("a", "new").wait().unwrap();
        tree.files.append("a", "er").wait().unwrap();
        tree.files.edit("a", |_| Ok("newest")).wait().unwrap();
        assert_eq!(mode_of("a"), mode);
    }
    tree.put("plain", "");
    for new in ["new", "folder/new"] {
        tree.files.write(new, "").wait().unwrap();
        assert_eq!(mode_of(new), mode_of("plain"));
    }
}

#[test]
fn a_read_only_file_can_be_read_but_not_changed_by_any_user() {
    let tree = Tree::new();
    tree.put("a", "old");
    let mut permissions = fs::metadata(tree.path("a")).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(tree.path("a"), permissions).unwrap();
    assert_all_fail(tree.every_change("a"), Code::InvalidInput, "read-only");
    assert_eq!(tree.files.read("a").wait().unwrap().bytes(), b"old");
}

#[test]
fn a_file_past_the_limit_is_refused_before_it_is_read() {
    let tree = Tree::new();
    let (files, hash) = (&tree.files, Sha256::of(""));
    // On Unix the file is sparse, and can be far larger than memory.
    for size in [LIMIT as u64 + 1].into_iter().chain(cfg!(unix).then_some(1 << 40)) {
        File::create(tree.path("big")).unwrap().set_len(size).unwrap();
        let calls = || {
            vec![
                files.read("big").wait().map(drop),
                files.append("big", "").wait().map(drop),
                files.edit::<String>("big", |_| unreachable!()).wait().map(drop),
                files.remove("big").if_sha256(hash).wait(),
            ]
        };
        assert_all_fail(calls(), Code::LimitExceeded, "big");
    }
    files.rename("big", "moved").wait().unwrap();
    files.remove("moved").wait().unwrap();
}

#[test]
fn no_change_makes_a_file_that_could_not_be_read_back() {
    let tree = Tree::new();
    tree.put("a", "x");
    let outcomes = [
        tree.files.write("a", vec![0; LIMIT + 1]).wait(),
        tree.files.append("a", vec![0; LIMIT]).wait(),
        tree.files.edit("a", |_| Ok(vec![0; LIMIT + 1])).wait(),
    ];
    assert_eq!(outcomes.map(code), [Code::LimitExceeded; 3]);
    assert_eq!(tree.text("a"), "x");
}

#[cfg(unix)]
#[test]
fn a_released_lock_file_is_not_unlinked() {
    let tree = Tree::new();
    let lock_files = || {
        let folder = tree.path(crate::LOCKS_FOLDER);
        let locks = names_in(&folder).into_iter().filter(|name| name.ends_with("-lock"));
        locks.map(|name| File::open(folder.join(name)).unwrap()).collect::<Vec<_>>()
    };
    tree.files.write("a", "one").wait().unwrap();
    let first = lock_files();
    tree.files.remove("a").wait().unwrap();
    assert_eq!((first.len(), first[0].metadata().unwrap().nlink()), (1, 1));

    fs::remove_dir_all(tree.path(crate::LOCKS_FOLDER)).unwrap();
    tree.files.write("a", "after a clean-up").wait().unwrap();
    assert_eq!(lock_files().len(), 1);
}

#[test]
fn handles_and_requests_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn request<T: Send + IntoFuture<IntoFuture: Send + Unpin>>() {}
    shared::<(Files, Contents, Sha256, FilesStats)>();
    request::<Change<'_, Sha256>>();
    request::<Rename>();
}
