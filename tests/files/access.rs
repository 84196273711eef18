//! Owners, groups and access control lists, as Linux has them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use leasehold::{Code, DiskCache, Files, JsonFile, LockManager, Result};
use rustix::fs::{Mode, XattrFlags, getxattr, setxattr};

use crate::support::{Child, child_role};
use crate::{Tree, assert_all_fail};

const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";
/// A user and a group that need not have names.
const USER: u32 = 54_321;

/// `user::rw-, user:USER:rw-, group::---, mask::rw-, other::---`, as the kernel stores it.
fn acl() -> Vec<u8> {
    let entries =
        [(0x01_u16, 6_u16, !0), (0x02, 6, USER), (0x04, 0, !0), (0x10, 6, !0), (0x20, 0, !0)];
    let entry = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    2_u32.to_le_bytes().into_iter().chain(entries.into_iter().flat_map(entry)).collect()
}

fn acl_of(path: &Path) -> Option<Vec<u8>> {
    let mut list = [0; 256];
    getxattr(path, ACCESS, &mut list[..]).ok().map(|length| list[..length].to_vec())
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_file_keeps_its_access_list_and_gains_none_from_its_folder() {
    let tree = Tree::new();
    tree.put("listed", "1");
    tree.put("plain", "1");
    set_mode(tree.path("plain"), 0o660);
    setxattr(tree.path("listed"), ACCESS, &acl(), XattrFlags::empty()).unwrap();
    tree.files.write("plain", "1").wait().unwrap();
    setxattr(&tree.root, DEFAULT, &acl(), XattrFlags::empty()).unwrap();

    for (name, list) in [("listed", Some(acl())), ("plain", None)] {
        tree.files.write(name, "2").wait().unwrap();
        JsonFile::<u8>::open(tree.path(name)).update(|number| *number += 1).wait().unwrap();
        assert_eq!((tree.text(name), acl_of(&tree.path(name))), ("3".into(), list));
        assert_eq!(tree.path(name).metadata().unwrap().mode() & 0o777, 0o660);
    }
}

/// Runs `as_root` on a root folder that belongs to [`USER`], and then `as_user`, each in a process.
fn as_two_users(as_root: impl FnOnce(&Tree), as_user: impl FnOnce(&Path)) {
    match child_role() {
        None => Child::spawn(["root"]).join(),
        Some(role) if role.args[0] == "root" => {
            let tree = Tree::new();
            set_mode(&tree.outside, 0o755);
            chown(&tree.root, Some(USER), Some(USER)).unwrap();
            rustix::process::umask(Mode::from_raw_mode(0o077));
            as_root(&tree);
            // The user may be unable to enter the folder that this program is in.
            let mut command = Command::new("/proc/self/exe");
            Child::spawn_as(command.uid(USER).gid(USER), [tree.root.display()]).join();
        }
        Some(role) => as_user(role.args[0].as_ref()),
    }
}

fn give_to_user(tree: &Tree, name: &str) {
    tree.put(name, "0");
    chown(tree.path(name), Some(USER), Some(USER)).unwrap();
}

fn change_everything(root: &Path, count: u8) {
    let files = Files::open(root, &LockManager::new()).wait().unwrap();
    // The user's new files need lock files that the superuser has not made.
    for name in ["a".into()].into_iter().chain((0..8).map(|n| format!("new-{count}-{n}"))) {
        files.write(name, "x").wait().unwrap();
    }
    for name in ["data.json", "older.json"] {
        let doc = JsonFile::<u8>::open(root.join(name));
        assert_eq!(
            doc.update(|number| std::mem::replace(number, count)).wait().unwrap(),
            count - 1
        );
    }
    let disk = DiskCache::builder(root).open().wait().unwrap();
    assert_eq!(disk.get_or_load_blocking("first", || Ok(count)).wait().unwrap(), 1);
    disk.insert([count], count).wait().unwrap();
    #[cfg(feature = "sqlite")]
    {
        let db = leasehold::Database::open(root.join("state.db")).wait().unwrap();
        drop(db.locks().exclusive("k").wait().unwrap());
        db.close().wait().unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_one_change_to_everything_locks_its_owner_out_of_nothing() {
    let as_root = |tree: &Tree| {
        ["a", "data.json", "older.json"].into_iter().for_each(|name| give_to_user(tree, name));
        // An empty file is a new database.
        tree.put("state.db", "");
        chown(tree.path("state.db"), Some(USER), Some(USER)).unwrap();
        // Release 0.1.0 left its lock files so.
        tree.put(".older.json.leasehold-lock", "");
        set_mode(tree.path(".older.json.leasehold-lock"), 0o644);
        change_everything(&tree.root, 1);
    };
    as_two_users(as_root, |root| change_everything(root, 2));
}

#[test]
#[ignore = "needs root"]
fn as_root_a_second_user_replaces_no_file_against_its_access_or_changes_that() {
    let as_root = |tree: &Tree| {
        let files = [("roots", 0, 0, 0o644), ("listed", 0, 0, 0o600), ("grouped", USER, 0, 0o640)];
        for (name, owner, group, mode) in files.into_iter().chain([("shared", 0, USER, 0o664)]) {
            tree.put(name, "0");
            chown(tree.path(name), Some(owner), Some(group)).unwrap();
            set_mode(tree.path(name), mode);
        }
        setxattr(tree.path("listed"), ACCESS, &acl(), XattrFlags::empty()).unwrap();
    };
    as_two_users(as_root, |root| {
        let files = Files::open(root, &LockManager::new()).wait().unwrap();
        let replace = |name: &str| -> Vec<Result<()>> {
            let update = JsonFile::<u8>::open(root.join(name)).update(|number| *number = 1);
            vec![files.write(name, "1").wait().map(drop), update.wait()]
        };
        let others = [files.remove("roots").wait(), files.rename("roots", "b").wait()];
        let outcomes = replace("roots").into_iter().chain(others).collect();
        assert_all_fail(outcomes, Code::InvalidInput, "read-only for this user");
        assert_all_fail(replace("listed"), Code::InvalidInput, "who has access");
        assert_all_fail(replace("grouped"), Code::InvalidInput, "who has access");
        for name in ["roots", "listed", "grouped"] {
            assert_eq!(fs::read(root.join(name)).unwrap(), b"0");
        }

        assert!(replace("shared").iter().all(Result::is_ok));
        let shared = root.join("shared").metadata().unwrap();
        assert_eq!((shared.gid(), shared.mode() & 0o777), (USER, 0o664));
    });
}
