//! Deadlines, cancellation, dropped requests and executors.

use std::fs;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::future::try_join_all;
use leasehold::request::RequestFuture;
use leasehold::{Claim, Clock, Code, LockManager};

use crate::stalls::{SLOTS, WAITERS, assert_unrelated_calls_succeed, lower_open_file_limit};
use crate::support::{
    Child, PATIENCE, Place, Spawner, Task, child_role, code, eventually, live_databases, ms,
    on_every_backend, on_every_executor, secs,
};
use crate::{LINES, LOCKS_FOLDER, Tree, finish_line, lines};

on_every_executor!(forty_edits_in_tasks_all_stand, other_tasks_run_on_while_a_change_waits);
on_every_backend!(a_change_dropped_after_each_poll_is_whole_or_absent_and_leaks_nothing);

async fn forty_edits_in_tasks_all_stand(spawner: Spawner) {
    let tree = Tree::new();
    tree.put("a", lines("open"));
    let edit = |line| spawner.spawn(tree.files.edit("a", finish_line(line)).into_future());
    try_join_all((0..LINES).map(edit)).await.unwrap();
    assert_eq!(tree.files.read("a").await.unwrap().text().unwrap(), lines("done"));
}

/// Only this task can end either wait, so a change that blocked the executor would time out.
async fn other_tasks_run_on_while_a_change_waits(spawner: Spawner) {
    let tree = Tree::new();
    let (lease, kernel_locks) = (tree.locks.exclusive("a").await, tree.hold_kernel_locks());
    let write = spawner.spawn(tree.files.write("a", "new").into_future());
    let start = Instant::now();
    while tree.locks.waiters().await.unwrap().is_empty() {
        assert!(start.elapsed() < PATIENCE, "the change was never seen waiting for its lease");
        smol::future::yield_now().await;
    }
    drop(lease);
    while !tree.has_temporary() {
        assert!(start.elapsed() < PATIENCE, "the change was never seen waiting for the kernel");
        assert_eq!(code(tree.files.read("a").await), Code::NotFound);
    }
    drop(kernel_locks);
    write.await.unwrap();
    assert_eq!(tree.text("a"), "new");
}

fn a_change_dropped_after_each_poll_is_whole_or_absent_and_leaks_nothing(place: Place) {
    let tree = Tree::with(place.open().locks());
    for is_reserved in [false, true] {
        let reserve = || tree.locks.reserve([Claim::exclusive("a")]).wait().unwrap().id();
        let held = is_reserved.then(reserve);
        // Each poll starts a step, which the drop then races with or finds finished.
        for lets_the_step_finish in [false, true] {
            for polls in 0.. {
                tree.put("a", "old");
                let edit = tree.files.edit("a", |_| Ok("dropped")).under(held).into_future();
                let is_finished = poll_and_drop(edit, polls, lets_the_step_finish);

                // The clock stands still, so a leaked lease would keep this waiting.
                let later = tree.files.append("a", ", later").under(held);
                complete(later.into_future());
                eventually("no temporary file is left", || !tree.has_temporary());
                let text = tree.text("a");
                assert!(text == "dropped, later" || !is_finished && text == "old, later", "{text}");
                if is_finished {
                    break;
                }
            }
        }
        held.into_iter().for_each(|held| tree.locks.release(held).wait().unwrap());
        eventually("nothing is held", || tree.locks.holders().wait().unwrap().is_empty());
        assert_eq!(tree.locks.waiters().wait().unwrap(), []);
    }
}

/// Unlike `.wait()` on a clock that stands still, this fails if the request is stuck.
fn complete<T>(request: RequestFuture<'_, T>) {
    assert!(poll_and_drop(request, usize::MAX, true));
}

fn poll_and_drop<T>(request: RequestFuture<'_, T>, polls: usize, lets_it_finish: bool) -> bool {
    let mut task = Task::new(request);
    for poll in 1..=polls {
        if let Poll::Ready(outcome) = task.poll() {
            return outcome.map(|_| true).unwrap();
        }
        if poll < polls || lets_it_finish {
            task.wait_until_woken();
        }
    }
    false
}

/// A write to `a` that has staged its file and waits for the kernel's lock.
fn staged<'a, T>(tree: &Tree, write: RequestFuture<'a, T>) -> Task<RequestFuture<'a, T>> {
    let mut task = Task::pending(write);
    eventually("the file is staged", || {
        assert!(task.poll().is_pending());
        tree.has_temporary()
    });
    task
}

fn tree_on(clock: &Clock) -> Tree {
    let tree = Tree::with(LockManager::builder().clock(clock.clone()).build());
    tree.put("a", "old");
    tree
}

#[track_caller]
fn assert_untouched(tree: &Tree) {
    eventually("no temporary file is left", || !tree.has_temporary());
    assert_eq!((tree.text("a"), tree.locks.holders().wait().unwrap()), ("old".into(), vec![]));
}

#[test]
fn a_kernel_lock_that_cannot_be_had_ends_at_the_deadline() {
    let clock = Clock::manual();
    let tree = tree_on(&clock);
    let _kernel_locks = tree.hold_kernel_locks();
    let write = || tree.files.write("a", "new").timeout(secs(5));

    let task = staged(&tree, write().into_future());
    clock.advance(secs(5));
    assert_eq!(code(task.finish()), Code::TimedOut);
    assert_untouched(&tree);

    thread::scope(|scope| {
        let blocking = scope.spawn(|| write().wait());
        eventually("the file is staged", || tree.has_temporary());
        clock.advance(secs(5));
        assert_eq!(code(blocking.join().unwrap()), Code::TimedOut);
    });
    assert_untouched(&tree);
}

#[test]
fn a_lock_file_that_cannot_be_made_fails_the_change() {
    let tree = tree_on(&Clock::manual());
    fs::write(tree.path(LOCKS_FOLDER), "in the way").unwrap();
    assert_eq!(code(tree.files.write("a", "new").wait()), Code::Storage);
    assert_eq!(code(tree.files.remove("a").wait()), Code::Storage);
    assert_untouched(&tree);
}

#[test]
fn a_change_that_is_cancelled_or_dropped_before_its_rename_is_withdrawn() {
    let tree = tree_on(&Clock::manual());
    let _kernel_locks = tree.hold_kernel_locks();
    let (cancel, signal) = oneshot::channel::<()>();
    let task = staged(&tree, tree.files.write("a", "new").cancel_on(signal).into_future());
    drop(cancel);
    assert_eq!(code(task.finish()), Code::Cancelled);
    assert_untouched(&tree);

    drop(staged(&tree, tree.files.write("a", "new").timeout(Duration::MAX).into_future()));
    assert_untouched(&tree);
}

#[test]
fn a_change_that_is_no_longer_polled_holds_nobody_past_its_ttl() {
    let clock = Clock::manual();
    let tree = tree_on(&clock);
    for polls in 1.. {
        let mut stalled = Task::new(tree.files.write("a", "stalled").timeout(Duration::MAX));
        let is_finished = (0..polls).any(|_| {
            let is_ready = stalled.poll().is_ready();
            if !is_ready {
                stalled.wait_until_woken();
            }
            is_ready
        });
        clock.advance(secs(31));
        complete(tree.files.write("a", "next").into_future());
        assert_eq!(tree.text("a"), "next");
        if is_finished {
            break;
        }
    }
}

#[test]
fn more_changes_than_blocking_threads_all_finish() {
    if child_role().is_none() {
        return Child::spawn([""]).join();
    }
    crate::support::with_two_io_threads(|| {
        for (db, _place) in live_databases() {
            let tree = Tree::with(db.locks());
            let writes = (0..20).map(|name| tree.files.write(name.to_string(), "x").into_future());
            futures::executor::block_on(try_join_all(writes)).unwrap();
            assert_eq!(tree.names().len(), 20);
        }
    });
}

#[test]
fn changes_that_wait_for_a_kernel_lock_take_no_thread() {
    if child_role().is_none() {
        return Child::spawn([""]).join();
    }
    lower_open_file_limit();
    crate::support::with_two_io_threads(|| {
        let tree = tree_on(&Clock::manual());
        let kernel_locks = tree.hold_kernel_locks();
        let write = |name: usize| Task::pending(tree.files.write(name.to_string(), "x"));
        let mut writes: Vec<_> = (0..WAITERS).map(write).collect();
        eventually("as many files are staged as there are slots", || {
            assert!(writes.iter_mut().all(|write| write.poll().is_pending()));
            tree.names().len() == 1 + SLOTS
        });
        assert_unrelated_calls_succeed();

        assert_eq!(
            futures::executor::block_on(tree.files.read("a").into_future()).unwrap().bytes(),
            b"old"
        );

        // Nobody polls the writes now, and yet each that is staged passes its lock on to the next.
        drop(kernel_locks);
        eventually("every staged write lands", || !tree.has_temporary());
        for left in (0..WAITERS).rev() {
            eventually("another write ends", || {
                writes.retain_mut(|write| write.poll().map(Result::unwrap).is_pending());
                writes.len() <= left
            });
        }
        assert_eq!(tree.names().len(), 1 + WAITERS);
    });
}

#[cfg(unix)]
#[test]
fn a_thousand_calls_at_once_need_few_open_files() {
    use leasehold::{DiskCache, JsonFile};
    if child_role().is_none() {
        return Child::spawn([""]).join();
    }
    async fn all<T>(call: impl Fn(usize) -> RequestFuture<'static, T>) -> Vec<T> {
        try_join_all((0..1000).map(call)).await.unwrap()
    }
    lower_open_file_limit();
    // The clock stands still, so no lease or deadline ends, however slow the disk is.
    let clock = Clock::manual();
    let tree = tree_on(&clock);
    let (files, path) = (&tree.files, |n: usize| format!("deep/in/{}/{n}", n % 7));
    let doc =
        |n| JsonFile::<u32>::builder(tree.path(path(n) + ".json")).clock(clock.clone()).open();
    let disk = DiskCache::builder(tree.outside.path()).clock(clock.clone()).open().wait().unwrap();
    futures::executor::block_on(async {
        all(|n| files.write(path(n), "one").into_future()).await;
        all(|n| files.edit(path(n), |_| Ok("two")).into_future()).await;
        let read = all(|n| files.read(path(n)).into_future()).await;
        assert!(read.iter().all(|file| file.bytes() == b"two"));

        // Half of these are to one document.
        all(|n| doc(n % 2 * n).update(|count| *count += 1).into_future()).await;
        assert_eq!(all(|n| doc(n).read().into_future()).await.iter().sum::<u32>(), 1000);

        all(|n| disk.insert(path(n), n).into_future()).await;
        assert!(
            all(|n| disk.get::<usize>(path(n)).into_future()).await.iter().all(Option::is_some)
        );
    });
}

#[test]
fn changes_that_are_forgotten_with_their_files_open_give_up_their_slots() {
    let tree = tree_on(&Clock::manual());
    let forget = |name: usize| {
        let mut write = Task::new(tree.files.write(name.to_string(), "x"));
        while tree.locks.holders().wait().unwrap().len() <= name {
            assert!(write.poll().is_pending());
            write.wait_until_woken();
        }
        write
    };
    let _forgotten: Vec<_> = (0..SLOTS).map(forget).collect();
    complete(tree.files.write("a", "new").into_future());
    assert_eq!(tree.text("a"), "new");
}

/// Fills the root with more temporary files of dead writers than a millisecond can get through.
fn litter(tree: &Tree) {
    let name = |number: u32| tree.path(format!(".leasehold-tmp-{number:032x}"));
    (0..10_000).for_each(|number| fs::write(name(number), "").unwrap());
}

#[test]
fn removing_dead_writers_files_stops_at_the_deadline() {
    let tree = Tree::new();
    litter(&tree);
    let outcome = tree.files.write("a", "x").timeout(ms(1)).wait();
    assert!(outcome.err().is_none_or(|error| error.code() == Code::TimedOut));
    assert!(tree.has_temporary());

    tree.another_handle(&tree.locks).write("a", "x").wait().unwrap();
    assert_eq!(tree.names(), ["a"]);
}

#[test]
fn the_search_for_a_hard_links_original_ends_at_the_deadline() {
    let tree = Tree::new();
    litter(&tree);
    tree.put("a", "old");
    fs::hard_link(tree.path("a"), tree.path("b")).unwrap();
    assert_eq!(code(tree.files.read("b").timeout(ms(1)).wait()), Code::TimedOut);
    assert_eq!(tree.files.read("b").wait().unwrap().bytes(), b"old");
}

#[test]
fn a_blocking_edit_whose_closure_outlasts_the_deadline_changes_nothing() {
    let clock = Clock::manual();
    let tree = tree_on(&clock);
    let edit = tree.files.edit("a", |_| {
        clock.advance(secs(5));
        Ok("late")
    });
    assert_eq!(code(edit.timeout(secs(5)).wait()), Code::TimedOut);
    assert_untouched(&tree);
}
