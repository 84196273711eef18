//! Brings the official server's file into the database, once.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use anyhow::anyhow;
use leasehold::{Database, JsonFile};
use sha2::{Digest, Sha256};

use crate::graph::Graph;
use crate::log;
use crate::model::Line;

/// The id of the record that holds the imported file's digest. It is not the file's path, since a
/// folder that has moved must not be imported again.
const MARKER: &str = "memory.jsonl";
/// Enough for the largest transaction, on a slow disk.
const TIMEOUT: Duration = Duration::from_secs(600);

/// The marker commits with the lines, so of any number of processes that start together, one imports.
pub async fn once(db: &Database, graph: &Graph, path: &Path) -> anyhow::Result<()> {
    let imports = db.collection::<String>("imports");
    let digest = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
    if let Some(imported) = imports.get(MARKER).await? {
        if fs::read(path).is_ok_and(|bytes| digest(&bytes) != imported.value) {
            log(format_args!("{path:?} is not the file that was imported, and is not read"));
        }
        return Ok(());
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => read.map_err(|why| anyhow!("cannot read {path:?}: {why}"))?,
    };
    let file = JsonFile::<Vec<Line>>::builder(path).json_lines().open();
    let lines = file.read().await.map_err(|why| anyhow!("nothing was imported: {why}"))?;
    if lines.is_empty() {
        return Ok(());
    }

    let digest = digest(&bytes);
    let import = db.transact(async |tx| {
        if tx.get(&imports, MARKER).await?.is_some() {
            return Ok(false);
        }
        // A file that comes after the first use may be an export of this very graph.
        let present: HashSet<_> = graph.read(&tx).await?.into_lines().collect();
        for line in lines.iter().filter(|line| !present.contains(line)) {
            match line {
                Line::Entity(entity) => graph.insert_entity(&tx, entity)?,
                Line::Relation(relation) => graph.insert_relation(&tx, relation)?,
            }
        }
        tx.insert(&imports, MARKER, &digest).map(|()| true)
    });
    if import.timeout(TIMEOUT).await? {
        log(format_args!("imported {path:?}, which is not read or changed from now on"));
    }
    Ok(())
}
