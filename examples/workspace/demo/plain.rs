//! The server that the demo compares with, written with care but without leasehold.
//!
//! It replaces files atomically and is sent one call at a time, so one copy alone would lose nothing.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::{fs, io};

use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::{ServiceExt, tool, tool_router};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::scenes::EDITED_FILE;
use crate::tools::Task;

const BOARD: &str = "tasks.json";

type Board = BTreeMap<String, Task>;
type Reply = Result<Json<Value>, String>;

#[derive(Deserialize, schemars::JsonSchema)]
struct OnTask {
    id: String,
    #[serde(default)]
    value: Task,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Edit {
    old: String,
    new: String,
}

struct Plain {
    folder: PathBuf,
}

pub async fn run(folder: PathBuf) -> anyhow::Result<()> {
    Plain { folder }.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

#[tool_router(server_handler)]
impl Plain {
    #[tool]
    fn create_task(&self, Parameters(args): Parameters<OnTask>) -> Reply {
        reply(self.change_board(|board| drop(board.insert(args.id, args.value))))
    }

    #[tool]
    fn vote(&self, Parameters(args): Parameters<OnTask>) -> Reply {
        reply(self.change_board(|board| {
            let votes = board.entry(args.id).or_default().entry("votes").or_insert(json!(0));
            *votes = json!(votes.as_u64().unwrap_or(0) + 1);
        }))
    }

    #[tool]
    fn edit_file(&self, Parameters(Edit { old, new }): Parameters<Edit>) -> Reply {
        let text = fs::read_to_string(self.folder.join(EDITED_FILE));
        reply(
            text.and_then(|text| {
                self.replace(EDITED_FILE, text.replacen(&old, &new, 1).as_bytes())
            }),
        )
    }

    #[tool]
    fn get_task(&self, Parameters(args): Parameters<OnTask>) -> Reply {
        let task = self.board().map_err(|error| error.to_string())?.remove(&args.id);
        Ok(Json(json!({ "value": task.ok_or("there is no such task")? })))
    }
}

impl Plain {
    fn board(&self) -> io::Result<Board> {
        match fs::read(self.folder.join(BOARD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Board::new()),
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }

    fn change_board(&self, change: impl FnOnce(&mut Board)) -> io::Result<()> {
        let mut board = self.board()?;
        change(&mut board);
        self.replace(BOARD, &serde_json::to_vec(&board)?)
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(name))?;
        Ok(())
    }
}

fn reply(outcome: io::Result<()>) -> Reply {
    outcome.map(|()| Json(json!({}))).map_err(|error| error.to_string())
}
