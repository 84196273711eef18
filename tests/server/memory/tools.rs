//! What the tools answer.

use serde_json::json;

use super::{addition, create, entity, graph, read_graph, relation, serve};
use crate::harness::Site;

#[test]
fn any_string_is_a_name() {
    let site = Site::new();
    let mut server = serve(&site);
    let long = "é".repeat(3_000);
    let names = ["", "\0", "a", "a\0b", "A", "a/b", "'; --", &long, &format!("{long}!")];
    create(
        &mut server,
        &names.map(|name| entity(name, &[])),
        &names.map(|name| relation(name, name)),
    );
    for name in names {
        let opened = server.call("open_nodes", json!({ "names": [name] })).ok();
        assert_eq!(opened, graph(&[entity(name, &[])], &[relation(name, name)]));
        server.call("delete_entities", json!({ "entityNames": [name] })).ok();
    }
    assert_eq!(read_graph(&mut server), graph(&[], &[]));
}

#[test]
fn results_are_in_the_order_of_creation_whoever_creates_or_changes_them() {
    let site = Site::new();
    let (mut ada, mut bob) = (serve(&site), serve(&site));
    create(&mut ada, &[entity("z", &[]), entity("gone", &[])], &[relation("z", "m")]);
    create(&mut bob, &[entity("m", &[]), entity("a", &[])], &[relation("a", "z")]);
    for fact in ["one", "two"] {
        ada.call("add_observations", json!({ "observations": [addition("z", &[fact])] })).ok();
    }
    ada.call("delete_entities", json!({ "entityNames": ["gone"] })).ok();
    create(&mut bob, &[entity("gone", &[]), entity("z", &["ignored"])], &[relation("z", "m")]);

    let entities =
        [entity("z", &["one", "two"]), entity("m", &[]), entity("a", &[]), entity("gone", &[])];
    let expected = graph(&entities, &[relation("z", "m"), relation("a", "z")]);
    assert_eq!(read_graph(&mut bob), expected);
    assert_eq!(bob.call("open_nodes", json!({ "names": ["a", "gone", "m", "z"] })).ok(), expected);
}

#[test]
fn a_call_that_fails_changes_nothing() {
    let site = Site::new();
    let mut server = serve(&site);
    create(&mut server, &[entity("a", &[])], &[]);
    let additions = [addition("a", &["lost"]), addition("nobody", &["x"])];
    server.call("add_observations", json!({ "observations": additions })).fails("not_found");
    let triple = json!({ "relations": [relation("a", "a"), ["a", "knows", "b"]] });
    server.call("create_relations", triple).fails("invalid_input");
    let huge = [entity("b", &[]), entity("c", &[&"x".repeat(16 << 20)])];
    server.call("create_entities", json!({ "entities": huge })).fails("limit_exceeded");
    assert_eq!(read_graph(&mut server), graph(&[entity("a", &[])], &[]));
}

#[test]
fn a_search_looks_at_the_text_and_not_at_how_it_is_stored() {
    let site = Site::new();
    let mut server = serve(&site);
    let entities = [entity("Émile", &["plain"]), entity("b", &["said \"Hi\"\nand left"])];
    create(&mut server, &entities, &[relation("nobody", "b")]);
    let mut search = |query| server.call("search_nodes", json!({ "query": query })).ok();
    assert_eq!(search("éMI"), graph(&entities[..1], &[]));
    assert_eq!(search("\"hi\"\nAND"), graph(&entities[1..], &[relation("nobody", "b")]));
    for query in ["observations", "\\n", "\":\"", "nobody"] {
        assert_eq!(search(query), graph(&[], &[]), "{query}");
    }
}

#[test]
fn a_call_on_very_many_names_finds_just_their_relations() {
    let site = Site::new();
    let mut server = serve(&site);
    let names: Vec<_> = (0..1_001).map(|n| format!("n{n}")).collect();
    let entities: Vec<_> = names.iter().map(|name| entity(name, &[])).collect();
    let relations = [relation("x", "n7"), relation("n1000", "x"), relation("x", "y")];
    create(&mut server, &entities, &relations);

    let found = server.call("search_nodes", json!({ "query": "" })).ok();
    assert_eq!(found, graph(&entities, &relations[..2]));
    server.call("delete_entities", json!({ "entityNames": names })).ok();
    assert_eq!(read_graph(&mut server), graph(&[], &relations[2..]));
}
