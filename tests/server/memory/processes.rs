//! Eight processes on one memory.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{FILE, addition, create, entity, file_of, graph, read_graph, relation, serve};
use crate::harness::{Server, Site, at_once};

const PROCESSES: usize = 8;

fn start_all(site: &Site) -> Vec<Server> {
    (0..PROCESSES).map(|_| serve(site)).collect()
}

/// The text in one field of each item of a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

#[test]
fn eight_processes_that_start_together_import_the_file_once() {
    let site = Site::new();
    let names: Vec<_> = (0..300).rev().map(|n| n.to_string()).collect();
    let entities: Vec<_> = names.iter().map(|name| entity(name, &["imported"])).collect();
    let relations: Vec<_> = names.iter().map(|name| relation(name, "0")).collect();
    let imported = graph(&entities, &relations);
    site.write(FILE, file_of(&imported));

    // Each deletes as soon as it can, while others are still importing, and none may undo that.
    let mut servers = start_all(&site);
    at_once(&mut servers, |agent, server| {
        server.call("delete_entities", json!({ "entityNames": [names[agent]] })).ok();
    });
    for server in &mut servers {
        assert_eq!(read_graph(server), graph(&entities[PROCESSES..], &relations[PROCESSES..]));
    }
    assert_eq!(site.read(FILE), file_of(&imported));
}

#[test]
fn eight_processes_lose_no_write_and_create_a_name_once() {
    const ROUNDS: usize = 10;
    let site = Site::new();
    let (mut servers, created) = (start_all(&site), AtomicUsize::new(0));
    at_once(&mut servers, |agent, server| {
        for round in 0..ROUNDS {
            let (shared, own) = (format!("shared {round}"), format!("{agent} {round}"));
            let both = json!({ "entities": [entity(&shared, &[]), entity(&own, &[])] });
            let new = server.call("create_entities", both).ok();
            created.fetch_add(column(&new["entities"], "name").len(), Ordering::Relaxed);
            create(server, &[], &[relation(&own, &shared), relation(&shared, &shared)]);
            let fact = json!({ "observations": [addition("shared 0", &[&own])] });
            server.call("add_observations", fact).ok();
        }
    });
    // This kills them.
    drop(servers);

    let whole = read_graph(&mut serve(&site));
    let expected = (PROCESSES + 1) * ROUNDS;
    assert_eq!(created.into_inner(), expected);
    for names in [column(&whole["entities"], "name"), column(&whole["relations"], "from")] {
        assert_eq!((names.len(), BTreeSet::from_iter(&names).len()), (expected, expected));
    }
    assert_eq!(whole["entities"][0]["name"], "shared 0");
    assert_eq!(whole["entities"][0]["observations"].as_array().unwrap().len(), PROCESSES * ROUNDS);
}

/// Each writer builds a pair of entities, links them both ways, tells both a fact and deletes both, with
/// one call for each step. So a reader has to find the two alike, and at the end of one of those steps.
#[test]
fn no_reader_sees_a_half_made_change() {
    const WRITERS: usize = 4;
    let site = Site::new();
    let pair_of = |writer| ["left", "right"].map(|side| format!("pair {writer} {side}"));
    let all_names: Vec<_> = (0..WRITERS).flat_map(pair_of).collect();
    let reads = [
        ("read_graph", json!({})),
        ("search_nodes", json!({ "query": "PAIR" })),
        ("open_nodes", json!({ "names": all_names })),
        ("read_graph", json!({})),
    ];
    let (readers_left, writers_left) = (AtomicUsize::new(reads.len()), AtomicUsize::new(WRITERS));

    at_once(&mut start_all(&site), |agent, server| {
        let Some(reader) = agent.checked_sub(WRITERS) else {
            let _leaving = Leaving(&writers_left);
            let [left, right] = &pair_of(agent);
            while readers_left.load(Ordering::Relaxed) > 0 {
                let links = [relation(left, right), relation(right, left)];
                create(server, &[entity(left, &[]), entity(right, &[])], &links);
                let facts = [addition(left, &["told"]), addition(right, &["told"])];
                server.call("add_observations", json!({ "observations": facts })).ok();
                server.call("delete_entities", json!({ "entityNames": [left, right] })).ok();
            }
            return;
        };
        let _leaving = Leaving(&readers_left);
        let ((tool, arguments), mut last, mut changes) = (&reads[reader], Value::Null, 0);
        while changes < 50 && writers_left.load(Ordering::Relaxed) > 0 {
            let seen = server.call(tool, arguments.clone()).ok();
            for pair in (0..WRITERS).map(pair_of) {
                let [left, right] = pair.map(|name| {
                    let entities = seen["entities"].as_array().unwrap();
                    let own = entities.iter().find(|entity| entity["name"] == name);
                    let is_linked = column(&seen["relations"], "from").contains(&&*name);
                    assert!(own.is_some() || !is_linked, "{tool}: a relation dangles in {seen}");
                    let is_told = own.is_some_and(|entity| entity["observations"][0] == "told");
                    assert!(is_linked || !is_told, "{tool}: a relation is missing from {seen}");
                    (own.map(|entity| &entity["observations"]), is_linked)
                });
                assert_eq!(left, right, "{tool}: {seen}");
            }
            changes += usize::from(seen != last);
            last = seen;
        }
    });
}

/// Counts a thread out, also if it panics, so that the others do not wait for it.
struct Leaving<'a>(&'a AtomicUsize);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
