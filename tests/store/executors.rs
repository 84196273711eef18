//! The same async code on every executor.

use futures::future::join_all;
use leasehold::store::{Batch, Draft, List, Merge, Update, Write};
use leasehold::{Collection, Database, Version};

use crate::support::{Spawner, live_databases, on_every_executor};
use crate::{Task, task, tasks};

on_every_executor!(tasks_write_and_follow_without_loss);

async fn tasks_write_and_follow_without_loss(spawner: Spawner) {
    for (db, _place) in live_databases() {
        let board = tasks(&db);
        let follower = spawner.spawn(board.changed(Version::ZERO).into_future());
        board.insert("hot", &task("a")).await.unwrap();

        let agents = (0..16).map(|agent| {
            let board = board.clone();
            spawner.spawn(async move {
                let base = board.update("hot", |task| task.votes += 1).await.unwrap();
                let mut edited = base.value.clone();
                edited.comments.push(agent.to_string());
                board.merge(&base, &edited).await.unwrap();

                let mut draft = board.checkout().await.unwrap();
                draft.insert(agent.to_string(), task("own"));
                board.commit(&draft).await.unwrap();
            })
        });
        join_all(agents).await;

        let hot = board.get("hot").await.unwrap().unwrap().value;
        assert_eq!((hot.votes, hot.comments.len(), board.len().await.unwrap()), (16, 16, 17));
        assert!(follower.await.unwrap().cursor > Version::ZERO);
    }
}

#[test]
fn handles_and_requests_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn sent<T: Send + 'static>() {}
    shared::<(Database, Collection<std::rc::Rc<u8>>, Draft<Task>)>();
    sent::<(Batch, List<Task>, Write<Task>, Update<'static, Task>, Merge<Task>)>();
}
