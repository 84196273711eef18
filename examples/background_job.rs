//! A background job that can be watched, taken over and stopped, and that never publishes late.
//!
//! Its lease is its heartbeat, and a snapshot cell carries its progress. [`Indexer`] is the pattern
//! to copy. `main` stages each mishap, on a manual clock so that it has nothing to sleep through.

use std::time::Duration;

use leasehold::{Clock, Code, Error, LockManager, Result, SnapshotCell};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// A job that takes longer than this over one step counts as stalled.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// A result shares a cell with its input, so one version check covers both.
struct Project {
    pages: Vec<&'static str>,
    words: Option<usize>,
}

#[derive(Debug, Default, PartialEq)]
struct Progress {
    worker: &'static str,
    pages_done: usize,
}

#[derive(Clone)]
struct Indexer {
    locks: LockManager,
    project: SnapshotCell<Project>,
    progress: SnapshotCell<Progress>,
    stop: CancellationToken,
}

impl Indexer {
    /// Waits until no live worker has the job, does it, and publishes the result.
    async fn run<Step: Future<Output = usize>>(
        &self,
        worker: &'static str,
        mut count_words: impl FnMut(&'static str) -> Step,
    ) -> Result<()> {
        let job = async {
            let turn = self.locks.exclusive("index").owner(worker).ttl(HEARTBEAT);
            let lease = turn.timeout(Duration::MAX).await?;
            let input = self.project.load();

            let mut words = 0;
            for (pages_done, page) in (1..).zip(&input.pages) {
                words += count_words(page).await;
                // Renewing by hand, unlike `keep_alive`, shows that the work itself is moving.
                lease.renew().await?;
                let progress = self.progress.clone();
                lease.fenced(move || Ok(progress.store(Progress { worker, pages_done }))).await?;
            }

            // The fence refuses a worker that was taken over, and the version one whose input was.
            let result = Project { pages: input.pages.clone(), words: Some(words) };
            let project = self.project.clone();
            lease.fenced(move || project.store_if(input.version(), result).map(drop)).await
        };
        // Dropping the job at any point gives up its lease, or its place in the queue.
        let outcome = self.stop.run_until_cancelled(job).await;
        outcome.unwrap_or_else(|| Err(Error::new(Code::Cancelled, "the server is stopping")))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let clock = Clock::manual();
    let indexer = Indexer {
        locks: LockManager::builder().clock(clock.clone()).build(),
        project: SnapshotCell::new(Project { pages: vec!["a b", SLOW_PAGE], words: None }),
        progress: SnapshotCell::new(Progress::default()),
        stop: CancellationToken::new(),
    };

    let (stalled, resume) = start_and_stall(&indexer, "ada").await?;
    let standby = tokio::spawn({
        let indexer = indexer.clone();
        async move { indexer.run("bob", async |page| words_in(page)).await }
    });
    clock.advance(2 * HEARTBEAT);
    standby.await??;
    assert_eq!(indexer.project.load().words, Some(5));
    println!("ada missed her heartbeat, so bob took over and published");

    drop(resume);
    println!("ada woke up and was refused; {}", failure(stalled, Code::LeaseLost).await?);
    assert_eq!(*indexer.progress.load(), Progress { worker: "bob", pages_done: 2 });

    let (outdated, resume) = start_and_stall(&indexer, "cy").await?;
    indexer.project.store(Project { pages: vec!["a b c d", SLOW_PAGE], words: None });
    drop(resume);
    println!("cy's input was replaced as she worked; {}", failure(outdated, Code::Conflict).await?);
    assert_eq!(indexer.project.load().words, None);

    let (interrupted, _resume) = start_and_stall(&indexer, "dee").await?;
    indexer.stop.cancel();
    println!("dee was stopped in mid-step; {}", failure(interrupted, Code::Cancelled).await?);
    drop(indexer.locks.exclusive("index").await?);
    assert_eq!(indexer.project.load().words, None);
    println!("nothing is held, and nothing stale was published");
    Ok(())
}

const SLOW_PAGE: &str = "a slow page";

fn words_in(page: &str) -> usize {
    page.split_whitespace().count()
}

/// Starts a worker, and watches it do its first page. It hangs on the next until the sender is dropped.
async fn start_and_stall(
    indexer: &Indexer,
    worker: &'static str,
) -> Result<(JoinHandle<Result<()>>, oneshot::Sender<()>)> {
    let (resume, resumed) = oneshot::channel();
    let mut resumed = Some(resumed);
    let count_words = move |page| {
        let stall = resumed.take_if(|_| page == SLOW_PAGE);
        async move {
            if let Some(resumed) = stall {
                let _ = resumed.await;
            }
            words_in(page)
        }
    };

    let (before, own) = (indexer.progress.load().version(), indexer.clone());
    let job = tokio::spawn(async move { own.run(worker, count_words).await });
    assert_eq!(*indexer.progress.changed(before).await?, Progress { worker, pages_done: 1 });
    Ok((job, resume))
}

async fn failure(job: JoinHandle<Result<()>>, expected: Code) -> anyhow::Result<Error> {
    let error = job.await?.expect_err("the job should have failed");
    assert_eq!(error.code(), expected);
    Ok(error)
}
