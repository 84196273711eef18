//! An MCP server whose launches all use one process, and one index for each folder that they work in.
//!
//! `cargo run --features rmcp-3,share --example shared_index`

use std::collections::BTreeSet;
use std::path::PathBuf;

use leasehold::rmcp_3::{Parameters, serve_client, with_reports};
use leasehold::share::Share;
use leasehold::{Error, Result, SessionRegistry};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Spell {
    word: String,
}

struct Speller {
    indexes: SessionRegistry<BTreeSet<String>>,
    words: PathBuf,
}

#[tool_router]
impl Speller {
    /// Says whether a word is in this project's `words.txt`.
    #[tool]
    async fn spell(&self, Parameters(Spell { word }): Parameters<Spell>) -> Result<String> {
        let load = async || {
            let text = tokio::fs::read_to_string(&self.words).await.map_err(Error::other)?;
            Ok(text.trim_start_matches('\u{feff}').split_whitespace().map(String::from).collect())
        };
        // However many agents ask at once, one of them loads it.
        let index = self.indexes.get_or_init(&self.words.to_string_lossy(), load).await?;
        Ok(if index.contains(&word) { "known" } else { "unknown" }.into())
    }
}

#[tool_handler(router = with_reports(Self::tool_router()))]
impl ServerHandler for Speller {}

#[tokio::main]
async fn main() -> Result<()> {
    let share = Share::new("speller", env!("CARGO_PKG_VERSION"));
    // A launch relays in here until its stdin closes. Only the shared process goes further.
    let Some(mut listener) = share.relay_or_listen()? else { return Ok(()) };

    let indexes = SessionRegistry::builder().build();
    while let Some(client) = listener.accept().await? {
        let Some(folder) = client.working_directory() else { continue };
        let speller = Speller { indexes: indexes.clone(), words: folder.join("words.txt") };
        tokio::spawn(serve_client(speller, client));
    }
    indexes.shutdown().await
}
