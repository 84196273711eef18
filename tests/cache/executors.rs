//! The cache on every executor.

use futures::channel::oneshot;
use futures::future::join_all;
use leasehold::{Cache, Code};
use smol::future::yield_now;

use crate::support::{Spawner, code, ms, on_every_executor};
use crate::{cache, value};

async fn tasks_share_one_load(spawner: Spawner) {
    let (cache, _) = cache();
    let tasks = (0..100).map(|n| {
        let cache = cache.clone();
        spawner.spawn(async move {
            let load = async || {
                yield_now().await;
                Ok(n)
            };
            *cache.get_or_load("k", load).await.unwrap()
        })
    });
    let values = join_all(tasks).await;
    assert_eq!((values, cache.stats().loads), (vec![value(&cache, "k").unwrap(); 100], 1));
}

async fn writers_that_yield_lose_no_update(spawner: Spawner) {
    let (cache, _) = cache();
    let tasks = (0..50).map(|_| {
        let cache = cache.clone();
        spawner.spawn(async move {
            let mut entry = cache.write("k").await.unwrap();
            let old = entry.get().map_or(0, |old| *old);
            yield_now().await;
            entry.set(old + 1);
        })
    });
    join_all(tasks).await;
    assert_eq!(value(&cache, "k"), Some(50));
}

async fn a_value_held_across_an_await_does_not_block_a_writer(spawner: Spawner) {
    let (cache, _) = cache();
    let held = cache.insert("k".into(), 1);
    let (written, was_written) = oneshot::channel();
    let reader = spawner.spawn(async move { was_written.await.map(|()| *held) });
    cache.write("k").await.unwrap().set(2);
    written.send(()).unwrap();
    assert_eq!((reader.await, value(&cache, "k")), (Ok(1), Some(2)));
}

async fn a_loader_that_awaits_its_own_key_times_out(_: Spawner) {
    let cache = Cache::<String, u32>::builder().build();
    let load = async || Ok(*cache.get_or_load("k", async || Ok(1)).await?);
    assert_eq!(code(cache.get_or_load("k", load).timeout(ms(10)).await), Code::TimedOut);
    assert_eq!(*cache.get_or_load("k", async || Ok(2)).await.unwrap(), 2);
}

on_every_executor!(
    tasks_share_one_load,
    writers_that_yield_lose_no_update,
    a_value_held_across_an_await_does_not_block_a_writer,
    a_loader_that_awaits_its_own_key_times_out,
);
