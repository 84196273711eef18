//! What running processes of format 2 know each other by. It lasts only as long as they do, or takes many
//! records to make, so no fixture has it.

use leasehold::Database;
use serde_json::{Value, json};

#[test]
fn a_permit_is_a_lease_on_a_numbered_key_of_each_cap() {
    let db = Database::memory();
    let _permit = db.limiter("browsers").total(2).per_owner(1).acquire("ada").wait().unwrap();
    let keys = db.locks().holders().wait().unwrap().into_iter().flat_map(|holder| holder.keys);
    assert_eq!(
        Vec::from_iter(keys),
        ["leasehold-permits-1/browsers/owners/ada/0", "leasehold-permits-1/browsers/total/0"]
    );
}

#[test]
fn an_index_build_notes_its_generation_and_last_id_under_a_digest_of_the_collections_name() {
    let db = Database::memory();
    let notes = db.collection::<u32>("notes");
    for number in 0..1001 {
        notes.put(format!("{number:04}"), &number).wait().unwrap();
    }
    notes.index("by_value", [""]).wait().unwrap();
    let passes = db.collection::<Value>("leasehold-index-passes-1").list().wait().unwrap();
    let passes = Vec::from_iter(passes.records.into_iter().map(|it| (it.id, it.value)));
    assert_eq!(
        json!(passes),
        json!([["b4f22769a7f71fc5bdaa74cb42a1844d", { "generation": 1, "after": "0999" }]])
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_lock_folder_has_a_clock_a_gate_and_two_files_for_each_process() {
    let place = crate::support::Place::sqlite();
    let db = place.open_with(leasehold::Clock::system());
    let _lease = db.locks().exclusive("k").wait().unwrap();
    let folder = std::fs::read_dir(place.location() + ".leasehold-locks").unwrap();
    let names = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut endings = Vec::from_iter(names.map(|name| name.rsplit('.').next().unwrap().to_owned()));
    endings.sort();
    assert_eq!(endings, ["alive", "clock-1", "gate", "open-1"]);
}
