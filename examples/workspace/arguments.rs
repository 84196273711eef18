//! Reads a tool's arguments, so that a bad one gets a report like any other failure.

use std::borrow::Cow;
use std::time::Duration;

use leasehold::{Code, Error};
use rmcp::ErrorData;
use rmcp::handler::server::common::FromContextPart;
use rmcp::handler::server::tool::ToolCallContext;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The one argument of a call whose real ones could not be parsed. Its value says why.
pub const UNREADABLE: &str = "$unreadable";

/// Serde's messages repeat the value that they refuse, however long it is.
const LONGEST_MESSAGE: usize = 400;

/// Stands in for rmcp's extractor, whose refusals are bare text. `#[tool]` finds it by this name.
pub struct Parameters<T>(pub T);

impl<S, T: DeserializeOwned> FromContextPart<ToolCallContext<'_, S>> for Parameters<T> {
    fn from_context_part(call: &mut ToolCallContext<'_, S>) -> Result<Self, ErrorData> {
        let arguments = call.arguments.take().unwrap_or_default();
        if let Some(Value::String(why)) = arguments.get(UNREADABLE) {
            return Err(refusal(why).into());
        }
        let parsed = serde_path_to_error::deserialize(Value::Object(arguments));
        parsed.map(Self).map_err(|why| refusal(&why.to_string()).into())
    }
}

fn refusal(why: &str) -> Error {
    Error::new(Code::InvalidInput, format!("bad arguments: {why:.LONGEST_MESSAGE$}"))
        .with_next_step("Correct the arguments to fit the tool's input schema, and call again.")
}

impl<T: JsonSchema> JsonSchema for Parameters<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// A number of milliseconds.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Millis(u64);

impl Millis {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}
