//! The `rmcp-3` feature's conversions, and the schemas that admit them.

use leasehold::rmcp_3::with_reports;
use leasehold::{Code, Error};
use rmcp::handler::server::tool::IntoCallToolResult;
use rmcp::model::{CallToolResponse, ErrorCode};
use rmcp::{ErrorData, Json, tool, tool_router};
use serde_json::{Value, json};

use crate::harness::{Server, Site, example};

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

#[derive(serde::Serialize, schemars::JsonSchema)]
#[serde(tag = "kind")]
enum Shape {
    Dot,
}

struct Shapes;

#[tool_router]
impl Shapes {
    #[tool]
    fn list(&self) -> leasehold::Result<Json<Vec<Shape>>> {
        Ok(Json(vec![Shape::Dot]))
    }

    #[tool]
    fn one(&self) -> leasehold::Result<Json<Shape>> {
        Ok(Json(Shape::Dot))
    }
}

#[test]
fn a_schema_of_any_shape_keeps_its_rules_for_success_and_admits_a_report_once() {
    let plain = Shapes::tool_router();
    let widened = with_reports(with_reports(plain.clone()));
    for (tool, keyword) in [("list", "type"), ("list", "items"), ("one", "oneOf")] {
        let [before, after] = [&plain, &widened].map(|tools| {
            Value::Object((**tools.get(tool).unwrap().output_schema.as_ref().unwrap()).clone())
        });
        assert!(!before[keyword].is_null() && after[keyword].is_null(), "{after}");
        assert_eq!(after["anyOf"][0][keyword], before[keyword]);
        assert_eq!(after["anyOf"][1]["required"], json!(["code", "message", "next_step"]));
        assert_eq!(after["$defs"], before["$defs"]);
    }
}

#[test]
fn the_minimal_server_reports_bad_arguments_and_lists_a_schema_that_admits_it() {
    let site = Site::new();
    let mut server = Server::start(example("minimal_server").arg(site.db()));
    let report = server.call("count", json!({ "name": 7 })).fails("invalid_input");
    assert!(report["message"].as_str().unwrap().contains("name: invalid type"), "{report}");

    let list = server.ask("tools/list", json!({}));
    let schema = server.reply(list).0["result"]["tools"][0]["outputSchema"].take();
    assert_eq!(
        (&schema["type"], &schema["anyOf"][1]["required"][0]),
        (&json!("object"), &json!("code"))
    );
}
