//! Tasks, deadlines and dropped requests.

use std::sync::mpsc;
use std::thread;

use futures::channel::oneshot;
use futures::future::join_all;
use leasehold::{Clock, Code};

use super::support::{self, Spawner, code, on_every_executor, secs};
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
