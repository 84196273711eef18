//! The tools. All but one only start a task.

use std::sync::Arc;

use leasehold::Result;
use leasehold::rmcp_3::tasks::{TaskReply, Tasks, task_methods};
use leasehold::rmcp_3::{Parameters, with_reports};
use rmcp::handler::server::tool::{InputResponses, IntoCallToolResult, ToolRouter};
use rmcp::model::{
    CallToolResponse, Implementation, InputRequiredResult, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::work::{Compute, Work, name_in, name_question};

type Call = RequestContext<RoleServer>;

#[derive(Clone)]
pub struct Jobs {
    tasks: Tasks<Work>,
    tools: Arc<ToolRouter<Self>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Greet {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Delete {
    filename: String,
}

#[tool_router]
impl Jobs {
    pub fn new(tasks: Tasks<Work>) -> Self {
        Self { tasks, tools: Arc::new(with_reports(Self::tool_router())) }
    }

    /// Greets somebody at once, without a task.
    #[tool]
    fn greet(&self, Parameters(Greet { name }): Parameters<Greet>) -> String {
        format!("Hello, {name}!")
    }

    /// Takes as many seconds as you say.
    #[tool]
    async fn slow_compute(
        &self,
        Parameters(args): Parameters<Compute>,
        call: Call,
    ) -> Result<TaskReply> {
        self.tasks.start(&Work::Compute(args), &call).await
    }

    /// Reports an error after a second.
    #[tool]
    async fn failing_job(&self, call: Call) -> Result<TaskReply> {
        self.tasks.start(&Work::Fail, &call).require_extension().await
    }

    /// Panics, which fails its task with a protocol error.
    #[tool]
    async fn protocol_error_job(&self, call: Call) -> Result<TaskReply> {
        self.tasks.start(&Work::Panic, &call).await
    }

    /// Asks whether a file may be deleted, and says what the answer was. It touches no file.
    #[tool]
    async fn confirm_delete(
        &self,
        Parameters(Delete { filename }): Parameters<Delete>,
        call: Call,
    ) -> Result<TaskReply> {
        self.tasks.start(&Work::Confirm { filename }, &call).await
    }

    /// Asks for two names at once.
    #[tool]
    async fn multi_input(&self, call: Call) -> Result<TaskReply> {
        self.tasks.start(&Work::Introduce, &call).await
    }

    /// Asks for a name before it starts a task, which greets that name.
    #[tool]
    async fn test_tool_with_task(
        &self,
        InputResponses(responses): InputResponses,
        call: Call,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(response) = responses.unwrap_or_default().remove("user_name") else {
            let questions = [("user_name".into(), name_question("What is your name?"))];
            return Ok(InputRequiredResult::from_input_requests(questions.into()).into());
        };
        let greet = Work::Greet { name: name_in(&response).into() };
        self.tasks.start(&greet, &call).require_extension().await.into_call_tool_result()
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Jobs {
    task_methods!(tasks);

    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
            .with_server_info(Implementation::new("jobs", env!("CARGO_PKG_VERSION")))
    }
}
