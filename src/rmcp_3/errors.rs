//! Lets a handler fail with an [`Error`].

use rmcp::ErrorData;
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, CallToolResult, ErrorCode};
use serde_json::Value;

use crate::error::{Code, Error};

/// Lets a `#[tool]` return this crate's [`Result`](crate::Result), and so use `?` on any request.
///
/// A failure becomes a tool result with `isError`. Its structured content is the
/// [report](Error::report), and its text is the same JSON, for hosts that show a model only text.
/// Pass the router through [`with_reports`](super::with_reports), so that the tool's output schema
/// admits it.
impl IntoCallToolResult for Error {
    fn into_call_tool_result(self) -> Result<CallToolResponse, ErrorData> {
        Ok(CallToolResult::from(self).into())
    }
}

/// A tool result with `isError`, and the [report](Error::report) as its structured content.
impl From<Error> for CallToolResult {
    fn from(error: Error) -> Self {
        Self::structured_error(report(&error))
    }
}

/// A JSON-RPC error with the [report](Error::report) as its `data`, for `?` in the handlers of
/// resources and prompts.
///
/// A host need not show such an error to its model, so a tool should return the [`Error`] itself.
impl From<Error> for ErrorData {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            Code::InvalidInput | Code::NotFound | Code::OutsideRoot => ErrorCode::INVALID_PARAMS,
            _ => ErrorCode::INTERNAL_ERROR,
        };
        Self::new(code, error.to_string(), Some(report(&error)))
    }
}

fn report(error: &Error) -> Value {
    serde_json::to_value(error.report()).expect("a report is plain JSON data")
}
