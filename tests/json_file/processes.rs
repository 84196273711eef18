//! Real processes on one file.

use leasehold::Code;

use super::support::{Child, child_role, code, ms};
use super::*;

#[test]
fn four_processes_keep_all_their_creates_and_votes() {
    if let Some(role) = child_role() {
        let doc = JsonFile::<Board>::open(&role.args[0]);
        role.say("ready");
        role.hear();
        for n in 0..10 {
            let mut draft = doc.checkout().wait().unwrap();
            draft.tasks.push(task(format!("{}-{n}", role.args[1])));
            doc.commit(&draft).wait().unwrap();
            doc.update(|board| board.tasks[0].votes += 1).wait().unwrap();
        }
        return;
    }
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let mut children =
        ["p", "q", "r", "s"].map(|name| Child::spawn([it.doc.path().to_str().unwrap(), name]));
    children.iter_mut().for_each(|child| drop(child.hear()));
    children.iter_mut().for_each(|child| child.say("go"));
    children.into_iter().for_each(Child::join);
    let tasks = it.doc.read().wait().unwrap().tasks;
    assert_eq!((tasks.len(), tasks[0].votes), (42, 40));
}

#[test]
fn a_process_that_never_rests_starves_nobody_and_loses_nothing_when_killed() {
    if let Some(role) = child_role() {
        let doc = JsonFile::<Board>::open(&role.args[0]);
        loop {
            doc.update(|board| board.tasks[0].votes += 1).wait().unwrap();
            role.say("acknowledged");
        }
    }
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let mut child = Child::spawn([it.doc.path().display()]);
    child.hear();
    for _ in 0..20 {
        it.doc.update(|board| board.tasks[1].votes += 1).wait().unwrap();
    }
    let acknowledged = child.kill().len() as u32 + 1;
    let tasks = it.doc.read().wait().unwrap().tasks;
    assert!([acknowledged, acknowledged + 1].contains(&tasks[0].votes));
    assert_eq!(tasks[1].votes, 20);
}

#[test]
fn a_writer_keeps_its_lock_until_it_is_killed() {
    if let Some(role) = child_role() {
        let hold = |number: &mut u8| {
            *number = 9;
            role.say("holding");
            role.hear();
        };
        return JsonFile::open(&role.args[0]).update(hold).wait().unwrap();
    }
    let it = Fixture::<u8>::holding("1");
    let mut child = Child::spawn([it.doc.path().display()]);
    child.hear();
    assert_eq!(code(it.doc.update(|n| *n += 1).timeout(ms(30)).wait()), Code::TimedOut);
    assert_eq!(it.doc.read().wait().unwrap(), 1);

    child.kill();
    it.doc.update(|n| *n += 1).wait().unwrap();
    assert_eq!(it.text(), "2");
    assert!(it.folder.path().join(".data.json.leasehold-lock").exists());
}

#[cfg(unix)]
#[test]
fn a_writer_killed_halfway_through_its_bytes_leaves_the_old_file() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    if let Some(role) = child_role() {
        // The kernel kills a process that writes past this size.
        for (resource, most) in [(Resource::Core, 0), (Resource::Fsize, 1000)] {
            setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
        }
        let doc = JsonFile::<Board>::open(&role.args[0]);
        return doc.update(|board| board.tasks.extend((0..100).map(task))).wait().unwrap();
    }
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let child = Child::spawn([it.doc.path().display()]);
    support::eventually("part is written", || {
        let mut files = fs::read_dir(&it.folder).unwrap();
        files.any(|file| file.unwrap().metadata().is_ok_and(|file| file.len() == 1000))
    });
    child.kill();
    assert_eq!((&*it.text(), it.temporary_files()), (TWO_TASKS, 1));
    it.doc.update(|board| board.tasks[0].votes += 1).wait().unwrap();
    assert_eq!((&*it.summary(), it.temporary_files()), ("a1 b0", 0));
}

#[cfg(unix)]
#[test]
fn a_full_disk_gives_an_error_and_the_old_file() {
    if child_role().is_none() {
        return Child::spawn(["full"]).join();
    }
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let grow = || it.doc.update(|board| board.tasks.extend((0..100).map(task))).wait();
    full_disk::limit_file_size(Some(1000));
    let outcome = grow();
    full_disk::limit_file_size(None);
    assert_eq!(code(outcome), Code::Storage);
    assert_eq!((&*it.text(), it.temporary_files()), (TWO_TASKS, 0));
    grow().unwrap();
}
