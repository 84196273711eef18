//! What the demo's agents do. Each scene counts by reading back what the servers kept.

use std::path::Path;
use std::{fmt, fs};

use anyhow::Result;
use futures::future::try_join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::{Value, json};

use super::agent::{Agent, Tools};

pub const EDITED_FILE: &str = "leasehold-demo.txt";

const CREATES: usize = 200;
const VOTES: usize = 400;
const EDITS: usize = 40;
const INTERRUPTED_VOTES: usize = 50;

pub struct Count {
    pub what: &'static str,
    pub found: usize,
    pub expected: usize,
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.found, self.expected)
    }
}

pub struct Stage {
    agents: Vec<Tools>,
    /// Starts every id, so that the demo can run on a database that is in use.
    prefix: String,
}

impl Stage {
    pub fn new(agents: &[Agent]) -> Result<Self> {
        let prefix = format!("demo-{:016x}/", getrandom::u64()?);
        Ok(Self { agents: agents.iter().map(Agent::tools).collect(), prefix })
    }

    pub async fn creates(&self) -> Result<Count> {
        let task = |n| json!({ "id": self.id(n), "value": { "title": format!("Task {n}") } });
        self.share_out(CREATES, "create_task", task).await?;
        let mut found = 0;
        for n in 0..CREATES {
            let task = self.agents[0].attempt("get_task", json!({ "id": self.id(n) })).await?;
            found += usize::from(task.is_ok());
        }
        Ok(Count { what: "Created tasks that exist", found, expected: CREATES })
    }

    pub async fn votes(&self) -> Result<Count> {
        let id = &self.id("popular");
        self.create(id).await?;
        self.share_out(VOTES, "vote", |_| json!({ "id": id })).await?;
        let found = self.votes_of(id).await?;
        Ok(Count { what: "Votes on one task that counted", found, expected: VOTES })
    }

    /// Each edit is to a different line of one file in `root`.
    pub async fn edits(&self, root: &Path) -> Result<Count> {
        let (file, line) = (root.join(EDITED_FILE), |n, state| format!("line {n} is {state}\n"));
        fs::write(&file, (0..EDITS).map(|n| line(n, "old")).collect::<String>())?;
        let edit = |n| json!({ "path": EDITED_FILE, "old": line(n, "old"), "new": line(n, "new") });
        self.share_out(EDITS, "edit_file", edit).await?;

        let text = fs::read_to_string(file)?;
        let found = (0..EDITS).filter(|n| text.contains(&line(*n, "new"))).count();
        Ok(Count { what: "Edits of one file that stand", found, expected: EDITS })
    }

    /// One agent outlives its reservation, another takes over, and the first writes anyway.
    pub async fn expired_holder(&self) -> Result<Count> {
        let (slow, next) = (&self.agents[0], &self.agents[1]);
        let base = self.create(&self.id("contested")).await?;
        let paths = [&base["id"]];
        let lost = slow.call("claim", json!({ "agent": "slow", "paths": paths, "ttl_ms": 100 }));
        let lost = lost.await?;
        let held = next.call("claim", json!({ "agent": "next", "paths": paths })).await?;

        let save = json!({ "base": base, "edited": { "stale": true }, "reservation": lost["reservation"] });
        let reply = slow.attempt("save_task", save).await?;
        let is_refused = reply.is_err_and(|report| report["code"] == "lease_lost");
        let is_unchanged = next.call("get_task", json!({ "id": base["id"] })).await? == base;
        next.call("release", json!({ "reservation": held["reservation"] })).await?;

        let found = usize::from(is_refused && is_unchanged);
        Ok(Count { what: "Writes under an expired claim that were refused", found, expected: 1 })
    }

    /// A server is killed amid a burst of votes. Those that got no reply, which may or may not have
    /// been applied, are sent to another server with the same retry keys.
    pub async fn killed_server(&self, victim: Agent) -> Result<Count> {
        let id = &self.id("interrupted");
        self.create(id).await?;
        let vote = |n: usize| json!({ "id": id, "retry_key": n.to_string() });

        let doomed = &victim.tools();
        let mut burst: FuturesUnordered<_> = (0..INTERRUPTED_VOTES)
            .map(|n| async move { (n, doomed.call("vote", vote(n)).await.is_ok()) })
            .collect();
        let mut outcomes: Vec<_> = burst.by_ref().take(INTERRUPTED_VOTES / 5).collect().await;
        victim.kill().await?;
        outcomes.extend(burst.collect::<Vec<_>>().await);

        for (n, _) in outcomes.into_iter().filter(|(_, is_acknowledged)| !is_acknowledged) {
            self.agents[0].call("vote", vote(n)).await?;
        }
        let found = self.votes_of(id).await?;
        let what = "Votes that counted once, across a killed server";
        Ok(Count { what, found, expected: INTERRUPTED_VOTES })
    }

    /// Deletes the tasks that the scenes made.
    pub async fn clear(&self) -> Result<()> {
        let board = &self.agents[0];
        let page = board.call("list_tasks", json!({ "after": self.prefix, "limit": 1000 })).await?;
        let ids = page["tasks"].as_array().into_iter().flatten().map(|task| task["id"].as_str());
        let ours = ids.flatten().filter(|id| id.starts_with(&self.prefix));
        try_join_all(ours.map(|id| board.call("delete_task", json!({ "id": id })))).await?;
        Ok(())
    }

    /// Makes `calls` calls that have to succeed. The agents work at once, each on one at a time.
    async fn share_out(
        &self,
        calls: usize,
        tool: &'static str,
        arguments: impl Fn(usize) -> Value,
    ) -> Result<()> {
        let work = async |(first, agent): (usize, &Tools)| {
            for n in (first..calls).step_by(self.agents.len()) {
                agent.call(tool, arguments(n)).await?;
            }
            anyhow::Ok(())
        };
        try_join_all(self.agents.iter().enumerate().map(work)).await.map(drop)
    }

    fn id(&self, name: impl fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    async fn create(&self, id: &str) -> Result<Value> {
        self.agents[0].call("create_task", json!({ "id": id, "value": {} })).await
    }

    async fn votes_of(&self, id: &str) -> Result<usize> {
        let mut task = self.agents[0].call("get_task", json!({ "id": id })).await?;
        Ok(serde_json::from_value(task["value"]["votes"].take())?)
    }
}
