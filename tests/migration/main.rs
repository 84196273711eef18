//! The migration to format 2, with real processes of the released crate on the other side.
//!
//! The first test to run builds `program.rs` against the release, by `scripts/released`.
//! `tests/database_formats.rs` opens stored copies of what the release wrote.
#![cfg(all(unix, feature = "sqlite", not(leasehold_loom)))]

#[path = "../support/mod.rs"]
mod support;

mod carrying_over;
mod later_releases;
#[cfg(feature = "postgres")]
mod postgres;
mod program;
mod racing;
mod released;
mod sqlite;
mod staying_open;

use leasehold::{Claim, Clock, Code, Database};
use serde_json::{Value, json};

use self::program::{Answer, Call, Program};
use self::released::Released;
use self::support::Place;

/// Text that is hard to carry through JSON and SQL. Each is valid as a key, an owner and an id.
const AWKWARD: [&str; 8] = [
    "nul\0byte",
    r"nul\0byte",
    r"nul\u0000byte",
    "slash\\\0\\",
    r#"quotes'"$leasehold$"#,
    r#"x","process":1,"since":2,"ended":null}}"#,
    "Zoë/日本語/🦀",
    "line\nbreak\u{1}\u{7f}",
];

/// Opens a place with this release, and so migrates it.
fn migrate(place: &Place) -> Database {
    place.open_with(Clock::system())
}

/// Stores something of each kind that outlives its process, and gives the resulting [`contents`].
fn fill(released: &mut Released) -> Value {
    for text in AWKWARD {
        released.ok(Call::Insert(text.into()));
        released.ok(Call::Reserve(text.into()));
    }
    released.ok(Call::Delete(AWKWARD[0].into()));
    released.ok(Call::Release(AWKWARD[0].into()));
    contents(|call| released.answer(call))
}

/// All that a program of either release can list.
fn contents(answer: impl FnMut(Call) -> Answer) -> Value {
    let listings = [Call::List, Call::Len, Call::Changes, Call::Holders, Call::Waiters];
    json!(listings.map(answer).map(Result::unwrap))
}

fn contents_of(db: &Database) -> Value {
    let mut program = Program::new(db.clone());
    contents(|call| program.answer(call))
}

/// Whether a claim would be granted at once.
#[track_caller]
fn is_free(db: &Database, claim: Claim) -> bool {
    match db.locks().acquire([claim]).timeout(std::time::Duration::ZERO).wait() {
        Ok(lease) => lease.release().wait().is_ok(),
        Err(error) if error.code() == Code::Busy => false,
        Err(error) => panic!("{error}"),
    }
}

/// Runs statements behind the crate's back.
fn run_sql(place: &Place, sql: &str) {
    #[cfg(feature = "postgres")]
    if let Some(schema) = place.schema() {
        schema.sql().run(sql);
        return;
    }
    sqlite::raw(place).execute_batch(sql).unwrap();
}

/// The first column of a query's rows, which has to be text.
fn query(place: &Place, sql: &str) -> Vec<String> {
    #[cfg(feature = "postgres")]
    if let Some(schema) = place.schema() {
        return schema.sql().run(sql);
    }
    let raw = sqlite::raw(place);
    let mut statement = raw.prepare(sql).unwrap();
    statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn stored_format(place: &Place) -> u32 {
    let [format] = &query(place, "SELECT CAST(format AS text) FROM leasehold_meta")[..] else {
        panic!("leasehold_meta does not have one row")
    };
    format.parse().unwrap()
}
