//! The registry on every executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures::future::join_all;
use leasehold::{Code, Session};
use smol::future::yield_now;

use crate::Rig;
use crate::support::{Spawner, on_every_executor};

async fn a_name_never_has_two_values_while_tasks_use_and_remove_it(spawner: Spawner) {
    let alive = Arc::new(AtomicU32::new(0));
    let in_hook = Arc::clone(&alive);
    let rig = Rig::new(|b| b.on_close(move |_| _ = in_hook.fetch_sub(1, SeqCst)));
    let tasks = (0..100).map(|n| {
        let (sessions, alive) = (rig.sessions.clone(), Arc::clone(&alive));
        spawner.spawn(async move {
            let init = async || {
                yield_now().await;
                Ok(alive.fetch_add(1, SeqCst))
            };
            let session = sessions.get_or_init("k", init).await.unwrap();
            yield_now().await;
            assert_eq!((*session, alive.load(SeqCst)), (0, 1));
            drop(session);
            if n % 5 == 0
                && let Err(error) = sessions.remove("k").await
            {
                assert_eq!(error.code(), Code::NotFound);
            }
        })
    });
    join_all(tasks).await;
    rig.sessions.shutdown().await.unwrap();
    assert_eq!(alive.load(SeqCst), 0);
}

async fn closing_waits_for_a_task_that_holds_the_session_across_an_await(spawner: Spawner) {
    let rig = Rig::new(|b| b);
    let session = rig.sessions.open("ada", 1).unwrap();
    let (handle, sessions) = (Session::id(&session).clone(), rig.sessions.clone());
    let user = spawner.spawn(async move {
        while sessions.stats().closing == 0 {
            yield_now().await;
        }
        *session
    });
    rig.sessions.close("ada", handle).await.unwrap();
    assert_eq!((rig.closed.try_recv().unwrap().value, user.await), (1, 1));
}

on_every_executor!(
    a_name_never_has_two_values_while_tasks_use_and_remove_it,
    closing_waits_for_a_task_that_holds_the_session_across_an_await,
);
