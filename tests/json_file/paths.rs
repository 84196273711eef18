//! Links, modes, folders and sizes.

use leasehold::Code;

use super::support::code;
use super::*;

fn vote(doc: &JsonFile<Board>) -> leasehold::Result<()> {
    doc.update(|board| board.tasks[0].votes += 1).wait()
}

#[test]
fn folders_are_made_by_a_change_and_not_by_a_read() {
    let folder = TempDir::new().unwrap();
    let doc = JsonFile::<u8>::open(folder.path().join("a/b").join("x".repeat(255)));
    assert_eq!(doc.read().wait().unwrap(), 0);
    assert!(!folder.path().join("a").exists());
    doc.update(|number| *number = 1).wait().unwrap();
    assert_eq!(fs::read_to_string(doc.path()).unwrap(), "1\n");
}

#[test]
fn a_folder_or_one_of_our_own_files_is_refused() {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    fs::create_dir(it.folder.path().join("folder")).unwrap();
    for name in ["folder", "..", "data.json/", ".data.json.leasehold-lock"] {
        let doc = JsonFile::open(it.folder.path().join(name));
        assert_eq!([code(doc.read().wait()), code(vote(&doc))], [Code::InvalidInput; 2]);
    }
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let it: Fixture = Fixture::missing();
    // On Unix it takes no room on the disk, and no machine could read it into memory.
    let size = if cfg!(unix) { 1 << 40 } else { (64 << 20) + 1 };
    fs::File::create(it.doc.path()).unwrap().set_len(size).unwrap();
    assert_eq!([code(it.doc.read().wait()), code(vote(&it.doc))], [Code::LimitExceeded; 2]);
}

#[test]
fn a_change_that_layout_would_take_past_the_limit_is_refused() {
    let text = format!("[{}0]", " ".repeat(1 << 20));
    let it = Fixture::<Vec<u8>>::holding(&text);
    assert_eq!(code(it.doc.update(|list| list.resize(65, 1)).wait()), Code::LimitExceeded);
    assert!(it.text() == text);
}

#[cfg(unix)]
#[test]
fn a_symlink_stays_and_shares_its_targets_lock() {
    let (it, elsewhere): (Fixture, _) = (Fixture::missing(), TempDir::new().unwrap());
    let link = JsonFile::<Board>::open(elsewhere.path().join("link.json"));
    std::os::unix::fs::symlink(it.doc.path(), link.path()).unwrap();
    let update = link.update(|board| {
        board.tasks.push(task("a"));
        code(it.doc.update(|_| ()).timeout(std::time::Duration::ZERO).wait())
    });
    assert_eq!(update.wait().unwrap(), Code::TimedOut);
    assert!(link.path().is_symlink());
    assert_eq!(it.summary(), "a0");

    fs::remove_file(it.doc.path()).unwrap();
    std::os::unix::fs::symlink(link.path(), it.doc.path()).unwrap();
    assert_eq!(code(link.read().wait()), Code::InvalidInput);
}

#[cfg(unix)]
#[test]
fn the_mode_stays_and_a_read_only_file_is_refused() {
    use std::os::unix::fs::PermissionsExt;
    let it: Fixture = Fixture::holding(TWO_TASKS);
    for (mode, outcome) in [(0o600, Ok(())), (0o755, Ok(())), (0o444, Err(Code::InvalidInput))] {
        fs::set_permissions(it.doc.path(), fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(vote(&it.doc).map_err(|error| error.code()), outcome);
        assert_eq!(it.doc.path().metadata().unwrap().permissions().mode() & 0o777, mode);
    }
    assert_eq!(it.summary(), "a2 b0");
}
