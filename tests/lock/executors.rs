//! The same async code on every executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use leasehold::lock::{Acquire, Renew, Reserve};
use leasehold::request::{Request, RequestFuture};
use leasehold::{Clock, Code, Error, Lease, LockManager, Reservation};
use smol::future::yield_now;

use crate::support::{Spawner, code, live_databases, ms, on_every_executor};

on_every_executor!(tasks_exclude_each_other, other_tasks_run_on_while_a_lease_waits);

async fn tasks_exclude_each_other(spawner: Spawner) {
    for (db, _place) in live_databases() {
        let inside = Arc::new(AtomicBool::new(false));
        let tasks = (0..16).map(|_| {
            let (locks, inside) = (db.locks(), Arc::clone(&inside));
            spawner.spawn(async move {
                for _ in 0..5 {
                    let lease = locks.exclusive("k").await.unwrap();
                    assert!(!inside.swap(true, Ordering::SeqCst));
                    yield_now().await;
                    lease.fenced(|| Ok(())).await.unwrap();
                    inside.store(false, Ordering::SeqCst);
                }
            })
        });
        join_all(tasks).await;
        assert_eq!(db.locks().stats().granted, 80);
    }
}

async fn other_tasks_run_on_while_a_lease_waits(spawner: Spawner) {
    for (db, _place) in live_databases() {
        let locks = db.locks();
        let held = locks.exclusive("k").await.unwrap();
        let waiter = spawner.spawn(locks.exclusive("k").into_future());
        while locks.waiters().await.unwrap().is_empty() {
            yield_now().await;
        }
        assert_eq!(code(locks.exclusive("k").timeout(ms(10)).await), Code::Busy);
        drop(held);
        drop(waiter.await.unwrap());
    }
}

#[test]
fn handles_and_guards_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn sent<T: Send + 'static>() {}
    shared::<(LockManager, Lease, Reservation, Clock, Error)>();
    sent::<(Acquire, Reserve, Renew, Request<()>, RequestFuture<'static, Lease>)>();
}
