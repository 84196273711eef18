//! Any text as a dump. It is refused for what is wrong with it, or gives a database that is sound.
#![no_main]

use std::io::Cursor;

use leasehold::database::{Durability, FindingKind};
use leasehold::{Clock, Code, Database};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first.db", "second.db"].map(|name| folder.path().join(name));
    let builder = Database::builder().durability(Durability::Relaxed).clock(Clock::manual());
    let restore = |path, dump| builder.clone().restore(path, Cursor::new(dump)).wait();
    let open = |path| builder.clone().read_only(true).open(path).wait();

    if let Err(error) = restore(&first, with_its_end(text)) {
        let codes = [Code::Corrupt, Code::InvalidInput, Code::UnsupportedFormat];
        assert!(codes.contains(&error.code()), "{error}");
        assert!(!error.to_string().contains(char::is_control));
        return assert_eq!(open(&first).unwrap_err().code(), Code::NotFound);
    }
    let db = open(&first).unwrap();
    db.locks().holders().wait().unwrap();
    let findings = db.check().wait().unwrap().findings;
    // A dump carries such damage, for its owner to mend.
    assert!(findings.iter().all(|it| it.kind == FindingKind::DuplicateEntry), "{findings:?}");

    let (dump, _) = db.dump(Vec::new()).wait().unwrap();
    restore(&second, dump.clone()).unwrap();
    assert!(open(&second).unwrap().dump(Vec::new()).wait().unwrap().0 == dump);
});

/// Adds the last line that `text` calls for, since a fuzzer would never find its checksum.
fn with_its_end(text: &[u8]) -> Vec<u8> {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let parsed: Vec<Value> =
        lines.iter().filter_map(|it| serde_json::from_slice(it).ok()).collect();
    let count = |pointer| {
        parsed.iter().filter(|line| line.pointer(pointer).is_some_and(|it| !it.is_null())).count()
    };
    let counts = json!({
        "collections": count("/collection"),
        "records": count("/record/value"),
        "reservations": count("/reservation"),
        "retry_keys": count("/retry_key"),
    });
    let sha256 = Sha256::digest([&lines.join(&b'\n')[..], b"\n"].concat());
    let end = json!({ "end": { "counts": counts, "sha256": hex::encode(sha256) } });
    [text, b"\n", end.to_string().as_bytes()].concat()
}
