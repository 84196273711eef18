//! `analyze_file`: its limit and its two caches.

use leasehold::Sha256;
use serde_json::{Value, json};

use crate::harness::{Server, Site};
use crate::http::Http;

fn stats(server: &mut Server) -> Value {
    server.call("stats", json!({})).ok()
}

#[test]
fn stdio_and_http_clients_that_call_at_once_make_one_value() {
    let site = Site::new();
    site.write("a.txt", "line\n".repeat(100_000));
    let mut server = site.serve_with(&["--root=.", Http::FLAG]);
    let (http, file) = (Http::of(&server), json!({ "path": "a.txt" }));

    let begin =
        |_| (http.begin("analyze_file", file.clone()), server.begin("analyze_file", file.clone()));
    for (over_http, over_stdio) in (0..10).map(begin).collect::<Vec<_>>() {
        assert_eq!(over_http.reply().ok()["lines"], 100_000);
        assert_eq!(server.reply(over_stdio).ok()["lines"], 100_000);
    }
    let stats = stats(&mut server);
    assert_eq!([&stats["cache"]["loads"], &stats["disk_cache"]["loads"]], [1, 1]);
    assert_eq!([&stats["limiter"]["granted"], &stats["limiter"]["in_use"]], [20, 0]);
    assert!(stats["limiter"]["peak_in_use"].as_u64().unwrap() <= 4);
}

#[test]
fn each_content_is_analysed_once_whichever_process_asks_and_under_whatever_name() {
    let site = Site::new();
    site.write("a.txt", "one\n");
    site.write("copy.txt", "one\n");
    let first = site.serve_files().call("analyze_file", json!({ "path": "a.txt" })).ok();

    let mut later = site.serve_files();
    assert_eq!(later.call("analyze_file", json!({ "path": "copy.txt" })).ok(), first);
    assert_eq!(stats(&mut later)["disk_cache"]["loads"], 0);

    site.write("copy.txt", "1\n2\n");
    assert_eq!(later.call("analyze_file", json!({ "path": "copy.txt" })).ok()["lines"], 2);
    assert_eq!(stats(&mut later)["disk_cache"]["loads"], 1);
}

#[test]
fn lines_are_counted_however_they_end() {
    let site = Site::new();
    let mut server = site.serve_files();
    for (text, lines) in [("", 0), ("\n", 1), ("a\nb\n", 2), ("a\nb", 2), ("\u{feff}a\r\nb\r\n", 2)]
    {
        site.write("a.txt", text);
        let analysis = server.call("analyze_file", json!({ "path": "a.txt" })).ok();
        assert_eq!(
            analysis,
            json!({ "sha256": Sha256::of(text), "lines": lines, "is_text": true })
        );
    }
}
