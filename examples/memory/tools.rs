//! The nine tools. Their names, arguments and results are the official server's.

use std::collections::HashSet;

use leasehold::rmcp_3::Parameters;
use leasehold::store::Transaction;
use leasehold::{Code, Error, Result};
use rmcp::{Json, tool, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::model::{Entity, Relation, Subgraph};
use crate::server::Server;

#[derive(Deserialize, Serialize, JsonSchema)]
struct Entities {
    entities: Vec<Entity>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Relations {
    relations: Vec<Relation>,
}

#[derive(Deserialize, JsonSchema)]
struct Additions {
    observations: Vec<Addition>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
struct Addition {
    entity_name: String,
    contents: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct AllAdded {
    results: Vec<Added>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
struct Added {
    entity_name: String,
    added_observations: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EntityNames {
    entity_names: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Deletions {
    deletions: Vec<Deletion>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
struct Deletion {
    entity_name: String,
    observations: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    success: bool,
    message: String,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    query: String,
}

#[derive(Deserialize, JsonSchema)]
struct Names {
    names: Vec<String>,
}

#[tool_router(router = tools, vis = "pub")]
impl Server {
    /// Adds entities. Skips names that are taken.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn create_entities(
        &self,
        Parameters(args): Parameters<Entities>,
        call: CancellationToken,
    ) -> Result<Json<Entities>> {
        self.transact(call, async |tx| {
            Ok(Entities { entities: self.graph.create_entities(&tx, &args.entities).await? })
        })
        .await
    }

    /// Links entities by name, as in Ada works_at Acme.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn create_relations(
        &self,
        Parameters(args): Parameters<Relations>,
        call: CancellationToken,
    ) -> Result<Json<Relations>> {
        self.transact(call, async |tx| {
            Ok(Relations { relations: self.graph.create_relations(&tx, &args.relations).await? })
        })
        .await
    }

    /// Adds facts to entities that exist.
    #[tool(annotations(destructive_hint = false, open_world_hint = false))]
    async fn add_observations(
        &self,
        Parameters(args): Parameters<Additions>,
        call: CancellationToken,
    ) -> Result<Json<AllAdded>> {
        self.transact(call, async |tx| {
            let mut results = Vec::new();
            for Addition { entity_name, contents, .. } in &args.observations {
                let added = self.graph.edit_observations(&tx, entity_name, |facts| {
                    let known: HashSet<_> = facts.iter().collect();
                    let new = contents.iter().filter(|fact| !known.contains(fact));
                    let new: Vec<_> = new.cloned().collect();
                    facts.extend_from_slice(&new);
                    new
                });
                let added_observations = added.await?.ok_or_else(|| no_entity(entity_name))?;
                results.push(Added { entity_name: entity_name.clone(), added_observations });
            }
            Ok(AllAdded { results })
        })
        .await
    }

    /// Deletes entities and their relations.
    #[tool(annotations(idempotent_hint = true, open_world_hint = false))]
    async fn delete_entities(
        &self,
        Parameters(args): Parameters<EntityNames>,
        call: CancellationToken,
    ) -> Result<Json<Deleted>> {
        self.transact(call, async |tx| {
            self.graph.delete_entities(&tx, &args.entity_names).await?;
            Ok(deleted("Entities"))
        })
        .await
    }

    /// Deletes facts, given word for word.
    #[tool(annotations(idempotent_hint = true, open_world_hint = false))]
    async fn delete_observations(
        &self,
        Parameters(args): Parameters<Deletions>,
        call: CancellationToken,
    ) -> Result<Json<Deleted>> {
        self.transact(call, async |tx| {
            for Deletion { entity_name, observations, .. } in &args.deletions {
                let unwanted: HashSet<_> = observations.iter().collect();
                let edit = |facts: &mut Vec<_>| facts.retain(|fact| !unwanted.contains(fact));
                self.graph.edit_observations(&tx, entity_name, edit).await?;
            }
            Ok(deleted("Observations"))
        })
        .await
    }

    /// Deletes relations.
    #[tool(annotations(idempotent_hint = true, open_world_hint = false))]
    async fn delete_relations(
        &self,
        Parameters(args): Parameters<Relations>,
        call: CancellationToken,
    ) -> Result<Json<Deleted>> {
        self.transact(call, async |tx| {
            self.graph.delete_relations(&tx, &args.relations).await?;
            Ok(deleted("Relations"))
        })
        .await
    }

    /// Reads the whole graph.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn read_graph(&self, call: CancellationToken) -> Result<Json<Subgraph>> {
        self.transact(call, async |tx| self.graph.read(&tx).await).await
    }

    /// Finds entities that contain a phrase, in any case.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn search_nodes(
        &self,
        Parameters(args): Parameters<Query>,
        call: CancellationToken,
    ) -> Result<Json<Subgraph>> {
        self.transact(call, async |tx| self.graph.search(&tx, &args.query).await).await
    }

    /// Reads entities by name, with their relations.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn open_nodes(
        &self,
        Parameters(args): Parameters<Names>,
        call: CancellationToken,
    ) -> Result<Json<Subgraph>> {
        self.transact(call, async |tx| self.graph.open_nodes(&tx, &args.names).await).await
    }

    /// Runs a tool as one transaction, which ends if the client cancels the call.
    async fn transact<T: Send, F: Future<Output = Result<T>> + Send>(
        &self,
        call: CancellationToken,
        tool: impl FnMut(Transaction) -> F + Send,
    ) -> Result<Json<T>> {
        self.db.transact(tool).cancel_on(call.cancelled_owned()).await.map(Json)
    }
}

fn deleted(what: &str) -> Deleted {
    Deleted { success: true, message: format!("{what} deleted successfully") }
}

fn no_entity(name: &str) -> Error {
    let name: String = name.chars().take(200).collect();
    Error::new(Code::NotFound, format!("there is no entity {name:?}")).with_next_step(
        "Nothing was added. Create the entity, or correct its name, and call again.",
    )
}
