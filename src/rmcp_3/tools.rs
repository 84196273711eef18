//! Makes a router's tools fail with reports, and say so in their output schemas.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::handler::server::common::FromContextPart;
use rmcp::handler::server::tool::{ToolCallContext, ToolRoute, ToolRouter};
use rmcp::model::{CallToolResult, JsonObject};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::by_name::ByName;
use crate::error::{Code, Error, Report};

/// Serde's messages repeat the value that they refuse, however long it is.
const LONGEST_MESSAGE: usize = 400;

/// Prepares a router whose tools may fail with an [`Error`].
///
/// For a tool that returns `Result<Json<T>>`, rmcp lists the schema of `T` as the output schema. A
/// report does not fit that, and some clients validate failures too. This widens each output schema
/// to "that, or a report".
///
/// It also turns a JSON-RPC error that carries a report, as those of [`Parameters`] do, into a tool
/// result, since a host need not show a JSON-RPC error to its model.
///
/// # Examples
///
/// `#[tool_handler]` evaluates its `router` for each request. A server with many tools can call this
/// once, keep the router in a field, and write `router = self.tools`.
///
/// ```
/// use leasehold::rmcp_3::with_reports;
/// use leasehold::{Code, Error, Record, Result};
/// use rmcp::{Json, ServerHandler, tool, tool_handler, tool_router};
///
/// struct Server;
///
/// #[tool_router]
/// impl Server {
///     #[tool]
///     fn latest(&self) -> Result<Json<Record<u64>>> {
///         Err(Error::new(Code::NotFound, "nothing has been counted"))
///     }
/// }
///
/// #[tool_handler(router = with_reports(Self::tool_router()))]
/// impl ServerHandler for Server {}
///
/// let schema = Server.get_tool("latest").unwrap().output_schema.unwrap();
/// assert_eq!(schema["anyOf"][1]["required"][0], "code");
/// ```
pub fn with_reports<S: Send + Sync + 'static>(mut router: ToolRouter<S>) -> ToolRouter<S> {
    for route in router.map.values_mut() {
        let ToolRoute { mut attr, call, .. } = route.clone();
        if let Some(schema) = &mut attr.output_schema {
            admit_reports(Arc::make_mut(schema));
        }
        *route = ToolRoute::new_dyn(attr, move |context| {
            let outcome = call(context);
            Box::pin(async move {
                match outcome.await {
                    Err(ErrorData { data: Some(data), .. })
                        if Report::deserialize(&data).is_ok() =>
                    {
                        Ok(CallToolResult::structured_error(data).into())
                    }
                    outcome => outcome,
                }
            })
        });
    }
    router
}

/// Widens an output schema to "this, or a report".
///
/// It names only the fields that every report has: a model may be shown it once for each tool.
fn admit_reports(schema: &mut JsonObject) {
    let text = json!({ "type": "string" });
    let report = json!({
        "type": "object",
        "properties": { "code": text, "message": text, "next_step": text },
        "required": ["code", "message", "next_step"],
    });
    if schema.get("anyOf").is_some_and(|branches| branches[1] == report) {
        return;
    }
    // References start at the root, and revisions before 2026-07-28 want `"type": "object"` there.
    let stays = |(keyword, value): &(String, Value)| match keyword.as_str() {
        "$schema" | "$id" | "$defs" | "definitions" => true,
        "type" => value == "object",
        _ => false,
    };
    let success: JsonObject;
    (*schema, success) = std::mem::take(schema).into_iter().partition(stays);
    schema.insert("anyOf".into(), json!([success, report]));
}

/// A tool's arguments. It stands in for rmcp's extractor of the same name, whose refusals are bare
/// text.
///
/// Arguments that do not fit `T` give `invalid_input`, with the path of the field. The router has to
/// pass through [`with_reports`] for that to be a tool result. `#[tool]` finds this type by its name,
/// so do not rename it in a `use`.
///
/// Unlike serde_json, it refuses an array in place of a struct. It cannot do so within what serde reads
/// ahead: flattened fields, and enums with a `tag` or that are `untagged`.
///
/// # Examples
///
/// ```
/// use leasehold::rmcp_3::Parameters;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// #[serde(deny_unknown_fields)]
/// struct Greet {
///     name: String,
/// }
///
/// struct Server;
///
/// #[rmcp::tool_router]
/// impl Server {
///     #[rmcp::tool]
///     fn greet(&self, Parameters(args): Parameters<Greet>) -> String {
///         format!("Hello, {}", args.name)
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Parameters<T>(pub T);

impl<S, T: DeserializeOwned> FromContextPart<ToolCallContext<'_, S>> for Parameters<T> {
    fn from_context_part(call: &mut ToolCallContext<'_, S>) -> Result<Self, ErrorData> {
        let arguments = Value::Object(call.arguments.take().unwrap_or_default());
        let parsed = serde_path_to_error::deserialize(ByName(arguments));
        parsed.map(Self).map_err(|why| bad_arguments(why).into())
    }
}

impl<T: JsonSchema> JsonSchema for Parameters<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

pub(super) fn bad_arguments(why: impl Display) -> Error {
    let why = why.to_string();
    Error::new(Code::InvalidInput, format!("bad arguments: {why:.LONGEST_MESSAGE$}"))
        .with_next_step("Correct the arguments to fit the tool's input schema, and call again.")
}
