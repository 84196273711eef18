//! The rules of merge, one by one and as laws.

mod alignment;
mod encoding;
mod laws;
mod moves;
mod numbers;
mod rules;
mod types;
mod unknown;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{OnConflict, Outcome, Settings, three_way};
use crate::bounds::RECORD_BYTES;
use crate::json;

/// JSON written with single quotes, which need no escaping in Rust.
fn j(text: &str) -> String {
    text.replace('\'', "\"")
}

/// Merges as `T`. An empty text is a value that is absent.
fn outcome<T: Serialize + DeserializeOwned>(sides: [&str; 3], on_conflict: OnConflict) -> Outcome {
    let [base, mine, stored] = sides.map(|side| Some(j(side)).filter(|side| !side.is_empty()));
    let encode = |text: String| {
        json::encode(&serde_json::from_str::<T>(&text).unwrap(), RECORD_BYTES).unwrap()
    };
    let (base, mine) = (base.map(encode), mine.map(encode));
    three_way::<T>(base.as_deref(), mine.as_deref(), stored.as_deref(), on_conflict, RECORD_BYTES)
        .unwrap()
}

/// The text of a merge that must not conflict, with single quotes.
#[track_caller]
fn merged<T: Serialize + DeserializeOwned>(base: &str, mine: &str, stored: &str) -> String {
    let outcome = outcome::<T>([base, mine, stored], OnConflict::Fail);
    assert_eq!(outcome.conflicts, []);
    outcome.text.unwrap_or_default().replace('"', "'")
}

/// The pointers of a merge's conflicts.
fn pointers<T: Serialize + DeserializeOwned>(base: &str, mine: &str, stored: &str) -> Vec<String> {
    let conflicts = outcome::<T>([base, mine, stored], OnConflict::Fail).conflicts;
    conflicts.into_iter().map(|conflict| conflict.pointer).collect()
}

/// The text of a merge that must override something.
#[track_caller]
fn preferring<T: Serialize + DeserializeOwned>(side: OnConflict, sides: [&str; 3]) -> String {
    let outcome = outcome::<T>(sides, side);
    assert_ne!(outcome.conflicts, []);
    outcome.text.unwrap_or_default().replace('"', "'")
}

/// Settings with which `name` is an item's id.
fn by_name() -> Settings {
    let mut settings = Settings::from(RECORD_BYTES);
    settings.ids.push("name");
    settings
}

fn value(text: &str) -> Value {
    serde_json::from_str(&j(text)).unwrap()
}

/// Reads `stored` as `T`, edits it, and patches it. Both texts have single quotes.
#[track_caller]
fn patched<T: Serialize + DeserializeOwned>(stored: &str, edit: impl FnOnce(&mut T)) -> String {
    let stored = j(stored);
    let mut value: T = json::decode(&stored, "it").unwrap();
    let seen = json::encode(&value, RECORD_BYTES).unwrap();
    edit(&mut value);
    let edited = json::encode(&value, RECORD_BYTES).unwrap();
    super::patch::<T>(&stored, &seen, &edited, RECORD_BYTES).unwrap().replace('"', "'")
}
