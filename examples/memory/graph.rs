//! The graph as two collections, and what a transaction can do with it.
//!
//! - **Ids.** A name can be any string, and two entities can have the same, since the official server
//!   stores both if one call brings them. So an id is a UUID, and a name is found by an index. The UUIDs
//!   rise with time, which lets a scan read the database's file from front to back.
//! - **Order.** Results are in the order of creation. A collection's versions rise in the order of its
//!   writes, so that is the order of the records' first versions, and creates share no counter that
//!   they would conflict on. A relation never changes. An entity keeps its first version when it does.

use std::collections::{BTreeMap, HashSet};

use leasehold::rmcp_3::ResourceSource;
use leasehold::store::{Index, Transaction};
use leasehold::{Collection, Database, Error, Record, Result, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::model::{Entity, Relation, Subgraph};

/// For more names than this, one scan of the relations takes the place of two look-ups for each.
const MOST_LOOKUPS: usize = 1_000;

#[derive(Deserialize, Serialize)]
struct StoredEntity {
    entity: Entity,
    /// Its first version, if it has changed since.
    #[serde(skip_serializing_if = "Option::is_none")]
    created: Option<Version>,
}

pub struct Graph {
    entities: Collection<StoredEntity>,
    /// The same collection, unparsed.
    entity_texts: Collection<Box<RawValue>>,
    by_name: Index<StoredEntity>,
    relations: Collection<Relation>,
    by_source: Index<Relation>,
    by_target: Index<Relation>,
}

impl Graph {
    pub async fn open(db: &Database) -> Result<Self> {
        let (entities, relations) = (db.collection("entities"), db.collection("relations"));
        Ok(Self {
            by_name: entities.index("by_name", ["/entity/name"]).await?,
            by_source: relations.index("by_source", ["/from", "/to", "/relationType"]).await?,
            by_target: relations.index("by_target", ["/to"]).await?,
            entity_texts: db.collection(entities.name()),
            entities,
            relations,
        })
    }

    pub fn insert_entity(&self, tx: &Transaction, entity: &Entity) -> Result<()> {
        tx.insert(&self.entities, new_id(), &StoredEntity { entity: entity.clone(), created: None })
    }

    pub fn insert_relation(&self, tx: &Transaction, relation: &Relation) -> Result<()> {
        tx.insert(&self.relations, new_id(), relation)
    }

    /// Adds and gives those whose names were free before the call.
    pub async fn create_entities(&self, tx: &Transaction, all: &[Entity]) -> Result<Vec<Entity>> {
        let mut new = Vec::new();
        for entity in all {
            if tx.find(&self.by_name, &entity.name).await?.is_empty() {
                new.push(entity.clone());
            }
        }
        new.iter().try_for_each(|entity| self.insert_entity(tx, entity))?;
        Ok(new)
    }

    /// Adds and gives those that did not exist before the call. Their ends need not exist.
    pub async fn create_relations(
        &self,
        tx: &Transaction,
        all: &[Relation],
    ) -> Result<Vec<Relation>> {
        let mut new = Vec::new();
        for relation in all {
            if self.copies_of(tx, relation).await?.is_empty() {
                new.push(relation.clone());
            }
        }
        new.iter().try_for_each(|relation| self.insert_relation(tx, relation))?;
        Ok(new)
    }

    /// Changes the observations of the oldest entity with this name, if there is one.
    pub async fn edit_observations<T>(
        &self,
        tx: &Transaction,
        name: &str,
        edit: impl FnOnce(&mut Vec<String>) -> T,
    ) -> Result<Option<T>> {
        let named = tx.find(&self.by_name, name).await?;
        let Some(mut record) = named.into_iter().min_by_key(first_version) else { return Ok(None) };
        let before = record.value.entity.observations.clone();
        let outcome = edit(&mut record.value.entity.observations);
        if record.value.entity.observations != before {
            record.value.created = Some(first_version(&record));
            tx.put(&self.entities, &record.id, &record.value)?;
        }
        Ok(Some(outcome))
    }

    /// Deletes a name's relations even if no entity has it.
    pub async fn delete_entities(&self, tx: &Transaction, names: &[String]) -> Result<()> {
        let names = names.iter().map(String::as_str).collect();
        for entity in self.named(tx, &names).await? {
            tx.delete(&self.entities, entity.id)?;
        }
        for relation in self.touching(tx, &names).await? {
            tx.delete(&self.relations, relation.id)?;
        }
        Ok(())
    }

    pub async fn delete_relations(&self, tx: &Transaction, all: &[Relation]) -> Result<()> {
        for relation in all {
            for copy in self.copies_of(tx, relation).await? {
                tx.delete(&self.relations, copy.id)?;
            }
        }
        Ok(())
    }

    pub async fn read(&self, tx: &Transaction) -> Result<Subgraph> {
        Ok(in_order(tx.list(&self.entities).await?, tx.list(&self.relations).await?))
    }

    pub async fn open_nodes(&self, tx: &Transaction, names: &[String]) -> Result<Subgraph> {
        let entities = self.named(tx, &names.iter().map(String::as_str).collect()).await?;
        self.with_relations(tx, entities).await
    }

    pub async fn search(&self, tx: &Transaction, query: &str) -> Result<Subgraph> {
        let (query, mut found) = (query.to_lowercase(), Vec::new());
        for Record { id, version, value, .. } in tx.list(&self.entity_texts).await? {
            // JSON without an escape holds its strings as they are, so most records need no parsing.
            let json = value.get();
            if json.contains('\\') || json.to_lowercase().contains(&query) {
                let stored: StoredEntity = serde_json::from_str(json).map_err(Error::other)?;
                if stored.entity.mentions(&query) {
                    found.push(Record::new(id, version, stored));
                }
            }
        }
        self.with_relations(tx, found).await
    }

    /// Says that the resource `uri` changes whenever the graph does.
    pub fn as_resource(&self, uri: &str) -> [ResourceSource; 2] {
        let entities = ResourceSource::collection(&self.entities, uri);
        [entities, ResourceSource::collection(&self.relations, uri)]
    }

    async fn copies_of(&self, tx: &Transaction, it: &Relation) -> Result<Vec<Record<Relation>>> {
        tx.find(&self.by_source, (&it.from, &it.to, &it.relation_type)).await
    }

    async fn named(
        &self,
        tx: &Transaction,
        names: &HashSet<&str>,
    ) -> Result<Vec<Record<StoredEntity>>> {
        let mut found = Vec::new();
        for name in names {
            found.extend(tx.find(&self.by_name, name).await?);
        }
        Ok(found)
    }

    /// The relations that start or end at one of these names.
    async fn touching(
        &self,
        tx: &Transaction,
        names: &HashSet<&str>,
    ) -> Result<Vec<Record<Relation>>> {
        if names.len() > MOST_LOOKUPS {
            let mut all = tx.list(&self.relations).await?;
            all.retain(|it| names.contains(&*it.value.from) || names.contains(&*it.value.to));
            return Ok(all);
        }
        let mut by_id = BTreeMap::new();
        for name in names {
            for index in [&self.by_source, &self.by_target] {
                let found = tx.find(index, name).await?;
                by_id.extend(found.into_iter().map(|record| (record.id.clone(), record)));
            }
        }
        Ok(by_id.into_values().collect())
    }

    async fn with_relations(
        &self,
        tx: &Transaction,
        entities: Vec<Record<StoredEntity>>,
    ) -> Result<Subgraph> {
        let names = entities.iter().map(|record| &*record.value.entity.name).collect();
        let relations = self.touching(tx, &names).await?;
        Ok(in_order(entities, relations))
    }
}

fn new_id() -> String {
    Uuid::now_v7().simple().to_string()
}

fn first_version(record: &Record<StoredEntity>) -> Version {
    record.value.created.unwrap_or(record.version)
}

fn in_order(
    mut entities: Vec<Record<StoredEntity>>,
    mut relations: Vec<Record<Relation>>,
) -> Subgraph {
    entities.sort_by_key(first_version);
    relations.sort_by_key(|record| record.version);
    Subgraph {
        entities: entities.into_iter().map(|record| record.value.entity).collect(),
        relations: relations.into_iter().map(|record| record.value).collect(),
    }
}
