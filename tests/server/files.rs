//! The file tools, and how claims bear on them.

use std::fs;

use leasehold::Sha256;
use serde_json::{Value, json};

use crate::harness::{LONG, Site, at_once, complaint_of};

/// One call of each tool that would change `path`, with these further arguments.
fn changes(path: &str, further: Value) -> [(&'static str, Value); 5] {
    let mut calls = [
        ("write_file", json!({ "path": path, "content": "two" })),
        ("edit_file", json!({ "path": path, "old": "one", "new": "two" })),
        ("move_file", json!({ "from": path, "to": "moved.txt" })),
        ("move_file", json!({ "from": "other.txt", "to": path })),
        ("delete_file", json!({ "path": path })),
    ];
    for (_, arguments) in &mut calls {
        arguments.as_object_mut().unwrap().extend(further.as_object().unwrap().clone());
    }
    calls
}

#[test]
fn forty_edits_through_four_processes_all_stand() {
    let site = Site::new();
    let text = |state| (0..40).map(|n| format!("line {n} is {state}\n")).collect::<String>();
    site.write("a.txt", text("old"));

    let mut servers: Vec<_> = (0..4).map(|_| site.serve_files()).collect();
    at_once(&mut servers, |agent, server| {
        let edit = |n| {
            let [old, new] = ["old", "new"].map(|state| format!("line {n} is {state}"));
            server.begin("edit_file", json!({ "path": "a.txt", "old": old, "new": new }))
        };
        let calls: Vec<_> = (agent..40).step_by(4).map(edit).collect();
        calls.into_iter().for_each(|call| drop(server.reply(call).ok()));
    });
    assert_eq!(site.read("a.txt"), text("new"));
}

#[test]
fn twenty_stale_whole_file_writes_to_different_lines_all_stand() {
    let site = Site::new();
    let text = |state| (0..20).map(|n| format!("line {n} is {state}\r\n")).collect::<String>();
    let write = |line: usize, state: &str| {
        let [old, new] = ["old", state].map(|state| format!("line {line} is {state}"));
        json!({ "path": "a.txt", "base": text("old"), "content": text("old").replace(&old, &new) })
    };
    site.write("a.txt", text("old"));

    let mut servers: Vec<_> = (0..4).map(|_| site.serve_files()).collect();
    at_once(&mut servers, |agent, server| {
        let lines = (agent..20).step_by(4);
        let calls: Vec<_> = lines.map(|n| server.begin("write_file", write(n, "new"))).collect();
        calls.into_iter().for_each(|call| drop(server.reply(call).ok()));
    });
    assert_eq!(site.read("a.txt"), text("new"));

    let repeated = servers[0].call("write_file", write(7, "new")).ok();
    assert_eq!(repeated, json!({ "sha256": Sha256::of(text("new")), "content": text("new") }));
    let refusal = servers[0].call("write_file", write(7, "other")).fails("conflict");
    assert_eq!(refusal["conflicts"][0]["current"], "line 7 is new\r\n");
}

#[test]
fn a_file_is_written_read_moved_and_deleted() {
    let site = Site::new();
    let mut server = site.serve_files();
    let (content, path) = ("\u{feff}Zoë\r\n", "new/a.txt");
    let sha256 = Sha256::of(content);
    let written = server.call("write_file", json!({ "path": path, "content": content })).ok();
    assert_eq!(written, json!({ "sha256": sha256 }));

    let stale = json!({ "path": path, "content": "", "expected_sha256": Sha256::of("earlier") });
    server.call("write_file", stale).fails("conflict");
    site.write("taken.txt", "mine");
    server.call("move_file", json!({ "from": path, "to": "taken.txt" })).fails("already_exists");
    server.call("move_file", json!({ "from": path, "to": "b.txt" })).ok();

    let read = server.call("read_file", json!({ "path": "b.txt" })).ok();
    assert_eq!(read, json!({ "content": content, "sha256": sha256 }));
    server.call("delete_file", json!({ "path": "b.txt" })).ok();
    for gone in [path, "b.txt"] {
        server.call("read_file", json!({ "path": gone })).fails("not_found");
    }
}

#[cfg(unix)]
#[test]
fn a_claim_keeps_other_agents_off_a_file_however_either_spells_it() {
    let site = Site::new();
    fs::create_dir(site.path("Src")).unwrap();
    site.write("Src/Café.rs", "one");
    site.write("other.txt", "other");
    std::os::unix::fs::symlink("Src", site.path("link")).unwrap();
    let absolute = site.path("Src/Café.rs");
    let spellings =
        ["Src/Café.rs", "./Src/../Src//Café.rs", "link/Café.rs", absolute.to_str().unwrap()];

    let (mut ada, mut bob) = (site.serve_files(), site.serve_files());
    for claimed in spellings.into_iter().chain(["link", "SRC/cafe\u{301}.rs"]) {
        let held = ada.hold("ada", claimed);
        for (tool, arguments) in
            spellings.iter().flat_map(|path| changes(path, json!({ "wait_ms": 0 })))
        {
            assert_eq!(bob.call(tool, arguments).fails("busy")["holders"][0]["owner"], "ada");
        }
        assert_eq!(bob.call("read_file", json!({ "path": absolute })).ok()["content"], "one");
        let own = json!({ "path": absolute, "content": "one", "reservation": held });
        ada.call("write_file", own).ok();
        ada.call("release", json!({ "reservation": held })).ok();
    }
}

#[cfg(unix)]
#[test]
fn a_claim_on_a_glob_is_refused_unless_a_file_has_that_name() {
    let site = Site::new();
    site.write("what?.md", "");
    fs::create_dir(site.path("a*b")).unwrap();
    let mut server = site.serve_files();
    let mut claim = |path| server.call("claim", json!({ "agent": "ada", "paths": [path] }));
    for glob in ["src/**/*.rs", "src/**", "a?.rs", "src/{a,b}.rs", "part[12].md", "*/mod.rs"] {
        let refusal = claim(glob).fails("invalid_input");
        assert!(refusal["next_step"].as_str().unwrap().starts_with("Claim the folder"), "{glob}");
    }
    for path in ["what?.md", "a*b/new.rs", "app/[id]/page.tsx"] {
        claim(path).ok();
    }
}

#[test]
fn a_holder_that_has_lost_its_claim_changes_no_file() {
    let site = Site::new();
    site.write("a.txt", "one");
    site.write("other.txt", "other");
    let mut server = site.serve_files();
    let paths = ["a.txt", "other.txt", "moved.txt"];
    let lost = server.call("claim", json!({ "agent": "ada", "paths": paths, "ttl_ms": 50 })).ok();
    server.call("claim", json!({ "agent": "bob", "paths": paths, "ttl_ms": LONG })).ok();

    for (tool, arguments) in changes("a.txt", json!({ "reservation": lost["reservation"] })) {
        server.call(tool, arguments).fails("lease_lost");
    }
    assert_eq!([site.read("a.txt"), site.read("other.txt")], ["one", "other"]);
}

#[test]
fn a_cancelled_change_stops_waiting_and_is_never_made() {
    let site = Site::new();
    site.write("a.txt", "one");
    site.write("other.txt", "other");
    let mut server = site.serve_files();
    let held = server.hold("ada", "a.txt");
    for (tool, arguments) in changes("a.txt", json!({ "wait_ms": LONG })) {
        let waiting = server.begin(tool, arguments);
        server.until_waiting(1);
        server.cancel(waiting);
        server.until_waiting(0);
    }
    server.call("release", json!({ "reservation": held })).ok();
    server.close();
    assert_eq!([site.read("a.txt"), site.read("other.txt")], ["one", "other"]);
}

#[test]
fn nothing_outside_the_root_is_claimed_read_or_changed() {
    let site = Site::new();
    fs::create_dir(site.path("root")).unwrap();
    site.write("root/other.txt", "other");
    site.write("outside.txt", "one");
    let mut server = site.serve_with(&["--root=root"]);
    for path in ["../outside.txt", site.path("outside.txt").to_str().unwrap()] {
        server.call("claim", json!({ "agent": "a", "paths": [path] })).fails("outside_root");
        let reads = ["read_file", "analyze_file"].map(|tool| (tool, json!({ "path": path })));
        for (tool, arguments) in changes(path, json!({})).into_iter().chain(reads) {
            server.call(tool, arguments).fails("outside_root");
        }
    }
    assert_eq!(site.read("outside.txt"), "one");
}

#[test]
fn the_servers_own_files_in_the_root_are_off_limits() {
    let site = Site::new();
    let mut server = site.serve_files();
    server.call("create_task", json!({ "id": "t", "value": {} })).ok();
    for path in ["state.db", "state.db-wal", "state.db.leasehold-analyses/planted"] {
        server.call("analyze_file", json!({ "path": path })).fails("invalid_input");
        server.call("write_file", json!({ "path": path, "content": "" })).fails("invalid_input");
    }
    site.serve().call("get_task", json!({ "id": "t" })).ok();
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let site = Site::new();
    fs::File::create(site.path("huge")).unwrap().set_len((64 << 20) + 1).unwrap();
    let mut server = site.serve_files();
    for tool in ["read_file", "analyze_file"] {
        server.call(tool, json!({ "path": "huge" })).fails("limit_exceeded");
    }
}

#[test]
fn a_root_that_is_not_given_or_not_there_is_named_as_the_cause() {
    let site = Site::new();
    let report = site.serve().call("read_file", json!({ "path": "a" })).fails("invalid_input");
    assert!(report["next_step"].as_str().unwrap().contains("--root"));
    let complaint = complaint_of(site.command("serve").arg("--root=missing"));
    assert!(complaint.contains("not_found") && complaint.contains("missing"), "{complaint}");
}
