//! Adds and removes indexes while others write.
//!
//! Either begins by changing the collection's [settings](crate::store::settings), which starts a new
//! *generation*. From that commit on, every write gives its record the entries of that generation. Then
//! a *pass* goes through the records, a page for each commit, and does the same for the rest. It skips
//! a record that has been written since the page was read, so it never loses a race and holds nobody
//! up. At its end it marks the generation as built, and queries may use the indexes that it added.
//!
//! Each commit of a pass also stores how far it has got, so that another can go on from there. Several
//! passes may run at once, since they all write the same entries.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::{IndexDefinition, refusing_index};
use crate::bounds::RECORD_BYTES;
use crate::error::{Code, Error, Result};
use crate::json;
use crate::rt::Deadline;
use crate::secret::Secret;
use crate::store::commit::WriteScope;
use crate::store::query::Scanned;
use crate::store::raw::RawCollection;
use crate::store::rules::{Action, Edit, Plan};
use crate::store::selection::Selection;
use crate::store::settings::CollectionSettings;

/// Has a [`Progress`] for each collection whose last pass took more than one page.
const PROGRESS_COLLECTION: &str = "leasehold-index-passes-1";

/// Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
struct Progress {
    generation: u64,
    /// The records up to this id have reached that generation.
    after: String,
}

/// Returns once the index can be queried.
pub(super) async fn declare(
    raw: &RawCollection,
    definition: &IndexDefinition,
    deadline: &mut Deadline,
) -> Result<()> {
    let mut settings = raw.read_settings(deadline).await?;
    while settings.built_index(definition).is_none() {
        if settings.index(definition).is_none() {
            raw.change_settings(deadline, |settings| settings.add_index(definition)).await?;
        }
        let own = raw.store.settings.get(&raw.name).index(definition).map(|index| index.id);
        let refusals = catch_up(raw, deadline).await?;
        if let Some(error) = refusals.into_iter().find(|error| refusing_index(error) == own) {
            return Err(error);
        }
        settings = raw.read_settings(deadline).await?;
    }
    Ok(())
}

/// Removes the indexes of this name, and then their entries. Gives whether there were any.
pub(in crate::store) async fn drop_index(
    raw: &RawCollection,
    name: &str,
    deadline: &mut Deadline,
) -> Result<bool> {
    let settings = raw.read_settings(deadline).await?;
    let exists = settings.indexes.iter().any(|index| *index.definition.name == *name);
    if exists {
        let remove = |settings: &mut CollectionSettings| {
            settings.remove_indexes(|index| *index.definition.name == *name);
            Ok(())
        };
        raw.change_settings(deadline, remove).await?;
    }
    catch_up(raw, deadline).await.map(|_| exists)
}

/// Makes passes until the latest generation is built. An index that cannot be built is removed, or it
/// would keep every later one from being built, and its error is among those that this gives.
async fn catch_up(raw: &RawCollection, deadline: &mut Deadline) -> Result<Vec<Error>> {
    let mut refusals = Vec::new();
    loop {
        let settings = raw.read_settings(deadline).await?;
        if settings.built == settings.generation {
            return Ok(refusals);
        }
        let Err(error) = pass(raw, settings.generation, deadline).await else { continue };
        let Some(culprit) = refusing_index(&error) else {
            return Err(match error.code() {
                Code::TimedOut | Code::Cancelled | Code::OutcomeUnknown => {
                    error.with_next_step("Call again. The work goes on from where it has got to.")
                }
                _ => error,
            });
        };
        let remove = |settings: &mut CollectionSettings| {
            let built = settings.built;
            settings.remove_indexes(|index| index.id == culprit && index.since > built);
            Ok(())
        };
        raw.change_settings(deadline, remove).await?;
        refusals.push(error);
    }
}

async fn pass(raw: &RawCollection, generation: u64, deadline: &mut Deadline) -> Result<()> {
    let passes = RawCollection::new(Arc::clone(&raw.store), PROGRESS_COLLECTION.into());
    let progress_at = passes.address(&Secret::digest([&*raw.name]).expose())?;
    let stored = passes.get::<Progress>(progress_at.clone(), deadline).await?;
    let stored = stored.map(|record| record.value).filter(|it| it.generation >= generation);
    let mut after = stored.map(|progress| progress.after).unwrap_or_default();
    loop {
        deadline.check().await.map_err(|why| why.waiting_for("an index to be built"))?;
        let rest = Selection::by_id(raw.clone()).after(&after)?;
        let Scanned { rows, more, .. } = rest.page(usize::MAX, deadline).await?;
        if raw.store.settings.get(&raw.name).built >= generation {
            return Ok(());
        }
        let mut edits = Vec::new();
        for found in rows {
            let Some(value) = found.row.value else { continue };
            edits.push(Edit::new(
                raw.address(&found.id)?,
                Action::Reindex(value, found.row.version),
            ));
            after = found.id;
        }
        if more {
            let text =
                json::serialize(&Progress { generation, after: after.clone() }, RECORD_BYTES)?;
            edits.push(Edit::new(progress_at.clone(), Action::Put(text.into())));
        }
        if !edits.is_empty() {
            let plan = |_, _: &_| Ok(Plan::of(edits.clone()));
            raw.store.write(WriteScope::default(), deadline, plan).await?;
        }
        if !more {
            let finish = |settings: &mut CollectionSettings| {
                settings.finish_build(generation);
                Ok(())
            };
            return raw.change_settings(deadline, finish).await;
        }
    }
}
