//! Entities and relations, as the official server's tools and its file spell them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// As a flattened field, this stops serde from taking an array for a struct. It would read the
/// line `["relation", "ada", "knows", "eve"]` as a relation from ada to "knows".
type ObjectsOnly = ();

#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
pub struct Entity {
    pub name: String,
    pub entity_type: String,
    pub observations: Vec<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    _shape: ObjectsOnly,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(inline)]
pub struct Relation {
    pub from: String,
    pub to: String,
    pub relation_type: String,
    #[serde(flatten)]
    #[schemars(skip)]
    _shape: ObjectsOnly,
}

// Some or all of the graph, with each list in the order of creation.
#[derive(Serialize, JsonSchema)]
pub struct Subgraph {
    pub entities: Vec<Entity>,
    pub relations: Vec<Relation>,
}

/// One line of a `memory.jsonl`.
#[derive(PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "lowercase", expecting = "an entity or a relation")]
pub enum Line {
    Entity(Entity),
    Relation(Relation),
}

impl Entity {
    /// Whether its name, its type or an observation contains `lowercase`, in any case.
    pub fn mentions(&self, lowercase: &str) -> bool {
        let mut texts = [&self.name, &self.entity_type].into_iter().chain(&self.observations);
        texts.any(|text| text.to_lowercase().contains(lowercase))
    }
}

impl Subgraph {
    pub fn into_lines(self) -> impl Iterator<Item = Line> {
        let entities = self.entities.into_iter().map(Line::Entity);
        entities.chain(self.relations.into_iter().map(Line::Relation))
    }
}
