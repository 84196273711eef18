//! Real processes on one folder.

use super::support::{Child, child_role, eventually};
use super::*;

#[test]
fn processes_share_one_load_and_take_over_from_a_killed_loader() {
    if let Some(role) = child_role() {
        let disk = open(&role.args[0], None);
        role.say("opened");
        let load = || {
            role.say("loading");
            Ok(role.hear())
        };
        return role.say(disk.get_or_load_blocking("key", load).wait().unwrap());
    }
    let it = Fixture::new(None);
    let spawn = || {
        let mut child = Child::spawn([it.folder.path().display()]);
        assert_eq!(child.hear(), "opened");
        child
    };
    let mut killed = spawn();
    assert_eq!(killed.hear(), "loading");
    let mut heir = spawn();
    killed.kill();
    assert_eq!(heir.hear(), "loading");
    let followers = [spawn(), spawn()];
    heir.say("the heir's");
    for mut child in followers.into_iter().chain([heir]) {
        assert_eq!(child.hear(), "the heir's");
        child.join();
    }
}

#[test]
fn processes_that_insert_at_once_are_all_counted() {
    if let Some(role) = child_role() {
        let disk = open(&role.args[0], None);
        role.say("ready");
        role.hear();
        return (0..200)
            .for_each(|n| disk.insert(format!("{}{n}", role.args[1]), n).wait().unwrap());
    }
    let it = Fixture::new(None);
    let mut children =
        ["p", "q", "r"].map(|name| Child::spawn([it.folder.path().to_str().unwrap(), name]));
    children.iter_mut().for_each(|child| drop(child.hear()));
    children.iter_mut().for_each(|child| child.say("go"));
    children.into_iter().for_each(Child::join);
    assert_eq!(it.files("entries").len(), 600);
    it.assert_counted_exactly();
}

#[test]
fn the_limit_and_the_count_hold_across_processes_that_are_killed_at_any_point() {
    const LIMIT: u64 = 5000;
    if let Some(role) = child_role() {
        let disk = open(&role.args[0], LIMIT);
        for n in 0.. {
            let key = format!("{}", n * 7 % 61);
            match n % 5 {
                0 => drop(disk.remove(key).wait().unwrap()),
                1 => drop(disk.get_or_load_blocking(key, || Ok(noise(n % 40))).wait().unwrap()),
                _ => disk.insert(key, noise(n % 40)).wait().unwrap(),
            }
            if n == 50 {
                role.say("busy");
            }
        }
    }
    let it = Fixture::new(LIMIT);
    for _ in 0..8 {
        let mut children = [(); 3].map(|()| Child::spawn([it.folder.path().display()]));
        children.iter_mut().for_each(|child| drop(child.hear()));
        drop(children);
        assert!((1..=LIMIT).contains(&it.bytes_on_disk()));
        it.assert_counted_exactly();
    }
    open(&it.folder, LIMIT);
    assert_eq!(it.files("tmp").len() + it.files("loads").len(), 0);
}

#[test]
fn a_writer_keeps_its_temporary_file_while_it_lives_and_a_hit_needs_no_lock() {
    if let Some(role) = child_role() {
        return open(&role.args[0], None).insert("new", 2).wait().unwrap();
    }
    for killed in [false, true] {
        let it = Fixture::new(None);
        it.disk.insert("old", 1).wait().unwrap();
        let lock = fs::File::open(it.path(".leasehold-lock")).unwrap();
        lock.lock().unwrap();
        let child = Child::spawn([it.folder.path().display()]);
        eventually("the child waits for the lock", || it.path(".leasehold-queue").exists());

        assert_eq!(open(&it.folder, None).get("old").wait().unwrap(), Some(1));
        assert_eq!(it.files("tmp").len(), 1);
        if killed {
            child.kill();
        } else {
            support::unlock(&lock);
            child.join();
        }
        open(&it.folder, None);
        assert_eq!((it.get("new"), it.files("tmp").len()), ((!killed).then_some(2), 0));
    }
}

#[cfg(unix)]
#[test]
fn a_full_disk_keeps_the_old_entry_and_fails_no_load() {
    if child_role().is_none() {
        return Child::spawn(["full"]).join();
    }
    let it = Fixture::new(None);
    it.disk.insert("key", 1).wait().unwrap();
    full_disk::limit_file_size(Some(1000));
    let inserted = it.disk.insert("key", noise(1000)).wait();
    let loaded = it.disk.get_or_load_blocking("other", || Ok(noise(1000))).wait();
    full_disk::limit_file_size(None);
    assert_eq!((code(inserted), loaded.unwrap()), (Code::Storage, noise(1000)));
    assert_eq!((it.get("key"), it.files("tmp").len()), (Some(1), 0));
    it.assert_counted_exactly();
}
