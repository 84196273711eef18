//! Requests that are dropped or cancelled, and callers that call back in.

use std::sync::mpsc::channel;
use std::task::Poll;

use futures::channel::oneshot;
use leasehold::request::RequestFuture;
use leasehold::{Claim, Code, LockManager};

use crate::support::{PATIENCE, Place, Task, code, on_every_backend, waker_calling};
use crate::{assert_empty, flush, is_free, queue};

on_every_backend!(
    a_request_dropped_after_any_poll_leaves_nothing,
    a_request_dropped_while_its_transaction_may_be_running_leaves_nothing,
    a_waiter_dropped_as_its_turn_comes_passes_the_turn_on,
    a_signal_ends_a_wait_but_never_a_lease,
    a_dropped_lease_is_released_before_the_next_request,
    a_waker_can_call_back_in,
    a_waker_that_panics_strands_nobody,
);

/// In one process, a writer behind a writer waits in a line, and a reader waits in the table.
const IN_LINE_AND_IN_TABLE: [fn(&'static str) -> Claim; 2] = [Claim::exclusive, Claim::shared];

fn a_request_dropped_after_any_poll_leaves_nothing(place: Place) {
    fn drop_after_each_poll<T>(
        locks: &LockManager,
        request: impl Fn() -> RequestFuture<'static, T>,
        undo: impl Fn(T),
    ) {
        for (polls, released_after) in
            (0..5).flat_map(|polls| (0..=polls).map(move |after| (polls, after)))
        {
            let mut held = Some(locks.exclusive("k").wait().unwrap());
            let mut task = Task::new(request());
            for poll in 0..polls {
                held.take_if(|_| poll == released_after);
                let polled = task.poll();
                flush(locks);
                if let Poll::Ready(granted) = polled {
                    undo(granted.unwrap());
                    break;
                }
            }
            drop((held, task));
            assert_empty(locks);
        }
    }

    let locks = place.open().locks();
    let claims = || [Claim::exclusive("k"), Claim::shared("other")];
    drop_after_each_poll(&locks, || locks.acquire(claims()).into_future(), drop);
    drop_after_each_poll(
        &locks,
        || locks.reserve(claims()).into_future(),
        |held| {
            locks.release(held.id()).wait().unwrap();
        },
    );
}

fn a_request_dropped_while_its_transaction_may_be_running_leaves_nothing(place: Place) {
    let locks = place.open().locks();
    for spins in 0..100 {
        let mut task = Task::new(locks.exclusive("k"));
        drop(task.poll());
        (0..spins).for_each(|_| std::thread::yield_now());
        drop(task);
        assert!(is_free(&locks, Claim::exclusive("k")));
    }
}

fn a_waiter_dropped_as_its_turn_comes_passes_the_turn_on(place: Place) {
    let locks = place.open().locks();
    for claim in IN_LINE_AND_IN_TABLE {
        let held = locks.exclusive("k").wait().unwrap();
        let (first, second) =
            (queue(&locks, locks.exclusive("k")), queue(&locks, locks.acquire([claim("k")])));
        drop(held);
        first.wait_until_woken();
        drop(first);
        drop(second.finish().unwrap());
    }
}

fn a_signal_ends_a_wait_but_never_a_lease(place: Place) {
    let locks = place.open().locks();
    let ((fire_first, first), (fire_second, second)) =
        (oneshot::channel::<()>(), oneshot::channel::<()>());
    let held = locks.exclusive("k").cancel_on(first).wait().unwrap();
    let waiter = queue(
        &locks,
        locks.exclusive("k").cancel_on(second).cancel_on(std::future::pending::<()>()),
    );

    drop((fire_first, fire_second));
    assert_eq!(code(waiter.finish()), Code::Cancelled);
    assert_eq!(locks.waiters().wait().unwrap(), []);
    held.release().wait().unwrap();
}

fn a_dropped_lease_is_released_before_the_next_request(place: Place) {
    let locks = place.open().locks();
    for _ in 0..50 {
        drop(locks.exclusive("k").timeout(std::time::Duration::ZERO).wait().unwrap());
    }
}

fn a_waker_can_call_back_in(place: Place) {
    for claim in IN_LINE_AND_IN_TABLE {
        let db = place.open();
        let locks = db.locks();
        let held = locks.exclusive("k").wait().unwrap();
        let mut waiter = queue(&locks, locks.acquire([claim("k")]));

        let (called_back, result) = channel();
        let waker = waker_calling(move || {
            let lease = db.locks().exclusive("other").wait().unwrap();
            db.collection("c").put("a", &1).under(&lease).wait().unwrap();
            called_back.send(db.locks().stats().waiting).unwrap();
        });
        assert!(waiter.poll_with(&waker).is_pending());
        drop(held);
        assert_eq!(result.recv_timeout(PATIENCE), Ok(1));
        drop(waiter);
        flush(&locks);
    }
}

fn a_waker_that_panics_strands_nobody(place: Place) {
    let locks = place.open().locks();
    let held = locks.exclusive("k").wait().unwrap();
    let (mut broken, sound) = (queue(&locks, locks.shared("k")), queue(&locks, locks.shared("k")));
    assert!(broken.poll_with(&waker_calling(|| panic!("a broken waker"))).is_pending());
    drop(held);
    drop(sound.finish().unwrap());
}
