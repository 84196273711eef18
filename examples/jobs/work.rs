//! What the tasks do, on whichever server takes them.

use std::time::Duration;

use leasehold::rmcp_3::tasks::RunningTask;
use leasehold::{Error, Result};
use rmcp::model::{
    ElicitRequest, ElicitRequestParams, ElicitationSchema, ElicitationSchemaBuilder, InputRequest,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum Work {
    Compute(Compute),
    Fail,
    Panic,
    Confirm { filename: String },
    Introduce,
    Greet { name: String },
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compute {
    seconds: u32,
    /// Any text, which the result repeats.
    #[serde(default)]
    label: String,
}

pub async fn run(task: RunningTask<Work>) -> Result<String> {
    match task.payload() {
        Work::Compute(Compute { seconds, label }) => {
            let first = task.last_checkpoint()?.unwrap_or(0);
            for done in first..*seconds {
                task.set_status(format!("{done} of {seconds} s; this run began at {first}"))
                    .await?;
                sleep(SECOND).await;
                task.checkpoint(&(done + 1)).await?;
            }
            Ok(format!("Computed {label:?} for {seconds} s"))
        }
        Work::Fail => {
            sleep(SECOND).await;
            Err(Error::other("this job always fails"))
        }
        Work::Panic => panic!("this job always panics"),
        Work::Confirm { filename } => {
            let form = ElicitationSchema::builder().required_bool("confirm");
            let answer = task.ask("confirm", question(format!("Delete {filename:?}?"), form)).await;
            let is_confirmed = answer["action"] == "accept" && answer["content"]["confirm"] == true;
            Ok(format!("{filename:?} {} be deleted", if is_confirmed { "may" } else { "may not" }))
        }
        Work::Introduce => {
            let (host, guest) = tokio::join!(
                task.ask("host", name_question("Who is the host?")),
                task.ask("guest", name_question("Who is the guest?")),
            );
            Ok(format!("{}, meet {}", name_in(&host), name_in(&guest)))
        }
        Work::Greet { name } => Ok(format!("Hello, {name}!")),
    }
}

pub fn name_question(message: &str) -> InputRequest {
    question(message.into(), ElicitationSchema::builder().required_string("name"))
}

/// The answer to a [`name_question`], which the user may have declined to give.
pub fn name_in(response: &Value) -> &str {
    response["content"]["name"].as_str().unwrap_or("stranger")
}

fn question(message: String, form: ElicitationSchemaBuilder) -> InputRequest {
    let requested_schema = form.build_unchecked();
    let form = ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema };
    InputRequest::Elicitation(ElicitRequest::new(form))
}
