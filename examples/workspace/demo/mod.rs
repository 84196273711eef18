//! The `demo` command: one workload on a plain JSON file and on leasehold, and what each kept.

mod agent;
pub mod plain;
mod scenes;
mod work;

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use self::agent::Agent;
use self::scenes::{Count, Stage};
use crate::show::Table;

const AGENTS: usize = 8;

pub async fn run(db: Option<PathBuf>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    let db = db.unwrap_or_else(|| root.join("state.db"));
    // A bad database is reported once, here, and not by every server.
    leasehold::Database::open(&db).await?.close().await?;
    writeln!(std::io::stdout(), "{AGENTS} agents at once, each with its own server process.\n")?;

    let agents = start(&["plain".as_ref(), root.as_ref()]).await?;
    let stage = Stage::new(&agents)?;
    let plain = [stage.creates().await?, stage.votes().await?, stage.edits(root).await?];
    try_join_all(agents.into_iter().map(Agent::stop)).await?;

    // A queue of its own, so that the demo takes nobody's real work.
    let queue = format!("--queue=demo-{:016x}", getrandom::u64()?);
    let (db, folder) = (["--db".as_ref(), db.as_ref()], ["--root".as_ref(), root.as_ref()]);
    let mut agents = start(&[["serve".as_ref(), queue.as_ref()], db, folder].concat()).await?;
    let stage = Stage::new(&agents)?;
    let ours = [
        stage.creates().await?,
        stage.votes().await?,
        stage.edits(root).await?,
        stage.expired_holder().await?,
        stage.killed_server(agents.remove(AGENTS - 1)).await?,
        work::killed_workers(agents.split_off(AGENTS - 3), &agents).await?,
    ];
    stage.clear().await?;
    try_join_all(agents.into_iter().map(Agent::stop)).await?;

    let mut table = Table::new(["", "plain file", "leasehold"]);
    for (scene, ours) in ours.iter().enumerate() {
        let plain = plain.get(scene).map_or("-".into(), Count::to_string);
        table.push([ours.what.into(), plain, ours.to_string()]);
    }
    table.write(&mut anstream::stdout())?;
    ensure!(ours.iter().all(|count| count.found == count.expected), "leasehold lost something");
    Ok(())
}

async fn start(args: &[&OsStr]) -> Result<Vec<Agent>> {
    try_join_all((0..AGENTS).map(|_| Agent::start(args))).await
}
