//! A migration that races other migrations, and the release's writes.

use std::collections::BTreeSet;

use leasehold::{Claim, Code, Version};
use serde_json::{Value, json};

use crate::program::{Call, NOTES};
use crate::released::Released;
use crate::support::{Child, Place, child_role, eventually, on_shared_backends};
use crate::{contents_of, fill, is_free, migrate, query, stored_format};

on_shared_backends!(
    processes_that_race_to_migrate_all_open_it_whole,
    what_the_release_acknowledges_is_there_as_soon_as_the_migration_ends,
);

fn processes_that_race_to_migrate_all_open_it_whole(place: Place) {
    if let Some(role) = child_role() {
        role.say("ready");
        role.hear();
        let db = role.open();
        role.say(contents_of(&db));
        role.hear();
        role.say(db.locks().exclusive("k").wait().unwrap().fence());
        return db.close().wait().unwrap();
    }
    let before = fill(&mut Released::open(&place));
    let mut racers: Vec<_> = (0..8).map(|_| place.spawn("")).collect();
    racers.iter_mut().for_each(|racer| assert_eq!(racer.hear(), "ready"));
    racers.iter_mut().for_each(|racer| racer.say("open"));
    racers.iter_mut().for_each(|racer| assert_eq!(racer.hear(), before.to_string()));

    racers.iter_mut().for_each(|racer| racer.say("lease"));
    let fences: BTreeSet<_> = racers.iter_mut().map(Child::hear).collect();
    assert_eq!(fences.len(), racers.len());
    racers.into_iter().for_each(Child::join);
    assert_eq!(stored_format(&place), 2);
}

fn what_the_release_acknowledges_is_there_as_soon_as_the_migration_ends(place: Place) {
    let start = |call: fn(String) -> Call, name: &'static str| {
        let mut released = Released::open(&place);
        released.start(&call(name.into()));
        (name, released)
    };
    let writers = ["a", "b"].map(|name| start(Call::PutUntilRefused, name));
    let reservers = ["c", "d"].map(|name| start(Call::ReserveUntilRefused, name));
    for table in ["leasehold_records", "leasehold_leases"] {
        let rows = format!("SELECT 'row' FROM {table} LIMIT 10");
        eventually("the release is at work", || query(&place, &rows).len() == 10);
    }

    let db = migrate(&place);
    let notes = db.collection::<Value>(NOTES);
    let (records, holders) =
        (notes.checkout().wait().unwrap(), db.locks().holders().wait().unwrap());

    let acknowledged = |(name, mut released): (&'static str, Released)| {
        let outcome = released.hear().unwrap();
        assert_eq!(outcome["code"], json!(Code::UnsupportedFormat));
        (0..outcome["succeeded"].as_u64().unwrap()).map(move |number| format!("{name}/{number}"))
    };
    let written: BTreeSet<_> = writers.into_iter().flat_map(acknowledged).collect();
    let reserved: BTreeSet<_> = reservers.into_iter().flat_map(acknowledged).collect();
    assert_eq!(BTreeSet::from_iter(records.iter().map(|(id, _)| id.to_owned())), written);
    assert_eq!(BTreeSet::from_iter(holders.into_iter().flat_map(|it| it.keys)), reserved);
    assert!(!is_free(&db, Claim::shared(reserved.last().unwrap())));

    let (mut cursor, mut fed) = (Version::ZERO, 0);
    while cursor < records.version() {
        let page = notes.changes(cursor).wait().unwrap();
        (cursor, fed) = (page.cursor, fed + page.changes.len());
    }
    assert_eq!((cursor, fed), (records.version(), written.len()));
}
