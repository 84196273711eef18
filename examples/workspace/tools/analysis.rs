//! An expensive result, made once for each content: limited, cached in memory and cached on disk.

use std::path::Path;

use leasehold::files::Contents;
use leasehold::{Cache, DiskCache, Error, Limiter, Result, Sha256};
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Workspace;
use crate::arguments::Parameters;

/// Raise this when [`analyze`] changes, so that what it made before is no longer served.
const VERSION: &str = "1";

#[derive(Clone)]
pub struct Analyses {
    /// Each call holds a whole file in memory, so this bounds memory as well as processor time.
    pub limiter: Limiter,
    pub memory: Cache<Sha256, Analysis>,
    pub disk: DiskCache,
}

impl Analyses {
    pub async fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            limiter: Limiter::builder().total(4).queue(1_000).build(),
            memory: Cache::builder().capacity(10_000).build(),
            disk: DiskCache::builder(folder).max_bytes(64 << 20).version(VERSION).open().await?,
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Analyze {
    path: String,
    /// Your name. When calls have to queue, agents take turns.
    agent: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    sha256: Sha256,
    /// The LF bytes, and one more if the last line has none.
    lines: usize,
    /// Whether it is UTF-8 text. If not, as with UTF-16 or a picture, `lines` may mean nothing.
    is_text: bool,
}

#[tool_router(router = analysis_tools, vis = "pub(super)")]
impl Workspace {
    /// Gives the hash and the number of lines of a file in the shared folder.
    #[tool(annotations(read_only_hint = true))]
    async fn analyze_file(
        &self,
        Parameters(args): Parameters<Analyze>,
        call: CancellationToken,
    ) -> Result<Json<Analysis>> {
        let (files, Analyses { limiter, memory, disk }) = (self.files()?, &self.analyses);
        let cancelled = || call.clone().cancelled_owned();
        let _permit =
            limiter.acquire(args.agent.unwrap_or_default()).cancel_on(cancelled()).await?;

        let file = files.read(args.path).cancel_on(cancelled()).await?;
        let sha256 = file.sha256();
        let compute = async || {
            tokio::task::spawn_blocking(move || analyze(&file)).await.map_err(Error::other)
        };
        let load = async || disk.get_or_load(sha256.as_bytes(), compute).await;
        Ok(Json(*memory.get_or_load(&sha256, load).cancel_on(cancelled()).await?))
    }
}

fn analyze(file: &Contents) -> Analysis {
    Analysis {
        sha256: file.sha256(),
        lines: file.bytes().split_inclusive(|byte| *byte == b'\n').count(),
        is_text: file.text().is_ok_and(|text| !text.contains('\0')),
    }
}
