//! Any bytes as a JSON Lines file, which is read, changed, imported and exported.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use leasehold::document::CollectionFile;
use leasehold::{Code, Database, JsonFile};
use serde_json::{Value, json};
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The reference knows of no limit on nesting.
    let is_deep = bytes.iter().filter(|byte| b"[{".contains(byte)).count() > 90;
    let is_utf16 = bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]);
    let path = FOLDER.path().join("data.jsonl");
    fs::write(&path, bytes).unwrap();
    let file = JsonFile::<Vec<Value>>::builder(&path).json_lines().open();

    let read = file.read().wait();
    if !is_deep && !is_utf16 {
        assert_eq!(read.as_ref().ok(), parse(bytes).as_ref());
    }
    let (db, layout) = (Database::memory(), CollectionFile::json_lines("lines"));
    let imported = layout.import(&db, bytes).wait();
    let Ok(mut items) = read.inspect_err(|error| {
        assert!([Code::Corrupt, Code::LimitExceeded].contains(&error.code()), "{error}");
        assert!(!error.to_string().contains(char::is_control));
    }) else {
        assert!(file.update(Vec::clear).wait().is_err());
        return assert_eq!(fs::read(&path).unwrap(), bytes);
    };
    if is_deep {
        return;
    }
    if let Ok(count) = imported {
        assert_eq!(count, Some(items.len() as u64));
        let exported = layout.export(&db, bytes).wait().unwrap();
        assert!(is_utf16 || exported.as_bytes() == bytes, "{exported:?}");
    }

    let mut change = |change: &(dyn Fn(&mut Vec<Value>) + Sync)| {
        change(&mut items);
        file.update(change).wait().unwrap();
        let saved = fs::read(&path).unwrap();
        assert_eq!(parse(&saved).as_ref(), Some(&items));
        saved
    };
    let saved = change(&|items| items.push(json!("x".repeat(400))));
    let old = String::from_utf8_lossy(bytes);
    assert!(is_utf16 || saved.starts_with(old.trim_end_matches(PADDING).as_bytes()));
    change(&|items| items.insert(0, json!({ "new": [1, "\n"] })));
    change(&|items| drop(items.remove(1)));
});

const PADDING: [char; 5] = [' ', '\t', '\r', '\n', '\u{feff}'];

fn parse(bytes: &[u8]) -> Option<Vec<Value>> {
    let lines = str::from_utf8(bytes).ok()?.split('\n').map(|line| line.trim_matches(PADDING));
    lines.filter(|line| !line.is_empty()).map(|line| serde_json::from_str(line).ok()).collect()
}
