//! Real processes: sharing a file, dying at each step, and running out of disk.

use std::fs;

#[cfg(any(unix, feature = "sqlite"))]
use leasehold::Code;
use leasehold::{Files, LockManager};

use crate::Tree;
use crate::support::{Child, child_role, eventually};

/// Large enough that a write takes many steps of the kernel's.
fn filled(with: &str) -> String {
    with.repeat(1 << 17)
}

fn open(root: &str) -> Files {
    Files::open(root, &LockManager::new()).wait().unwrap()
}

/// Goes by the length, since on Windows the writer's lock keeps others from reading.
fn is_temporary_of(tree: &Tree, name: &str, bytes: usize) -> bool {
    name.contains("-tmp-") && fs::metadata(tree.path(name)).is_ok_and(|it| it.len() == bytes as u64)
}

/// After a writer has died, the file is one of `whole`, can be changed, and is then alone.
#[track_caller]
fn assert_recovers(tree: &Tree, whole: &[&str]) {
    let text = tree.text("a");
    assert!(whole.iter().any(|with| text == filled(with)), "{} bytes: {text:.20}", text.len());
    tree.another_handle(&tree.locks).write("a", filled("old")).wait().unwrap();
    assert_eq!(tree.names(), ["a"]);
}

#[cfg(feature = "sqlite")]
mod sharing_a_database {
    use std::time::Duration;

    use leasehold::{Claim, Clock, ReservationId};

    use super::*;
    use crate::support::{Place, Role};
    use crate::{LINES, finish_line, lines};

    fn open(role: &Role) -> Files {
        Files::open(&role.args[1], &role.open().locks()).wait().unwrap()
    }

    fn spawn(place: &Place, tree: &Tree, part: impl ToString) -> Child {
        Child::spawn([place.location(), tree.root.display().to_string(), part.to_string()])
    }

    fn edit_through_four_processes(is_reserved: bool) {
        if let Some(role) = child_role() {
            let (files, first) = (open(&role), role.args[2].parse().unwrap());
            role.say("ready");
            let held: Option<ReservationId> = serde_json::from_str(&role.hear()).unwrap();
            let edit = |line| files.edit("a", finish_line(line)).under(held).into_future();
            let edits = futures::future::try_join_all((first..LINES).step_by(4).map(edit));
            return drop(futures::executor::block_on(edits).unwrap());
        }
        let place = Place::sqlite();
        let tree = Tree::with(place.open_with(Clock::system()).locks());
        tree.put("a", lines("open"));
        let reserve = || tree.locks.reserve([Claim::exclusive("a")]).ttl(Duration::MAX).wait();
        let held = serde_json::to_string(&is_reserved.then(|| reserve().unwrap().id())).unwrap();
        let mut children = [0, 1, 2, 3].map(|first| spawn(&place, &tree, first));
        children.iter_mut().for_each(|child| drop(child.hear()));
        children.iter_mut().for_each(|child| child.say(&held));
        children.into_iter().for_each(Child::join);
        assert_eq!((tree.text("a"), tree.names()), (lines("done"), vec!["a".into()]));
    }

    #[test]
    fn forty_edits_through_four_processes_all_stand() {
        edit_through_four_processes(false);
    }

    #[test]
    fn forty_edits_through_four_processes_under_one_reservation_all_stand() {
        edit_through_four_processes(true);
    }

    #[test]
    fn a_writer_killed_at_each_step_leaves_the_old_file_or_the_new() {
        if let Some(role) = child_role() {
            let files = open(&role);
            let edit = files.edit("a", |_| {
                role.say("read");
                role.hear();
                Ok(filled("new"))
            });
            edit.wait().unwrap();
            role.say("acknowledged");
            return drop(role.hear());
        }
        let place = Place::sqlite();
        let tree = Tree::with(place.open_with(Clock::system()).locks());
        tree.put("a", filled("old"));
        let start = || {
            let mut child = spawn(&place, &tree, "");
            child.hear();
            child
        };

        // With the lease, and nothing written.
        start().kill();
        assert_recovers(&tree, &["old"]);

        // With its temporary file written.
        let (mut child, kernel_locks) = (start(), tree.hold_kernel_locks());
        child.say("go");
        let is_whole = |name: &String| is_temporary_of(&tree, name, filled("new").len());
        eventually("the file is staged", || tree.names().iter().any(is_whole));
        child.kill();
        drop(kernel_locks);
        assert_recovers(&tree, &["old"]);

        // With the kernel's lock, which it keeps while the database cannot record its pin.
        let (mut child, writer) = (start(), rusqlite::Connection::open(place.location()).unwrap());
        writer.execute_batch("BEGIN IMMEDIATE").unwrap();
        child.say("go");
        let stranger = tree.another_handle(&LockManager::new());
        eventually("the kernel's lock is taken", || {
            let probe = stranger.rename("a", "a").timeout(Duration::ZERO).wait();
            probe.is_err_and(|error| error.code() == Code::TimedOut)
        });
        child.kill();
        drop(writer);
        assert_recovers(&tree, &["old"]);

        // As soon as the rename shows.
        let mut child = start();
        child.say("go");
        eventually("the file is replaced", || {
            tree.files.read("a").wait().unwrap().bytes() != filled("old").as_bytes()
        });
        child.kill();
        assert_recovers(&tree, &["new"]);

        let mut child = start();
        child.say("go");
        child.hear();
        child.kill();
        assert_recovers(&tree, &["new"]);
    }
}

#[cfg(unix)]
#[test]
fn a_writer_killed_halfway_through_its_bytes_leaves_the_old_file() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    if let Some(role) = child_role() {
        // The kernel kills a process that writes past this size.
        for (resource, most) in [(Resource::Core, 0), (Resource::Fsize, 1 << 16)] {
            setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
        }
        open(&role.args[0]).write("a", filled("new")).wait().unwrap();
        return;
    }
    let tree = Tree::new();
    tree.put("a", filled("old"));
    let child = Child::spawn([tree.root.display()]);
    let is_half = |name: &String| fs::metadata(tree.path(name)).is_ok_and(|it| it.len() == 1 << 16);
    eventually("part is written", || tree.names().iter().any(is_half));
    child.kill();
    assert_recovers(&tree, &["old"]);
}

#[cfg(unix)]
#[test]
fn a_writer_frozen_or_killed_at_any_moment_shows_a_whole_file() {
    if let Some(role) = child_role() {
        let files = open(&role.args[0]);
        for with in ["new", "old"].iter().cycle() {
            files.write("a", filled(with)).wait().unwrap();
            role.say(with);
        }
    }
    let tree = Tree::new();
    tree.put("a", filled("old"));
    let mut child = Child::spawn([tree.root.display()]);
    let mut replaces = 0;
    let mut last = filled("old");
    eventually("the file has been replaced often", || {
        child.stop();
        let text = tree.text("a");
        assert!(text == filled("old") || text == filled("new"), "{} bytes", text.len());
        child.resume();
        replaces += usize::from(std::mem::replace(&mut last, text) != last);
        replaces == 10
    });
    child.hear();
    child.kill();
    assert_recovers(&tree, &["old", "new"]);
}

#[test]
fn a_process_that_starts_leaves_a_live_writers_temporary_file_alone() {
    if let Some(role) = child_role() {
        open(&role.args[0]).write("a", "theirs").wait().unwrap();
        return;
    }
    let tree = Tree::new();
    let kernel_locks = tree.hold_kernel_locks();
    let child = Child::spawn([tree.root.display()]);
    let staged = |text: &str| tree.names().iter().any(|it| is_temporary_of(&tree, it, text.len()));
    eventually("the child has staged its file", || staged("theirs"));
    let write = tree.files.write("b", "mine");
    let write = std::thread::spawn(|| write.wait());
    eventually("this process has swept and staged", || staged("mine"));
    drop(kernel_locks);
    child.join();
    write.join().unwrap().unwrap();
    assert_eq!((tree.text("a"), tree.text("b")), ("theirs".into(), "mine".into()));
}

#[cfg(unix)]
#[test]
fn a_full_disk_gives_an_error_and_the_old_file() {
    if child_role().is_none() {
        return Child::spawn([""]).join();
    }
    let tree = Tree::new();
    tree.put("a", "old");
    crate::full_disk::limit_file_size(Some(1 << 16));
    let outcomes = [
        tree.files.write("a", filled("new")).wait(),
        tree.files.append("a", filled("new")).wait(),
        tree.files.edit("a", |_| Ok(filled("new"))).wait(),
        futures::executor::block_on(tree.files.write("new/b", filled("new")).into_future()),
    ];
    assert_eq!(outcomes.map(crate::support::code), [Code::Storage; 4]);
    assert_eq!((tree.text("a"), crate::names_in(&tree.root)), ("old".into(), vec!["a".into()]));

    crate::full_disk::limit_file_size(None);
    tree.files.write("a", filled("new")).wait().unwrap();
}
