//! Names, paths and open files, as Windows treats them.

use std::fs::{self, File};
use std::os::windows::fs::OpenOptionsExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use leasehold::{Clock, Code, JsonFile, LockManager, Result, Sha256};
use windows_permissions::constants::SeObjectType::SE_FILE_OBJECT;
use windows_permissions::constants::SecurityInformation;
use windows_permissions::wrappers::{GetNamedSecurityInfo, SetNamedSecurityInfo};
use windows_permissions::{LocalBox, SecurityDescriptor};

use crate::support::{Child, child_role, code, eventually, ms};
use crate::{Tree, assert_all_fail};

const FILE_SHARE_READ: u32 = 1;

#[test]
fn a_name_that_windows_would_take_for_another_or_for_a_device_is_refused() {
    let tree = Tree::new();
    tree.put("a.txt", "kept");
    let refusals: [(&[&str], _); 4] = [
        (&["a.txt.", "a.txt ", "a.txt. .", "...", "new./b", r"new \b"], "dot or a space"),
        (&["a.txt:stream", "a.txt::$DATA", "new/C:/b"], "colon"),
        (&["a*", "a?.txt", "<a>", "a|b", "\"a\"", "a\tb"], "character"),
        (&["NUL", "con.txt", "aux .tar.gz", "new/COM1", "lpt\u{b2}", "CONIN$"], "device"),
    ];
    for (paths, why) in refusals {
        for path in paths {
            assert_all_fail(tree.every_call(path), Code::InvalidInput, why);
        }
    }
    let stream = JsonFile::<u8>::open(tree.path("a.txt:stream"));
    assert_eq!(code(stream.update(|number| *number = 1).wait()), Code::InvalidInput);
    assert_eq!((tree.text("a.txt"), tree.names()), ("kept".into(), vec!["a.txt".into()]));
    for name in ["console", "com10", "nul-a.txt", ".a", " a"] {
        tree.files.write(name, "").wait().unwrap();
    }
}

#[test]
fn a_short_name_is_the_same_file_under_the_same_key() {
    const LONG: &str = "a-long-name.json";
    let tree = Tree::new();
    tree.put(LONG, "1");
    let listing =
        Command::new("cmd").args(["/c", "dir", "/x", LONG]).current_dir(&tree.root).output();
    let listing = String::from_utf8_lossy(&listing.unwrap().stdout).into_owned();
    let mut words = listing.lines().find(|line| line.ends_with(LONG)).unwrap().split_whitespace();
    let short = words.find(|word| word.contains('~')).expect("this volume has short names");

    assert_eq!(tree.files.key(short).wait().unwrap().as_str(), LONG);
    for (from, to) in [(short, LONG), (LONG, short)] {
        tree.files.rename(from, to).replacing(Sha256::of("1")).wait().unwrap();
    }
    tree.files.append(short, "2").wait().unwrap();
    assert_eq!((tree.text(LONG), tree.names()), ("12".into(), vec![LONG.into()]));

    let [short, long] = [short, LONG].map(|name| JsonFile::<u8>::open(tree.path(name)));
    let inner = |_: &mut u8| code(long.update(|_| ()).timeout(Duration::ZERO).wait());
    assert_eq!(short.update(inner).wait().unwrap(), Code::TimedOut);
}

#[test]
fn an_absolute_path_works_from_any_working_directory_and_no_other_is_looked_up() {
    if child_role().is_none() {
        return Child::spawn([""]).join();
    }
    let tree = Tree::new();
    tree.put("src/a", "");
    std::env::set_current_dir(tree.path("src")).unwrap();
    let plain = tree.path(r"src\a").display().to_string();
    let verbatim = fs::canonicalize(&plain).unwrap().display().to_string();
    for path in [&plain, &verbatim, &plain.to_uppercase(), &plain.replace('\\', "/")] {
        tree.files.append(path, "x").wait().unwrap();
    }
    assert_eq!(tree.text("src/a"), "xxxx");

    // Each of these leads to the file, so each would be accepted if it were looked up.
    let (drive, rest) = plain.split_at(2);
    for path in [rest, &format!("{drive}a"), &format!(r"\\.\{plain}")] {
        assert_all_fail(tree.every_call(path), Code::OutsideRoot, "out of the root");
    }
}

/// Opens `a` as a scanner does, which lets others read it and do nothing else.
fn scan(tree: &Tree) -> File {
    File::options().read(true).share_mode(FILE_SHARE_READ).open(tree.path("a")).unwrap()
}

#[test]
fn a_change_waits_for_another_program_to_close_the_file() {
    let tree = Tree::new();
    let doc = JsonFile::<u8>::open(tree.path("a"));
    let changes: [&(dyn Fn(Option<Duration>) -> Result<()> + Sync); 5] = [
        &|timeout| tree.files.write("a", "2").timeout(timeout).wait().map(drop),
        &|timeout| tree.files.edit("a", |_| Ok("2")).timeout(timeout).wait().map(drop),
        &|timeout| doc.update(|number| *number = 2).timeout(timeout).wait(),
        &|timeout| tree.files.rename("a", "b").timeout(timeout).wait(),
        &|timeout| tree.files.remove("a").timeout(timeout).wait(),
    ];
    for change in changes {
        tree.put("a", "1");
        let scanner = scan(&tree);
        assert_eq!(code(change(Some(ms(300)))), Code::TimedOut);
        assert_eq!(tree.text("a"), "1");
        thread::scope(|scope| {
            let patient = scope.spawn(|| change(None));
            // This takes long enough for the other to meet the scanner, unless the machine is busy.
            assert!(change(Some(ms(100))).is_err());
            drop(scanner);
            patient.join().unwrap().unwrap();
        });
        assert_ne!(fs::read_to_string(tree.path("a")).ok().as_deref(), Some("1"));
    }
}

#[test]
fn a_read_waits_for_a_program_that_shares_the_file_with_nobody() {
    let tree = Tree::new();
    tree.put("a", "1");
    let _owner = File::options().read(true).share_mode(0).open(tree.path("a")).unwrap();
    let outcomes = vec![
        tree.files.read("a").timeout(ms(100)).wait().map(drop),
        JsonFile::<u8>::open(tree.path("a")).read().timeout(ms(100)).wait().map(drop),
    ];
    assert_all_fail(outcomes, Code::TimedOut, "to close the file");
}

#[test]
fn what_that_program_saves_meanwhile_is_not_overwritten() {
    let tree = Tree::with(LockManager::builder().clock(Clock::manual()).build());
    tree.put("a", "old");
    let mut options = File::options();
    let editor = options.append(true).share_mode(FILE_SHARE_READ).open(tree.path("a")).unwrap();
    let kernel_locks = tree.hold_kernel_locks();
    kernel_locks.release();
    let edit = tree.files.edit("a", |_| Ok("mine"));
    let edit = thread::spawn(|| edit.wait());
    eventually("the edit tries to rename", || kernel_locks.is_one_taken());
    std::io::Write::write_all(&mut &editor, b", saved").unwrap();
    assert_eq!(code(edit.join().unwrap()), Code::Conflict);
    assert_eq!(tree.text("a"), "old, saved");
}

#[test]
fn a_file_keeps_its_access_list() {
    let tree = Tree::new();
    tree.put("a", "old");
    let list_of = || {
        let found =
            GetNamedSecurityInfo(&tree.path("a"), SE_FILE_OBJECT, SecurityInformation::Dacl);
        found.unwrap().as_sddl().unwrap()
    };
    let inherited = list_of();
    let everyone: LocalBox<SecurityDescriptor> = "D:P(A;;FA;;;WD)".parse().unwrap();
    let what = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    SetNamedSecurityInfo(&tree.path("a"), SE_FILE_OBJECT, what, None, None, everyone.dacl(), None)
        .unwrap();
    let own = list_of();
    assert_ne!(own, inherited);

    tree.files.write("a", "new").wait().unwrap();
    assert_eq!(list_of(), own);
}
