//! An MCP server through which agents claim a note, add to it and count its words.

use std::time::Duration;

use anyhow::Context;
use leasehold::{
    Cache, Claim, Code, Collection, Database, Error, Key, LockManager, Record, Reservation,
    ReservationId, Version,
};
use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServiceExt, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

type Reply<T> = leasehold::Result<Json<T>>;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
struct Note {
    lines: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct ClaimNote {
    agent: String,
    note: String,
    wait_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct Append {
    note: String,
    line: String,
    reservation: ReservationId,
}

#[derive(Deserialize, JsonSchema)]
struct Count {
    note: String,
}

#[derive(Serialize, JsonSchema)]
struct Counted {
    words: usize,
}

struct Notes {
    locks: LockManager,
    notes: Collection<Note>,
    words: Cache<Version, usize>,
}

#[tool_router(server_handler)]
impl Notes {
    /// Claims a note, so that no other agent can.
    #[tool]
    async fn claim(
        &self,
        Parameters(args): Parameters<ClaimNote>,
        call: RequestContext<RoleServer>,
    ) -> Reply<Reservation> {
        let request = self.locks.reserve([Claim::exclusive(Key::name(&args.note))]);
        let request = request.owner(args.agent).timeout(args.wait_ms.map(Duration::from_millis));
        Ok(Json(request.cancel_on(call.ct.cancelled_owned()).await?))
    }

    /// Adds a line to a note, while the claim lasts.
    #[tool]
    async fn append(&self, Parameters(args): Parameters<Append>) -> Reply<Record<Note>> {
        let update = self.notes.update(args.note, |note| note.lines.push(args.line.clone()));
        Ok(Json(update.or_insert(&Note::default()).under(&args.reservation).await?))
    }

    /// Counts the words of a note, once for each version.
    #[tool]
    async fn count(&self, Parameters(args): Parameters<Count>) -> Reply<Counted> {
        let note = self.notes.get(args.note).await?;
        let note = note.ok_or_else(|| Error::new(Code::NotFound, "there is no such note"))?;
        let count = async || Ok(note.value.lines.join(" ").split_whitespace().count());
        let words = *self.words.get_or_load(&note.version, count).await?;
        Ok(Json(Counted { words }))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let path = std::env::args_os().nth(1).context("give the path of a database")?;
    let db = Database::open(path).await?;
    let words = Cache::builder().capacity(1_000).build();
    let server = Notes { locks: db.locks(), notes: db.collection("notes"), words };
    server.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
