//! The scene in which agents work off a queue while some of them are killed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::agent::{Agent, Tools};
use super::scenes::Count;

const JOBS: usize = 100;
/// Jobs that are not done by then count as lost.
const PATIENCE: Duration = Duration::from_secs(60);
const LONG_TTL_MS: u64 = 600_000;

/// Each victim is killed with two jobs: one that it is just finishing, and one that it abandons.
///
/// A job counts if exactly one finish of it was acknowledged, and that one's result is stored.
pub async fn killed_workers(victims: Vec<Agent>, survivors: &[Agent]) -> Result<Count> {
    let survivors: Vec<_> = survivors.iter().map(Agent::tools).collect();
    let (board, finished) = (&survivors[0], Finished::default());
    let add = |n: usize| board.call("add_work", json!({ "id": n.to_string(), "value": n }));
    try_join_all((0..JOBS).map(add)).await?;

    let mut abandoned = Vec::new();
    for victim in victims {
        let doomed = victim.tools();
        let interrupted = take(&doomed, LONG_TTL_MS, 30_000).await?;
        abandoned.push(take(&doomed, 200, 30_000).await?);
        ensure!(!interrupted.is_null(), "a server found no work");
        let (reply, killed) = tokio::join!(finished.finish(&doomed, &interrupted), victim.kill());
        killed?;
        // With no reply, the call may or may not have been applied.
        if reply.is_err() {
            finished.finish(board, &interrupted).await?;
        }
    }

    let started = Instant::now();
    let work_off = async |agent: &Tools| {
        while finished.0.lock().len() < JOBS && started.elapsed() < PATIENCE {
            let work = take(agent, LONG_TTL_MS, 100).await?;
            if !work.is_null() {
                finished.finish(agent, &work).await?;
            }
        }
        anyhow::Ok(())
    };
    try_join_all(survivors.iter().map(work_off)).await?;
    // The dead workers' agents come back too late, and have to be refused.
    try_join_all(abandoned.iter().map(|work| finished.finish(board, work))).await?;

    let (finished, mut found) = (finished.0.into_inner(), 0);
    for id in (0..JOBS).map(|n| n.to_string()) {
        let stored = board.call("get_work", json!({ "id": id })).await?;
        let attempts = finished.iter().filter(|work| work["id"] == id).map(|work| &work["attempt"]);
        found += usize::from(attempts.eq([&stored["result"]]));
    }
    Ok(Count { what: "Jobs done exactly once, while workers are killed", found, expected: JOBS })
}

async fn take(agent: &Tools, ttl_ms: u64, wait_ms: u64) -> Result<Value> {
    let key = getrandom::u64()?.to_string();
    let take = json!({ "agent": "worker", "ttl_ms": ttl_ms, "wait_ms": wait_ms, "retry_key": key });
    loop {
        match agent.attempt("take_work", take.clone()).await? {
            Ok(mut taken) => return Ok(taken["work"].take()),
            // The wait ended during the commit. The same call finds out what became of that.
            Err(report) => {
                ensure!(report["code"] == "outcome_unknown", "take_work failed: {report}")
            }
        }
    }
}

/// The work whose finish has been acknowledged.
#[derive(Default)]
struct Finished(Mutex<Vec<Value>>);

impl Finished {
    /// Fails only if there is no reply.
    async fn finish(&self, agent: &Tools, work: &Value) -> Result<()> {
        let (reservation, attempt) = (&work["reservation"], &work["attempt"]);
        let finish =
            json!({ "reservation": reservation, "result": attempt, "retry_key": "finish" });
        if agent.attempt("finish_work", finish).await?.is_ok() {
            self.0.lock().push(work.clone());
        }
        Ok(())
    }
}
