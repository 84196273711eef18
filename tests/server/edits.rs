//! What `edit_file` makes of files and of `old` as they are really saved and typed.

use leasehold::Sha256;
use serde_json::json;

use crate::harness::Site;

#[test]
fn an_edit_fits_the_files_line_endings_and_keeps_every_other_byte() {
    let site = Site::new();
    let mut server = site.serve_files();
    for (before, old, new, after) in [
        ("a\nb\nc\n", "a\nb", "x\ny", "x\ny\nc\n"),
        ("é\r\nb\r\nc\r\nd\r\n", "b\nc\n", "x\ny\n", "é\r\nx\r\ny\r\nd\r\n"),
        ("a\r\nb\r\nc", "\nb", "", "a\r\nc"),
        ("a\r\nb\r\n", "b", "x\ny\r\nz", "a\r\nx\r\ny\r\nz\r\n"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
        ("a\r\nb\nc\r\n", "b", "x\ny", "a\r\nx\ny\nc\r\n"),
        ("a\r\nb\nc\n", "a\nb\nc", "x", "x\n"),
        ("\u{feff}a\r\n\tb  ", "a", "x", "\u{feff}x\r\n\tb  "),
        // Carriage returns that are spelled out are meant.
        ("a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", "a\nb\n"),
        ("a\r\nb\r\n", "a\r", "x\r", "x\r\nb\r\n"),
        ("a\n", "a", "x\r\ny", "x\r\ny\n"),
    ] {
        site.write("a.txt", before);
        let edited =
            server.call("edit_file", json!({ "path": "a.txt", "old": old, "new": new })).ok();
        assert_eq!(site.read("a.txt"), after, "{old:?} in {before:?}");
        assert_eq!(edited["sha256"], json!(Sha256::of(after)));
    }
}

#[test]
fn an_edit_without_exactly_one_place_names_the_cause_and_changes_nothing() {
    let site = Site::new();
    let mut server = site.serve_files();
    for (text, old, code, cause) in [
        ("a\n", "b", "not_found", "does not occur"),
        ("", "b", "not_found", "does not occur"),
        ("a  \nb\n", "a\nb", "not_found", "white space"),
        ("\ta\n", "    a", "not_found", "white space"),
        ("a\rb\r", "a\nb", "not_found", "lone CR"),
        ("a\n", "", "invalid_input", "empty"),
        ("a\nb\na\n", "a", "invalid_input", "line 1, then on line 3"),
        ("a\r\nb\na\nb\n", "a\nb", "invalid_input", "line 1, then on line 3"),
        ("ééé", "éé", "invalid_input", "more than once"),
    ] {
        site.write("a.txt", text);
        let edit = json!({ "path": "a.txt", "old": old, "new": "x" });
        let report = server.call("edit_file", edit).fails(code);
        assert!(report["message"].as_str().unwrap().contains(cause), "{report}");
        assert_eq!(site.read("a.txt"), text);
    }
}

#[test]
fn a_file_that_is_not_utf8_is_neither_read_as_text_nor_edited() {
    let site = Site::new();
    let mut server = site.serve_files();
    let (latin1, utf16) = (b"a caf\xe9\n".as_slice(), b"\xff\xfea\0\n\0".as_slice());
    for bytes in [latin1, utf16] {
        site.write("a.txt", bytes);
        let edit = json!({ "path": "a.txt", "old": "a ", "new": "the " });
        for (tool, arguments) in [("read_file", json!({ "path": "a.txt" })), ("edit_file", edit)] {
            let report = server.call(tool, arguments).fails("invalid_input");
            assert!(report["message"].as_str().unwrap().contains("UTF-8"), "{report}");
        }
        let analysis = server.call("analyze_file", json!({ "path": "a.txt" })).ok();
        assert_eq!(
            [&analysis["sha256"], &analysis["is_text"]],
            [&json!(Sha256::of(bytes)), &json!(false)]
        );
    }
}
