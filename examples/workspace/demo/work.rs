//! The scene in which agents work off a queue while some of them are killed.

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::agent::{Agent, Tools};
use super::scenes::Count;

const JOBS: usize = 100;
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
        let interrupted = take(&doomed).await?;
        let left = take(&doomed).await?;
        ensure!(!interrupted.is_null() && !left.is_null(), "a server found no work");
        doomed.call("renew", json!({ "reservation": left["reservation"], "ttl_ms": 200 })).await?;
        abandoned.push(left);
        let (reply, killed) = tokio::join!(finished.finish(&doomed, &interrupted), victim.kill());
        killed?;
        // With no reply, the call may or may not have been applied.
        if reply.is_err() {
            finished.finish(board, &interrupted).await?;
        }
    }

    // Jobs count as lost once every worker has waited for one in vain.
    let work_off = async |agent: &Tools| {
        while !finished.is_all()
            && let work @ Value::Object(_) = take(agent).await?
        {
            finished.finish(agent, &work).await?;
        }
        anyhow::Ok(())
    };
    let mut workers: FuturesUnordered<_> = survivors.iter().map(work_off).collect();
    while !finished.is_all() && workers.next().await.transpose()?.is_some() {}
    drop(workers);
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

/// Waits as long as the server does by default. A short wait could end before a slow database has answered.
async fn take(agent: &Tools) -> Result<Value> {
    let key = getrandom::u64()?.to_string();
    let take = json!({ "agent": "worker", "ttl_ms": LONG_TTL_MS, "retry_key": key });
    match until_known(agent, "take_work", take).await? {
        Ok(mut taken) => Ok(taken["work"].take()),
        Err(report) => bail!("take_work failed: {report}"),
    }
}

/// Repeats a call whose wait ended during its commit. Its retry key finds out what became of that.
async fn until_known(
    agent: &Tools,
    tool: &'static str,
    args: Value,
) -> Result<Result<Value, Value>> {
    loop {
        match agent.attempt(tool, args.clone()).await? {
            Err(report) if report["code"] == "outcome_unknown" => {}
            known => return Ok(known),
        }
    }
}

/// The work whose finish has been acknowledged.
#[derive(Default)]
struct Finished(Mutex<Vec<Value>>);

impl Finished {
    fn is_all(&self) -> bool {
        self.0.lock().len() >= JOBS
    }

    /// It is no failure to be refused because the reservation has ended.
    async fn finish(&self, agent: &Tools, work: &Value) -> Result<()> {
        let (reservation, attempt) = (&work["reservation"], &work["attempt"]);
        let finish =
            json!({ "reservation": reservation, "result": attempt, "retry_key": "finish" });
        match until_known(agent, "finish_work", finish).await? {
            Ok(_) => self.0.lock().push(work.clone()),
            Err(report) => ensure!(report["code"] == "lease_lost", "finish_work failed: {report}"),
        }
        Ok(())
    }
}
