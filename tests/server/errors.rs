//! The `rmcp-3` feature's conversions.

use leasehold::{Code, Error};
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, ErrorCode};
use rmcp::{ErrorData, Json};
use serde_json::{Value, json};

#[test]
fn a_failed_tool_gives_its_report_as_structured_content_and_as_text() {
    let error = Error::new(Code::Busy, "taken");
    let report = json!(error.report());
    let reply: leasehold::Result<Json<u32>> = Err(error);
    let Ok(CallToolResponse::Complete(result)) = reply.into_call_tool_result() else { panic!() };

    assert_eq!(result.is_error, Some(true));
    let text = &result.content[0].as_text().unwrap().text;
    assert_eq!(serde_json::from_str::<Value>(text).unwrap(), report);
    assert_eq!(result.structured_content, Some(report));
}

#[test]
fn a_protocol_error_carries_the_report_and_says_whose_fault_it_is() {
    for (code, expected) in [
        (Code::InvalidInput, ErrorCode::INVALID_PARAMS),
        (Code::NotFound, ErrorCode::INVALID_PARAMS),
        (Code::Storage, ErrorCode::INTERNAL_ERROR),
    ] {
        let error = ErrorData::from(Error::new(code, "why"));
        assert_eq!((error.code, &error.data.unwrap()["code"]), (expected, &json!(code)));
    }
}
