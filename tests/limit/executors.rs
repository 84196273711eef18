//! Many callers at once, on each executor and on plain threads.

use std::sync::Arc;
use std::thread;

use futures::future::join_all;
use leasehold::limit::Pooled;
use leasehold::{Code, Limiter, Pool};
use smol::future::yield_now;

use crate::pool::counted;
use crate::support::{Spawner, code, ms, on_every_executor};
use crate::{Census, assert_idle, manual, take, with_total};

on_every_executor!(tasks_keep_to_both_caps, a_wait_times_out, maps_of_several_owners_share_a_pool,);

async fn tasks_keep_to_both_caps(spawner: Spawner) {
    let (limiter, _) = manual(Limiter::builder().total(4).per_owner(2));
    let (all, each) = (Census::new(), [(); 3].map(|()| Census::new()));
    let tasks = (0..60).map(|n| {
        let (limiter, all, own) = (limiter.clone(), Arc::clone(&all), Arc::clone(&each[n % 3]));
        spawner.spawn(async move {
            for _ in 0..10 {
                let _permit = limiter.acquire((n % 3).to_string()).await.unwrap();
                let _running = (all.birth(), own.birth());
                yield_now().await;
            }
        })
    });
    join_all(tasks).await;
    assert!(all.peak() <= 4 && each.iter().all(|own| own.peak() <= 2));
    assert_eq!(limiter.stats().granted, 600);
    assert_idle(limiter.stats());
}

async fn a_wait_times_out(spawner: Spawner) {
    let pool = Pool::builder_blocking(|| Ok(())).capacity(1).build();
    let _held = pool.get("ada").await.unwrap();
    let waiter = spawner.spawn(pool.get("bob").timeout(ms(5)).into_future());
    assert_eq!(code(waiter.await), Code::TimedOut);
}

async fn maps_of_several_owners_share_a_pool(spawner: Spawner) {
    let (limiter, _) = with_total(6);
    let (pool, census, _) = counted(|pool| pool.capacity(3));
    let maps = ["ada", "bob", "cy"].map(|owner| {
        let (limiter, pool) = (limiter.clone(), pool.clone());
        spawner.spawn(async move {
            let inputs: Vec<usize> = (0..50).collect();
            let call = async |n: &usize| {
                let value = pool.get(owner).await?;
                yield_now().await;
                if n.is_multiple_of(7) {
                    Pooled::discard(value);
                }
                Ok(n * 2)
            };
            limiter.map(owner, &inputs, call).await
        })
    });
    for results in join_all(maps).await {
        assert!(results.into_iter().map(Result::unwrap).eq((0..50).map(|n| n * 2)));
    }
    assert!(census.peak() <= 3);
    assert_eq!(pool.stats().discarded, 24);
    assert_idle(pool.stats().checkouts);
}

#[test]
fn threads_that_come_and_give_up_keep_to_the_cap_and_leave_nothing() {
    let (limiter, census) = (Limiter::new(2), Census::new());
    thread::scope(|scope| {
        for thread in 0..6 {
            let (limiter, census) = (&limiter, &census);
            scope.spawn(move || {
                for call in 0..300 {
                    let request = limiter.acquire((thread % 3).to_string()).timeout(ms(call % 3));
                    if let Ok(_permit) = request.wait() {
                        let _running = census.birth();
                        thread::yield_now();
                    }
                }
            });
        }
    });
    let stats = limiter.stats();
    assert_eq!(stats.granted + stats.timed_out, 1_800);
    assert!(census.peak() <= 2);
    assert_idle(stats);
    drop((take(&limiter, "ada"), take(&limiter, "ada")));
}
