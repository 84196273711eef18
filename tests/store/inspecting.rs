//! Reading a collection without its type, its schema number or its indexes.

use std::time::SystemTime;

use leasehold::store::Event;
use leasehold::{Code, Version};
use serde_json::value::RawValue;

use crate::support::{Place, on_every_backend, secs};

on_every_backend!(an_inspector_reads_any_schema_as_it_is_stored_and_finds_an_index_by_its_name);

fn an_inspector_reads_any_schema_as_it_is_stored_and_finds_an_index_by_its_name(place: Place) {
    let text = r#"{"z":1.50,"a":12345678901234567890123,"status":"todo"}"#;
    let tasks = place.open().collection::<Box<RawValue>>("tasks").schema(3, |_, _| Ok(()));
    tasks.index("by_status", ["/status"]).wait().unwrap();
    let value = RawValue::from_string(text.into()).unwrap();
    tasks.put("t1", &value).expires_in(secs(86_400)).wait().unwrap();

    let inspector = place.open().collection::<()>("tasks").inspect();
    let by_status = inspector.index("by_status").wait().unwrap();
    let Some(Ok(Event::Saved(watched))) = inspector.watch(Version::ZERO).blocking().next() else {
        panic!("the watch should start with the record");
    };
    let tomorrow = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + secs(86_400)).as_secs();
    for record in [
        inspector.get("t1").wait().unwrap().unwrap(),
        inspector.list().wait().unwrap().records.remove(0),
        by_status.find("todo").wait().unwrap().records.remove(0),
        watched,
    ] {
        assert_eq!((record.value.json.get(), record.value.schema), (text, 3));
        assert!((record.value.expires_at_ms.unwrap() / 1000).abs_diff(tomorrow) < 3600);
    }

    let error = inspector.index("by_state").wait().unwrap_err();
    assert_eq!(error.code(), Code::NotFound);
    assert!(error.to_string().ends_with(r#"it has "by_status""#), "{error}");
}
