//! Many tasks share one load, and a load that an edit overtakes is never cached.

use futures::future::try_join_all;
use leasehold::Cache;
use tokio::sync::oneshot;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let outlines = Cache::builder().capacity(1_000).build();

    let parse = async || {
        tokio::task::yield_now().await;
        Ok("fn main")
    };
    let calls = (0..50).map(|_| outlines.get_or_load("main.rs", parse).into_future());
    assert!(try_join_all(calls).await?.iter().all(|outline| **outline == "fn main"));
    assert_eq!(outlines.stats().loads, 1);
    println!("50 calls, 1 load");

    // A slow load has read the old file when the file is edited.
    let (resume, resumed) = oneshot::channel::<()>();
    let mut slow = outlines
        .get_or_load("lib.rs", async || {
            resumed.await.map(|()| "old").map_err(leasehold::Error::other)
        })
        .into_future();
    assert!(futures::poll!(&mut slow).is_pending());
    outlines.invalidate("lib.rs");
    resume.send(()).expect("the load is waiting");
    slow.await?;
    assert_eq!(*outlines.get_or_load("lib.rs", async || Ok("new")).await?, "new");
    println!("the overtaken load was left out");

    // A writer takes its time, and readers carry on meanwhile.
    let mut entry = outlines.write("lib.rs").await?;
    assert_eq!(outlines.get("lib.rs").as_deref(), Some(&"new"));
    entry.set("newer");
    assert_eq!(outlines.get("lib.rs").as_deref(), Some(&"newer"));
    println!("{:?}", outlines.stats());
    Ok(())
}
