//! The `memory` example. `scripts/official-memory` compares its answers with the official server's.

mod import;
mod processes;
mod resource;
mod tools;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Server, Site, example};

const FILE: &str = "memory.jsonl";

/// `memory`, as a host runs it: with no argument, and the path of the site's file.
fn command(site: &Site) -> Command {
    let mut command = example("memory");
    command.env("MEMORY_FILE_PATH", site.path(FILE)).current_dir(site.path(""));
    command
}

fn serve(site: &Site) -> Server {
    Server::start(&mut command(site))
}

fn entity(name: &str, observations: &[&str]) -> Value {
    json!({ "name": name, "entityType": "thing", "observations": observations })
}

fn relation(from: &str, to: &str) -> Value {
    json!({ "from": from, "to": to, "relationType": "knows" })
}

fn graph(entities: &[Value], relations: &[Value]) -> Value {
    json!({ "entities": entities, "relations": relations })
}

/// The text of a `memory.jsonl` that holds `graph`.
fn file_of(graph: &Value) -> String {
    let lines = [("entity", "entities"), ("relation", "relations")].map(|(kind, list)| {
        graph[list].as_array().unwrap().iter().cloned().map(move |mut line| {
            line["type"] = json!(kind);
            format!("{line}\n")
        })
    });
    lines.into_iter().flatten().collect()
}

#[track_caller]
fn read_graph(server: &mut Server) -> Value {
    server.call("read_graph", json!({})).ok()
}

#[track_caller]
fn create(server: &mut Server, entities: &[Value], relations: &[Value]) {
    server.call("create_entities", json!({ "entities": entities })).ok();
    server.call("create_relations", json!({ "relations": relations })).ok();
}

fn addition(name: &str, contents: &[&str]) -> Value {
    json!({ "entityName": name, "contents": contents })
}
