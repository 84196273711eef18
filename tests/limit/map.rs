//! Fan-out, on one task and on threads.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use futures::channel::oneshot;
use leasehold::{Code, Error, Limiter, Result};
use smol::future::yield_now;

use crate::support::{PATIENCE, Task, eventually, secs};
use crate::{Census, assert_idle, manual, take, with_total};

fn codes<T>(results: Vec<Result<T>>) -> Vec<Result<T, Code>> {
    results.into_iter().map(|result| result.map_err(|error| error.code())).collect()
}

/// Inputs that are ready when the test says.
fn gates(count: usize) -> (Vec<oneshot::Sender<usize>>, Vec<oneshot::Receiver<usize>>) {
    (0..count).map(|_| oneshot::channel()).unzip()
}

async fn opened(gate: oneshot::Receiver<usize>) -> Result<usize> {
    gate.await.map_err(Error::other)
}

#[test]
fn results_are_in_input_order_and_every_error_is_kept() {
    let (limiter, _) = with_total(4);
    let (senders, inputs) = gates(4);
    let mut map = Task::new(limiter.map("ada", inputs, opened));
    for (n, sender) in senders.into_iter().enumerate().rev() {
        assert!(map.poll().is_pending());
        if n % 2 == 0 {
            sender.send(n).unwrap();
        }
    }
    assert_eq!(codes(map.finish()), [Ok(0), Err(Code::Other), Ok(2), Err(Code::Other)]);
    assert_idle(limiter.stats());
}

#[test]
fn calls_run_side_by_side_up_to_the_cap_and_inputs_are_taken_as_needed() {
    let (limiter, _) = manual(Limiter::builder().total(8).per_owner(3));
    let (census, taken) = (Census::new(), AtomicUsize::new(0));
    let (mut senders, inputs) = gates(10);
    let inputs = inputs.into_iter().inspect(|_| _ = taken.fetch_add(1, SeqCst));
    let mut map = Task::pending(limiter.map("ada", inputs, async |gate| {
        let _running = census.birth();
        opened(gate).await
    }));
    assert_eq!((census.alive(), taken.load(SeqCst)), (3, 3));

    // A slow first call does not hold up the fourth.
    senders.remove(1).send(1).unwrap();
    assert!(map.poll().is_pending());
    assert_eq!((census.alive(), taken.load(SeqCst)), (3, 4));
    drop(senders);
    assert_eq!((map.finish().len(), census.peak()), (10, 3));
}

#[test]
fn a_map_neither_queues_nor_times_out_behind_its_own_calls() {
    let (limiter, clock) = manual(Limiter::builder().total(1).queue(0));
    let (senders, inputs) = gates(3);
    let mut map = Task::new(limiter.map("ada", inputs, opened));
    for sender in senders {
        assert!(map.poll().is_pending());
        clock.advance(secs(3600));
        sender.send(7).unwrap();
    }
    assert_eq!(codes(map.finish()), [Ok(7); 3]);
}

#[test]
fn each_deadline_starts_when_its_input_is_queued() {
    let (limiter, clock) = with_total(1);
    let held = take(&limiter, "bob");
    let mut map = Task::pending(limiter.map("ada", 0..3, async |n| Ok(n)).timeout(secs(10)));
    clock.advance(secs(10));
    assert!(map.poll().is_pending());
    clock.advance(secs(9));
    assert!(map.poll().is_pending());
    assert_eq!(limiter.stats().waiting, 1);
    drop(held);
    assert_eq!(codes(map.finish()), [Err(Code::TimedOut), Ok(1), Ok(2)]);
}

#[test]
fn running_calls_go_on_while_an_input_is_queued() {
    let (limiter, _) = with_total(2);
    let _held = take(&limiter, "bob");
    let results = Task::pending(limiter.map("ada", 0..3, async |n| {
        yield_now().await;
        Ok(n)
    }));
    assert_eq!(codes(results.finish()), [Ok(0), Ok(1), Ok(2)]);
}

#[test]
fn another_owner_gets_the_next_permit_that_a_map_frees() {
    let (limiter, _) = with_total(2);
    let (mut senders, inputs) = gates(1_000);
    let mut map = Task::pending(limiter.map("busy", inputs, opened));
    let quiet = Task::pending(limiter.acquire("quiet"));
    senders.remove(0).send(0).unwrap();
    assert!(map.poll().is_pending());
    assert!(quiet.finish().is_ok());
}

#[test]
fn a_map_dropped_after_any_poll_gives_every_permit_back() {
    for polls in 0.. {
        let (limiter, _) = with_total(3);
        let held = take(&limiter, "bob");
        let mut map = Task::new(limiter.map("ada", 0..7, async |n| {
            yield_now().await;
            yield_now().await;
            Ok(n)
        }));
        let finished = (0..polls).any(|_| map.poll().is_ready());
        drop((map, held));
        assert_idle(limiter.stats());
        if finished {
            return assert!(polls > 3);
        }
    }
}

#[test]
fn a_signal_cancels_the_inputs_that_have_not_started() {
    // With a permit held by another, an input is in the queue when the signal fires.
    for others in 0..2 {
        let (limiter, _) = with_total(1 + others);
        let _held = (others > 0).then(|| take(&limiter, "bob"));
        let (mut senders, inputs) = gates(3);
        let (cancel, signal) = oneshot::channel::<()>();
        let mut map = Task::pending(limiter.map("ada", inputs, opened).cancel_on(signal));
        drop(cancel);
        assert!(map.poll().is_pending());
        assert_eq!(limiter.stats().waiting, 0);
        senders.remove(0).send(5).unwrap();
        assert_eq!(codes(map.finish()), [Ok(5), Err(Code::Cancelled), Err(Code::Cancelled)]);
    }
}

#[test]
fn a_map_that_can_get_no_permit_has_an_error_for_each_input() {
    let refused = [Err(Code::LimitExceeded); 2];
    assert_eq!(codes(Limiter::new(0).map("ada", 0..2, async |n| Ok(n)).wait()), refused);
    assert_eq!(codes(Limiter::new(1).map_blocking("x".repeat(1025), 0..2, Ok).wait()), refused);
    assert!(Limiter::new(0).map("ada", 0..0, async |n| Ok(n)).wait().is_empty());
}

#[test]
fn a_long_map_of_ready_calls_lets_other_tasks_run() {
    let (limiter, _) = with_total(4);
    let map = Task::pending(limiter.map("ada", 0..1_000, async |n| Ok(n)));
    assert!(map.finish().into_iter().map(Result::unwrap).eq(0..1_000));
}

#[test]
fn a_panicking_call_reaches_the_caller_and_leaks_no_permit() {
    let (limiter, _) = with_total(3);
    let map = limiter.map::<_, (), _>("ada", 0..9, async |n| match n {
        2 => panic!("expected"),
        _ => pending().await,
    });
    assert!(catch_unwind(AssertUnwindSafe(|| map.wait())).is_err());
    assert_idle(limiter.stats());
}

#[test]
fn blocking_calls_run_on_named_threads_up_to_the_cap() {
    let (limiter, _) = with_total(4);
    let (census, all_four) = (Census::new(), Barrier::new(4));
    let call = |n| {
        let _running = census.birth();
        all_four.wait();
        assert_eq!(thread::current().name(), Some("leasehold-map"));
        if n == 5 { Err(Error::new(Code::NotFound, "five")) } else { Ok(n) }
    };
    let results = limiter.map_blocking("ada", 0..12, call).timeout(Duration::ZERO).wait();
    let expected = (0..12).map(|n| if n == 5 { Err(Code::NotFound) } else { Ok(n) });
    assert_eq!(codes(results), expected.collect::<Vec<_>>());
    assert_eq!(census.peak(), 4);
    assert_idle(limiter.stats());
}

#[test]
fn after_a_blocking_call_panics_the_others_keep_their_permits_until_they_end() {
    let (limiter, _) = with_total(2);
    let (release, released) = mpsc::channel::<()>();
    let call = |input: Option<mpsc::Receiver<()>>| {
        Ok(input.expect("expected").recv_timeout(PATIENCE).is_ok())
    };
    thread::scope(|scope| {
        let map = scope.spawn(|| limiter.map_blocking("ada", [Some(released), None], call).wait());
        eventually("the panic", || matches!(limiter.stats(), s if (s.granted, s.in_use) == (2, 1)));
        assert!(!map.is_finished());
        release.send(()).unwrap();
        assert!(map.join().is_err());
    });
    assert_idle(limiter.stats());
}

#[test]
fn an_input_is_not_refused_behind_a_call_that_could_have_ended() {
    let (limiter, _) = manual(Limiter::builder().total(2).queue(0));
    let _held = take(&limiter, "bob");
    assert_eq!(codes(limiter.map("ada", 0..3, async |n| Ok(n)).wait()), [Ok(0), Ok(1), Ok(2)]);
}
