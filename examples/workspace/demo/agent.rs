//! One agent of the demo: a server in a child process, and rmcp's client to it.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::{Peer, RoleClient};
use serde_json::Value;
use tokio::process::{Child, Command};

pub struct Agent {
    client: RunningService<RoleClient, ()>,
    server: Child,
}

impl Agent {
    /// Runs this program again with `args`.
    pub async fn start(args: &[&OsStr]) -> Result<Self> {
        let mut server = Command::new(std::env::current_exe()?)
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = server.stdout.take().zip(server.stdin.take()).context("no pipes")?;
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let lifecycle = ClientLifecycleMode::Discover { preferred_versions };
        let client = ().serve_with_lifecycle(pipes, lifecycle).await;
        Ok(Self { client: client.context("a server did not start")?, server })
    }

    pub fn tools(&self) -> Tools {
        Tools(self.client.peer().clone())
    }

    /// Kills the server with no chance to clean up.
    pub async fn kill(mut self) -> Result<()> {
        Ok(self.server.kill().await?)
    }

    /// Closes the server's stdin, and waits for it to end.
    pub async fn stop(mut self) -> Result<()> {
        self.client.cancel().await?;
        self.server.wait().await?;
        Ok(())
    }
}

/// Calls an agent's tools.
#[derive(Clone)]
pub struct Tools(Peer<RoleClient>);

impl Tools {
    /// The result of a call that has to succeed.
    pub async fn call(&self, tool: &'static str, arguments: Value) -> Result<Value> {
        self.attempt(tool, arguments).await?.map_err(|report| anyhow!("{tool} failed: {report}"))
    }

    /// The result of a call, or the report of its failure.
    pub async fn attempt(&self, tool: &'static str, args: Value) -> Result<Result<Value, Value>> {
        let call = CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(args)?);
        let result = self.0.call_tool(call).await?;
        let content = result.structured_content.unwrap_or_default();
        Ok(if result.is_error == Some(true) { Err(content) } else { Ok(content) })
    }
}
