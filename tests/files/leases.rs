//! Changes under their own leases and under the caller's, on every backend.

use std::fs;
use std::thread;
use std::time::Duration;

use leasehold::{Claim, Code, LockManager};

use crate::support::{Place, Task, code, eventually, on_every_backend, on_shared_backends, secs};
use crate::{LINES, Tree, assert_all_fail, finish_line, lines};

on_every_backend!(
    forty_edits_all_stand,
    forty_edits_under_one_reservation_all_stand,
    a_claimed_file_is_busy_but_can_be_read,
    a_change_in_the_way_names_its_owner_and_purpose,
    a_grant_has_to_cover_every_path_exclusively,
    a_change_whose_lease_ends_does_not_commit,
    every_grant_that_is_given_has_to_be_live,
    grants_cover_the_paths_between_them,
    changes_under_one_grant_queue_only_among_themselves,
    a_claim_on_a_path_as_it_is_spelled_guards_it,
    of_two_who_claim_two_spellings_neither_writes_past_the_other,
);
on_shared_backends!(a_lease_revoked_from_elsewhere_at_the_last_moment_does_not_commit);

/// A file `a`, under the place's locks.
fn tree(place: &Place, text: &str) -> Tree {
    let tree = Tree::with(place.open().locks());
    tree.put("a", text);
    tree
}

fn edit_in_threads(place: &Place, tree: &Tree, under: Option<leasehold::ReservationId>) {
    let handles = [tree.files.clone(), tree.another_handle(&place.open().locks())];
    thread::scope(|scope| {
        for (line, files) in (0..LINES).zip(handles.iter().cycle()) {
            scope.spawn(move || files.edit("a", finish_line(line)).under(under).wait().unwrap());
        }
    });
    assert_eq!((tree.text("a"), tree.names()), (lines("done"), vec!["a".into()]));
}

fn forty_edits_all_stand(place: Place) {
    edit_in_threads(&place, &tree(&place, &lines("open")), None);
}

fn forty_edits_under_one_reservation_all_stand(place: Place) {
    let tree = tree(&place, &lines("open"));
    let held = tree.locks.reserve([Claim::exclusive("a")]).wait().unwrap();
    edit_in_threads(&place, &tree, Some(held.id()));
}

fn a_claimed_file_is_busy_but_can_be_read(place: Place) {
    let tree = tree(&place, "old");
    tree.put("Src/b", "old");
    #[cfg(unix)]
    tree.link("link", "Src/b");
    let link = if cfg!(unix) { "link" } else { "src/B" };
    let files = &tree.files;
    let _lease = tree.locks.shared(files.key("Src").wait().unwrap()).owner("ada").wait().unwrap();
    let outcomes = vec![
        files.write(link, "x").timeout(Duration::ZERO).wait().map(drop),
        files.append("SRC/new", "x").timeout(Duration::ZERO).wait().map(drop),
        files.edit(tree.path("Src/b"), |_| Ok("x")).timeout(Duration::ZERO).wait().map(drop),
        files.remove("Src/b").timeout(Duration::ZERO).wait(),
        files.rename("Src/b", "c").timeout(Duration::ZERO).wait(),
        files.rename("a", "Src/c").timeout(Duration::ZERO).wait(),
    ];
    assert_all_fail(outcomes, Code::Busy, "ada");
    assert_eq!(files.read(link).wait().unwrap().bytes(), b"old");
    files.write("a", "free").timeout(Duration::ZERO).wait().unwrap();
    assert_eq!(tree.names(), ["Src", "a", "link"][..2 + usize::from(cfg!(unix))]);
}

fn a_claim_on_a_path_as_it_is_spelled_guards_it(place: Place) {
    let tree = tree(&place, "old");
    let (composed, decomposed) = ("caf\u{e9}", "cafe\u{301}");
    tree.put(decomposed, "old");
    let cases = [
        ("README.md", "README.md"),
        ("README.md", "./x/../README.md"),
        ("Docs", "Docs/New/Guide.md"),
        (decomposed, composed),
    ];
    for (claimed, path) in cases {
        let lease = tree.locks.exclusive(claimed).owner("ada").wait().unwrap();
        let write = |text| tree.files.write(path, text).timeout(Duration::ZERO);
        assert_all_fail(vec![write("stranger").wait().map(drop)], Code::Busy, "ada");

        // The holder also passes a stranger who waits for it.
        let mut stranger = Task::pending(write("stranger").timeout(Duration::MAX));
        eventually("the stranger waits", || {
            stranger.poll().is_pending() && !tree.locks.waiters().wait().unwrap().is_empty()
        });
        write("holder").under(&lease).wait().unwrap();
        assert_eq!(tree.files.read(path).wait().unwrap().bytes(), b"holder");
        drop(lease);
        stranger.finish().unwrap();
    }
}

/// The folded key is also the one that a process of release 0.1.0 claims.
fn of_two_who_claim_two_spellings_neither_writes_past_the_other(place: Place) {
    let tree = tree(&place, "old");
    let claim = |key| tree.locks.exclusive(key).owner(key).wait().unwrap();
    let write = |lease| tree.files.write("A.md", "x").under(lease).timeout(Duration::ZERO).wait();
    let (spelled, folded) = (claim("A.md"), claim("a.md"));
    assert_all_fail(vec![write(&spelled).map(drop)], Code::Busy, r#"by "a.md""#);
    assert_all_fail(vec![write(&folded).map(drop)], Code::Busy, r#"by "A.md""#);
    tree.files.write("A.md", "x").under(&spelled).under(&folded).wait().unwrap();
}

fn a_change_in_the_way_names_its_owner_and_purpose(place: Place) {
    let tree = tree(&place, "old");
    for (purpose, shown) in [(None, "edit the file"), (Some("fix a typo"), "fix a typo")] {
        let edit = tree.files.edit("a", |_| {
            let busy = tree.files.remove("a").timeout(Duration::ZERO).wait().unwrap_err();
            let holder = &busy.report().holders[0];
            assert_eq!(holder.keys, ["a"]);
            Ok(format!("{:?} {:?}", holder.owner, holder.purpose))
        });
        edit.owner("ada").purpose(purpose).wait().unwrap();
        assert_eq!(tree.text("a"), format!("{:?} {:?}", Some("ada"), Some(shown)));
    }
    assert_eq!(code(tree.files.remove("a").owner("x".repeat(1025)).wait()), Code::LimitExceeded);
}

fn a_grant_has_to_cover_every_path_exclusively(place: Place) {
    let tree = tree(&place, "old");
    let files = &tree.files;
    let lease = tree.locks.acquire([Claim::shared("a"), Claim::exclusive("src")]).wait().unwrap();
    files.write("src/b", "mine").under(&lease).wait().unwrap();
    #[cfg(unix)]
    tree.link("src/link", "../a");
    let outcomes = vec![
        files.write("a", "x").under(&lease).wait().map(drop),
        #[cfg(unix)]
        files.write("src/link", "x").under(&lease).wait().map(drop),
        files.write("src2", "x").under(&lease).wait().map(drop),
        files.rename("src/b", "c").under(&lease).wait(),
        files.rename("a", "src/c").under(&lease).wait(),
    ];
    assert_all_fail(outcomes, Code::InvalidInput, "no exclusive claim");
    let foreign = LockManager::new().exclusive("a").wait().unwrap();
    assert_eq!(code(files.write("a", "x").under(&foreign).wait()), Code::LeaseLost);
    assert_eq!((tree.text("a"), tree.text("src/b")), ("old".into(), "mine".into()));
}

fn a_change_whose_lease_ends_does_not_commit(place: Place) {
    let tree = tree(&place, "old");
    let expire = || place.clock.advance(secs(31));
    let revoke = || {
        let fence = tree.locks.holders().wait().unwrap()[0].fence;
        tree.locks.revoke(fence, "enough").wait().unwrap();
    };
    for end in [&expire as &(dyn Fn() + Sync), &revoke] {
        for is_reserved in [false, true] {
            let reserve = || tree.locks.reserve([Claim::exclusive("a")]).ttl(secs(10)).wait();
            let held = is_reserved.then(|| reserve().unwrap().id());
            let edit = tree.files.edit("a", |_| {
                end();
                Ok("stale")
            });
            assert_eq!(code(edit.under(held).timeout(Duration::MAX).wait()), Code::LeaseLost);
            assert_eq!((tree.text("a"), tree.names()), ("old".into(), vec!["a".into()]));
        }
    }
}

fn every_grant_that_is_given_has_to_be_live(place: Place) {
    let tree = tree(&place, "old");
    let reserve = |key| tree.locks.reserve([Claim::exclusive(key)]).wait().unwrap().id();
    let lost = reserve("a");
    tree.locks.release(lost).wait().unwrap();
    let (files, live) = (&tree.files, reserve("a"));
    for [first, second] in [[lost, live], [live, lost]] {
        assert_eq!(code(files.write("a", "x").under(first).under(second).wait()), Code::LeaseLost);
        assert_eq!(code(files.rename("a", "a").under(first).under(second).wait()), Code::LeaseLost);
    }

    let other = reserve("other");
    let edit = files.edit("a", |_| tree.locks.release(other).wait().map(|()| "stale"));
    assert_eq!(code(edit.under(other).under(live).wait()), Code::LeaseLost);
    assert_eq!((tree.text("a"), tree.names()), ("old".into(), vec!["a".into()]));
}

fn grants_cover_the_paths_between_them(place: Place) {
    let tree = tree(&place, "old");
    let [a, b] = ["a", "b"].map(|key| tree.locks.exclusive(key).wait().unwrap());
    let rename = |to| tree.files.rename("a", to).under(&a).under(&b).under(&a).wait();
    assert_eq!(code(rename("c")), Code::InvalidInput);
    rename("b").unwrap();
    assert_eq!(tree.names(), ["b"]);
}

fn a_lease_revoked_from_elsewhere_at_the_last_moment_does_not_commit(place: Place) {
    let (tree, elsewhere) = (tree(&place, "old"), place.open().locks());
    for path in ["a", "new/b"] {
        let kernel_locks = tree.hold_kernel_locks();
        let write = tree.files.write(path, "stale");
        let write = thread::spawn(|| write.wait());
        eventually("the file is staged", || tree.has_temporary());
        let fence = elsewhere.holders().wait().unwrap()[0].fence;
        elsewhere.revoke(fence, "enough").wait().unwrap();
        drop(kernel_locks);
        assert_eq!(code(write.join().unwrap()), Code::LeaseLost);
        assert_eq!((tree.text("a"), tree.names()), ("old".into(), vec!["a".into()]));
    }
}

fn changes_under_one_grant_queue_only_among_themselves(place: Place) {
    let tree = tree(&place, "old");
    let reserve = || tree.locks.reserve(["a", "b"].map(Claim::exclusive)).wait().unwrap().id();
    let at_once = |path, held| tree.files.write(path, "inner").under(held).timeout(Duration::ZERO);
    let first = reserve();
    let stalled = tree.files.edit("a", |_| {
        let busy = at_once("a", first).wait().unwrap_err();
        assert!(busy.code() == Code::Busy && !busy.to_string().contains(".."), "{busy}");
        at_once("b", first).wait()?;
        assert_eq!(tree.locks.holders().wait()?.len(), 1);

        tree.locks.release(first).wait()?;
        at_once("a", reserve()).wait()?;
        Ok("stale")
    });
    assert_eq!(code(stalled.under(first).wait()), Code::LeaseLost);
    assert_eq!(tree.text("a"), "inner");
}

#[test]
fn a_change_under_a_lease_passes_those_who_wait_for_that_lease() {
    let tree = tree(&Place::memory(), "old");
    let lease = tree.locks.exclusive("a").wait().unwrap();
    let waiter = Task::pending(tree.locks.exclusive("a"));
    tree.files.write("a", "x").under(&lease).timeout(Duration::ZERO).wait().unwrap();
    drop(lease);
    assert!(waiter.finish().is_ok());
}

#[cfg(unix)]
#[test]
fn nobody_is_granted_a_path_between_a_commits_last_check_and_its_rename() {
    let tree = Tree::new();
    // The last look at a path that takes long to walk gives time to get in between.
    fs::create_dir(tree.path("d")).unwrap();
    tree.link("slow", "d/../".repeat(700));
    for _ in 0..5 {
        tree.put("a", "old");
        let kernel_locks = tree.hold_kernel_locks();
        let write = tree.files.write("slow/slow/a", "new");
        let write = thread::spawn(|| write.wait());
        eventually("the file is staged", || tree.has_temporary());
        let fence = tree.locks.holders().wait().unwrap()[0].fence;
        kernel_locks.release();
        eventually("the change commits", || write.is_finished() || kernel_locks.is_one_taken());

        // This fails if the change has finished already.
        let _ = tree.locks.revoke(fence, "enough").wait();
        let _lease = tree.locks.exclusive("a").wait().unwrap();
        let when_granted = tree.text("a");
        let expected = if write.join().unwrap().is_ok() { "new" } else { "old" };
        assert_eq!([when_granted, tree.text("a")], [expected; 2]);
    }
}

#[cfg(unix)]
#[test]
fn a_path_is_resolved_again_after_the_grant() {
    let tree = Tree::new();
    tree.link("link", "a");
    let [a, b] = ["a", "b"].map(|key| tree.locks.exclusive(key).wait().unwrap());
    let write = tree.files.write("link", "new");
    let write = thread::spawn(|| write.wait());
    let waits_for =
        |key: &str| tree.locks.waiters().wait().unwrap().iter().any(|w| w.keys == [key]);
    eventually("the write waits for the first target", || waits_for("a"));
    fs::remove_file(tree.path("link")).unwrap();
    tree.link("link", "b");
    drop(a);
    eventually("the write waits for the second target", || waits_for("b"));
    assert_eq!(tree.locks.holders().wait().unwrap().len(), 1);
    drop(b);
    write.join().unwrap().unwrap();
    assert_eq!((tree.text("b"), tree.names()), ("new".into(), vec!["b".into(), "link".into()]));
}

#[test]
fn a_change_made_without_the_lease_is_not_overwritten() {
    let tree = Tree::new();
    let stranger = tree.another_handle(&LockManager::new());
    // Windows does not let a folder be moved while a change has it open.
    let meddlers: [(&(dyn Fn() + Sync), _); 3 + cfg!(unix) as usize] = [
        (&|| tree.put("d/a", "saved in place"), Some("saved in place")),
        (&|| assert!(stranger.write("d/a", "new").wait().is_ok()), Some("new")),
        (&|| fs::remove_file(tree.path("d/a")).unwrap(), None),
        #[cfg(unix)]
        (&|| fs::rename(tree.path("d"), tree.outside.path().join("d")).unwrap(), None),
    ];
    for (meddle, left) in meddlers {
        tree.put("d/a", "old");
        let edit = tree.files.edit("d/a", |_| {
            meddle();
            Ok("mine")
        });
        assert_eq!(code(edit.wait()), Code::Conflict);
        assert_eq!(fs::read_to_string(tree.path("d/a")).ok().as_deref(), left);
    }
    #[cfg(unix)]
    assert_eq!(crate::names_in(&tree.outside.path().join("d")), ["a"]);
}

#[test]
fn handles_with_separate_lock_managers_lose_no_acknowledged_append() {
    let tree = Tree::new();
    let append = || {
        let files = tree.another_handle(&LockManager::new());
        let outcomes = (0..50).map(|_| files.append("a", "x").wait());
        outcomes.flat_map(|it| it.map_err(|e| assert_eq!(e.code(), Code::Conflict))).count()
    };
    let acknowledged: usize = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(append)).map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(tree.text("a").len(), acknowledged);
}
