//! Any line as a JSON pointer into the JSON after it, for an index and for an import, against serde_json.
#![no_main]

use leasehold::document::CollectionFile;
use leasehold::{Code, Database};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((pointer, text)) = input.split_once('\n') else { return };
    let Ok(value) = serde_json::from_str::<Value>(text) else { return };
    let (db, text) = (Database::memory(), value.to_string());
    let records = db.collection::<Value>("records");
    if records.put("it", &value).wait().is_err() {
        return;
    }
    let is_pointer = (pointer.is_empty() || pointer.starts_with('/'))
        && !pointer.replace("~0", "_").replace("~1", "_").contains('~');

    let imported = CollectionFile::array("imported", pointer).import(&db, text).wait();
    let expected = match value.pointer(pointer) {
        _ if !is_pointer => Err(Code::InvalidInput),
        None => Err(Code::NotFound),
        Some(Value::Array(items)) if items.is_empty() => Ok(Some(0)),
        // Whether these can be imported depends on their ids.
        Some(Value::Array(items)) if imported.is_ok() => Ok(Some(items.len() as u64)),
        Some(_) => Err(Code::InvalidInput),
    };
    assert_eq!(imported.map_err(|error| error.code()), expected);

    let index = match records.index("index", [pointer]).wait() {
        Ok(index) => index,
        Err(error) => return assert!(!is_pointer && error.code() == Code::InvalidInput),
    };
    assert!(is_pointer);
    let fields = follow(Some(&value), pointer);
    // Only a field that is missing comes before `null`.
    let missing = index.all().range(..Value::Null).count().wait().unwrap();
    assert_eq!(missing, u64::from(fields.contains(&None)));
    for field in fields.iter().flatten() {
        assert_eq!(index.count((field,)).wait().unwrap(), 1, "{field}");
    }
    let entries = index.all().count().wait().unwrap() as usize;
    assert!(entries <= fields.len(), "{entries} entries for {fields:?}");
});

/// The fields that a pointer of an index leads to, where a `*` stands for each item of an array.
fn follow<'a>(value: Option<&'a Value>, pointer: &str) -> Vec<Option<&'a Value>> {
    let Some(star) = format!("{pointer}/").find("/*/") else {
        return vec![value.and_then(|value| value.pointer(pointer))];
    };
    let items = value.and_then(|value| value.pointer(&pointer[..star])?.as_array());
    items.into_iter().flatten().flat_map(|item| follow(Some(item), &pointer[star + 2..])).collect()
}
