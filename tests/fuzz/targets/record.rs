//! Merges and updates of one record, whose stored text the target chooses.
#![allow(dead_code, reason = "each target uses a part")]

use std::sync::LazyLock;

use leasehold::report::Conflict;
use leasehold::{Code, Collection, Database, OnConflict, Record, Result, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

static DATABASE: LazyLock<Database> = LazyLock::new(Database::memory);

pub trait Stored: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}
impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Stored for T {}

fn records<T: Stored>() -> Collection<T> {
    DATABASE.collection("records")
}

fn store(text: &str) -> Result<Version> {
    Ok(records().put("it", &RawValue::from_string(text.into()).unwrap()).wait()?.version)
}

fn stored() -> String {
    records::<Box<RawValue>>().get("it").wait().unwrap().unwrap().value.get().to_owned()
}

/// The text that is stored afterwards, and the conflicts. A merge that fails must write nothing.
pub fn merge<T: Stored>(
    base: &T,
    mine: &T,
    current: &str,
    on_conflict: OnConflict,
) -> Result<(String, Vec<Conflict>)> {
    let base = Record::new("it", store(current)?, base.clone());
    let before = stored();
    match records().merge(&base, mine).on_conflict(on_conflict).wait() {
        Ok(merged) => Ok((stored(), merged.overridden)),
        Err(error) => {
            assert_eq!(stored(), before);
            let conflicts = error.report().conflicts.clone();
            if error.code() == Code::Conflict { Ok((before, conflicts)) } else { Err(error) }
        }
    }
}

/// The text that is stored after `current` has been updated to `edited`.
pub fn update<T: Stored>(current: &str, edited: &T) -> Result<String> {
    store(current)?;
    records::<T>().update("it", |value| *value = edited.clone()).wait()?;
    Ok(stored())
}
