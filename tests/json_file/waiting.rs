//! Tasks, deadlines and dropped requests.

use std::sync::mpsc;
use std::thread;

use futures::channel::oneshot;
use futures::future::join_all;
use leasehold::{Clock, Code};

use super::support::{self, Spawner, code, eventually, ms, on_every_executor, secs};
use super::*;

/// Holds the file's lock on another thread until the sender is dropped.
fn hold(doc: &JsonFile<Board>) -> mpsc::Sender<()> {
    let (doc, (held, is_held), (release, released)) =
        (doc.clone(), mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        let hold = move |_: &mut Board| _ = (held.send(()), released.recv());
        doc.update(hold).wait()
    });
    is_held.recv().unwrap();
    release
}

async fn forty_tasks_on_separate_handles_all_stand(spawner: Spawner) {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let tasks = (0..40).map(|n| {
        let doc = JsonFile::<Board>::open(it.doc.path());
        spawner.spawn(async move {
            let mut draft = doc.checkout().await.unwrap();
            draft.tasks.push(task(n));
            doc.commit(&draft).await.unwrap();
            doc.update(|board| board.tasks[0].votes += 1).await.unwrap();
        })
    });
    join_all(tasks).await;
    let tasks = it.doc.read().await.unwrap().tasks;
    assert_eq!((tasks.len(), tasks[0].votes), (42, 40));
}

async fn other_tasks_run_while_a_change_waits(spawner: Spawner) {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let (release, doc) = (hold(&it.doc), it.doc.clone());
    let (started, has_started) = oneshot::channel();
    let waiting = spawner.spawn(async move {
        started.send(()).unwrap();
        doc.update(|board| board.tasks[0].votes += 1).await
    });
    has_started.await.unwrap();
    assert_eq!(it.doc.read().await.unwrap().tasks[0].votes, 0);
    drop(release);
    waiting.await.unwrap();
    assert_eq!(it.summary(), "a1 b0");
}

on_every_executor!(forty_tasks_on_separate_handles_all_stand, other_tasks_run_while_a_change_waits);

#[test]
fn a_wait_ends_at_its_deadline_or_signal_and_changes_nothing() {
    let (it, clock): (Fixture, _) = (Fixture::holding(TWO_TASKS), Clock::manual());
    let doc = JsonFile::<Board>::builder(it.doc.path()).clock(clock.clone()).open();
    let _release = hold(&doc);
    let clear = || doc.update(|board| board.tasks.clear());
    assert_eq!(code(clear().cancel_on(async {}).wait()), Code::Cancelled);
    let waiting = clear().into_future();
    clock.advance(secs(30));
    assert_eq!(code(futures::executor::block_on(waiting)), Code::TimedOut);
    assert_eq!(it.text(), TWO_TASKS);
}

#[test]
fn a_change_dropped_after_any_poll_holds_nothing_and_never_lands_late() {
    let it = Fixture::<(u32, u32)>::missing();
    for polls in 1..8 {
        let mut dropped = support::Task::new(it.doc.update(move |pair| *pair = (polls, 0)));
        for poll in 1..=polls {
            if dropped.poll().is_ready() || poll == polls {
                break;
            }
            dropped.wait_until_woken();
        }
        drop(dropped);
        it.doc.update(|pair| *pair = (0, polls)).wait().unwrap();
        assert_eq!(it.doc.update(|pair| *pair).wait().unwrap(), (0, polls));
    }
}

#[test]
fn a_commit_dropped_after_any_poll_can_be_sent_again() {
    let it = Fixture::<Vec<u8>>::missing();
    let mut draft = it.doc.checkout().wait().unwrap();
    for polls in 1..6 {
        draft.push(polls);
        let mut dropped = support::Task::new(it.doc.commit(&draft));
        for _ in 0..polls {
            if dropped.poll().is_ready() {
                break;
            }
            dropped.wait_until_woken();
        }
        drop(dropped);
        it.doc.commit(&draft).wait().unwrap();
    }
    assert_eq!(it.doc.read().wait().unwrap(), [1, 2, 3, 4, 5]);
}

/// Polls a change `polls` times, each time letting the step that it starts finish. Gives it back
/// unless it has finished.
fn stall<F: Future>(
    change: impl IntoFuture<IntoFuture = F>,
    polls: u32,
) -> Option<support::Task<F>> {
    let mut task = support::Task::new(change);
    let is_pending = (0..polls).all(|_| {
        task.poll().is_pending() && {
            task.wait_until_woken();
            true
        }
    });
    is_pending.then_some(task)
}

#[test]
fn a_commit_that_is_no_longer_polled_keeps_no_writer_waiting() {
    for polls in 1.. {
        let it: Fixture = Fixture::holding(TWO_TASKS);
        let mut draft = it.doc.checkout().wait().unwrap();
        draft.tasks[0].votes = 1;
        let Some(stalled) = stall(it.doc.commit(&draft), polls) else { break };
        it.doc.update(|board| board.tasks[1].votes = 2).timeout(secs(20)).wait().unwrap();
        stalled.finish().unwrap();
        assert_eq!(it.summary(), "a1 b2");
    }
}

#[test]
fn an_update_that_is_no_longer_polled_gives_up_the_lock_and_later_sees_what_it_missed() {
    for polls in 1.. {
        let (it, clock) = (Fixture::<u32>::holding("0"), Clock::manual());
        let doc = JsonFile::<u32>::builder(it.doc.path()).clock(clock.clone()).open();
        let Some(stalled) = stall(doc.update(|count| *count += 1), polls) else { break };
        clock.advance(secs(1));
        it.doc.update(|count| *count += 1).timeout(secs(20)).wait().unwrap();
        stalled.finish().unwrap();
        assert_eq!(it.text(), "2");
    }
}

#[test]
fn an_update_keeps_the_lock_for_as_long_as_its_closure_runs() {
    let (it, clock) = (Fixture::<u32>::holding("0"), Clock::manual());
    let doc = JsonFile::<u32>::builder(it.doc.path()).clock(clock.clone()).open();
    let update = doc.update(|_| {
        clock.advance(secs(10));
        code(it.doc.update(|count| *count += 1).timeout(ms(50)).wait())
    });
    assert_eq!(futures::executor::block_on(update.into_future()).unwrap(), Code::TimedOut);
}

#[test]
fn an_undo_is_applied_after_a_commit_that_failed_and_one_that_landed_unseen() {
    let it: Fixture = Fixture::holding(TWO_TASKS);
    let mut draft = it.doc.checkout().wait().unwrap();
    draft.tasks[0].votes = 1;
    let release = hold(&it.doc);
    assert_eq!(code(it.doc.commit(&draft).timeout(secs(0)).wait()), Code::TimedOut);
    drop(release);

    let mut unseen = support::Task::new(it.doc.commit(&draft));
    while it.summary() != "a1 b0" && unseen.poll().is_pending() {
        unseen.wait_until_woken();
    }
    eventually("the second commit lands", || it.summary() == "a1 b0");
    drop(unseen);

    draft.tasks[0].votes = 0;
    it.doc.commit(&draft).wait().unwrap();
    assert_eq!(it.summary(), "a0 b0");
}

#[test]
fn removing_dead_writers_files_stops_at_the_deadline() {
    let it = Fixture::<u32>::holding("0");
    let name = |number: u32| it.folder.path().join(format!(".leasehold-tmp-{number:032x}"));
    (0..10_000).for_each(|number| fs::write(name(number), "").unwrap());
    it.doc.update(|count| *count += 1).timeout(ms(1)).wait().unwrap();
    assert_ne!(it.temporary_files(), 0);
    JsonFile::<u32>::open(it.doc.path()).update(|count| *count += 1).wait().unwrap();
    assert_eq!((&*it.text(), it.temporary_files()), ("2", 0));
}

#[test]
fn more_updates_than_there_are_slots_can_wait_for_each_other_in_their_closures() {
    // It takes every slot of its process.
    if support::child_role().is_none() {
        return support::Child::spawn([""]).join();
    }
    let folder = TempDir::new().unwrap();
    let running = std::sync::atomic::AtomicUsize::new(0);
    let update = |name: usize| {
        let doc = JsonFile::<usize>::open(folder.path().join(name.to_string()));
        let meet = |_: &mut usize| {
            running.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            support::eventually("all run", || {
                running.load(std::sync::atomic::Ordering::SeqCst) == 30
            });
        };
        doc.update(meet).wait().unwrap();
    };
    std::thread::scope(|scope| (0..30).for_each(|name| _ = scope.spawn(move || update(name))));
}
