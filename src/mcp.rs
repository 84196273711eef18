//! Lets an rmcp 3 handler fail with an [`Error`]. These are trait impls only, so that those for
//! another major version of rmcp can stand beside them.

use rmcp::ErrorData;
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, CallToolResult, ErrorCode};
use serde_json::Value;

use crate::error::{Code, Error};

/// Lets a `#[tool]` return this crate's [`Result`](crate::Result), and so use `?` on any request.
///
/// A failure becomes a tool result with `isError`. Its structured content is the
/// [report](Error::report), and its text is the same JSON, for hosts that show a model only text.
///
/// # Output schemas
///
/// If a tool's return type is spelled `Result<Json<T>>`, rmcp lists the schema of `T` as its output
/// schema. A report does not fit that, and a client that also validates failures would reject it.
/// So either return an alias, as below, for which rmcp lists no schema, or give
/// `#[tool(output_schema = …)]` one that admits a [`Report`](crate::Report) too.
///
/// # Cancellation
///
/// When a client cancels a call, rmcp fires the call's token, lets the handler run on and discards
/// its result. Pass the token to `cancel_on`, or the call keeps its place in the queue and may be
/// granted a reservation that nobody hears of. The token also fires after a normal reply, which
/// does no harm: `cancel_on` never ends what was granted.
///
/// # Examples
///
/// ```
/// use leasehold::{Claim, LockManager, Reservation};
/// use rmcp::service::RequestContext;
/// use rmcp::{Json, RoleServer, tool, tool_router};
///
/// type Reply<T> = leasehold::Result<Json<T>>;
///
/// struct Server {
///     locks: LockManager,
/// }
///
/// #[tool_router]
/// impl Server {
///     /// Reserves the staging site.
///     #[tool]
///     async fn reserve(&self, call: RequestContext<RoleServer>) -> Reply<Reservation> {
///         let request = self.locks.reserve([Claim::exclusive("staging")]);
///         Ok(Json(request.cancel_on(call.ct.cancelled_owned()).await?))
///     }
/// }
/// # assert!(Server::tool_router().list_all()[0].output_schema.is_none());
/// ```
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
