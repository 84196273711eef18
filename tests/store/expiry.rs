//! Records that expire.

use std::time::Duration;

use leasehold::store::Change;
use leasehold::{Code, Collection, Database, Version};

use crate::support::{
    self, Place, code, eventually, ms, on_every_backend, on_shared_backends, secs,
};
use crate::{ids, value};

on_every_backend!(
    from_its_moment_an_expired_record_is_absent_to_every_read_and_write,
    a_put_takes_an_expiry_away_and_an_update_keeps_it,
    a_transaction_does_not_see_one_of_two_records_that_expire_together,
    the_feed_shows_a_deletion_with_no_call,
    a_record_that_is_created_again_before_the_sweep_stays,
    more_records_than_one_sweep_takes_are_all_reclaimed,
);

on_shared_backends!(a_record_is_reclaimed_also_if_its_writer_has_gone);

fn notes(db: &Database) -> Collection<u32> {
    db.collection("notes")
}

/// The collection's version, which rises by one for each record that is reclaimed.
fn head(notes: &Collection<u32>) -> u64 {
    notes.list().limit(1).wait().unwrap().version.get()
}

/// Has a sweep made, so that none follows for the next half a second.
fn pause_sweeps(place: &Place, db: &Database) {
    let other = db.collection::<u32>("swept");
    let before = other.put("x", &0).expires_in(ms(1)).wait().unwrap().version.get();
    place.clock.advance(ms(1));
    eventually("the sweep", || head(&other) > before);
}

fn from_its_moment_an_expired_record_is_absent_to_every_read_and_write(place: Place) {
    let db = place.open();
    let notes = notes(&db);
    let by_value = notes.index("by_value", [""]).unique().wait().unwrap();
    pause_sweeps(&place, &db);
    notes.put("kept", &1).wait().unwrap();
    let brief = notes.put("brief", &2).expires_in(ms(100)).wait().unwrap();
    place.clock.advance(ms(99));
    assert_eq!((value(&notes, "brief"), notes.len().wait().unwrap()), (2, 2));

    place.clock.advance(ms(1));
    assert_eq!(notes.get_many(["brief"]).wait().unwrap(), [None]);
    assert_eq!((notes.len().wait().unwrap(), notes.checkout().wait().unwrap().len()), (1, 1));
    assert_eq!(ids(notes.list().wait().unwrap().records), ["kept"]);
    assert_eq!(
        (by_value.find(2).wait().unwrap().records, by_value.count(2).wait().unwrap()),
        (vec![], 0)
    );
    assert_eq!(code(notes.update("brief", |_| {}).wait()), Code::NotFound);
    assert_eq!(code(notes.delete("brief").wait()), Code::NotFound);
    assert_eq!(code(notes.put("brief", &3).if_version(brief.version).wait()), Code::Conflict);
    assert_eq!(head(&notes), brief.version.get(), "it was swept too soon for this test");
    notes.insert("heir", &2).wait().unwrap();
    let changes = notes.changes(Version::ZERO).wait().unwrap().changes;
    assert!(matches!(&changes[1], Change::Deleted { id, .. } if id == "brief"));
}

fn a_put_takes_an_expiry_away_and_an_update_keeps_it(place: Place) {
    let db = place.open();
    let notes = notes(&db);
    let all = ["put", "updated", "merged", "in a transaction", "extended", "made lasting"];
    let brief =
        all.iter().fold(db.batch(), |batch, id| batch.put(&notes, id, &0).expires_in(secs(5)));
    brief.wait().unwrap();
    notes.put("put", &1).wait().unwrap();
    notes.update("updated", |note| *note += 1).wait().unwrap();
    notes.merge(&notes.get("merged").wait().unwrap().unwrap(), &1).wait().unwrap();
    db.transact_blocking(|tx| tx.update(&notes, "in a transaction", |note| *note += 1).wait())
        .wait()
        .unwrap();
    notes.update("extended", |_| {}).expires_in(secs(6)).wait().unwrap();
    notes.update("made lasting", |_| {}).expires_in(Duration::MAX).wait().unwrap();

    place.clock.advance(secs(5));
    assert_eq!(ids(notes.list().wait().unwrap().records), ["extended", "made lasting", "put"]);
    place.clock.advance(secs(1));
    assert_eq!(ids(notes.list().wait().unwrap().records), ["made lasting", "put"]);
}

fn a_transaction_does_not_see_one_of_two_records_that_expire_together(place: Place) {
    let db = place.open();
    let notes = notes(&db);
    pause_sweeps(&place, &db);
    let both = db.batch().put(&notes, "a", &1).expires_in(ms(10)).put(&notes, "b", &1);
    both.expires_in(ms(10)).wait().unwrap();
    let read = db.transact_blocking(|tx| {
        // After so many reads the next is checked against the changes, and an expiry is none.
        tx.get_many(&notes, (0..40).map(|n| n.to_string())).wait()?;
        let a = tx.get(&notes, "a").wait()?;
        place.clock.advance(ms(10));
        Ok([a, tx.get(&notes, "b").wait()?])
    });
    assert_eq!(read.wait().unwrap(), [None, None]);
}

fn the_feed_shows_a_deletion_with_no_call(place: Place) {
    let (mine, theirs) = (notes(&place.open()), notes(&place.open()));
    let written = mine.put("brief", &1).expires_in(secs(5)).wait().unwrap();
    let follower = support::Task::pending(theirs.changed(written.version));
    place.clock.advance(secs(5));
    let changes = follower.finish().unwrap().changes;
    assert!(
        matches!(&changes[..], [Change::Deleted { id, version, .. }] if id == "brief" && *version > written.version)
    );
}

fn a_record_that_is_created_again_before_the_sweep_stays(place: Place) {
    let db = place.open();
    let notes = notes(&db);
    pause_sweeps(&place, &db);
    let old = notes.put("again", &1).expires_in(ms(10)).wait().unwrap();
    notes.put("witness", &1).expires_in(ms(10)).wait().unwrap();
    place.clock.advance(ms(10));
    let new = notes.insert("again", &2).wait().unwrap();
    place.clock.advance(secs(1));
    eventually("the sweep", || head(&notes) == 4);
    assert_eq!((notes.list().wait().unwrap().records, notes.len().wait().unwrap()), (vec![new], 1));
    assert_eq!(code(notes.merge(&old, &5).wait()), Code::Conflict);
}

fn more_records_than_one_sweep_takes_are_all_reclaimed(place: Place) {
    let db = place.open();
    let notes = notes(&db);
    let put = |batch: leasehold::store::Batch, n: u32| {
        batch.put(&notes, n.to_string(), &n).expires_in(secs(1))
    };
    (0..2_100).fold(db.batch(), put).put(&notes, "later", &0).expires_in(secs(9)).wait().unwrap();
    place.clock.advance(secs(1));
    eventually("the first sweeps", || head(&notes) == 2_101 + 2_100);
    place.clock.advance(secs(8));
    eventually("the last sweep", || head(&notes) == 2 * 2_101);
}

fn a_record_is_reclaimed_also_if_its_writer_has_gone(place: Place) {
    let writer = place.open();
    notes(&writer).put("brief", &1).expires_in(secs(5)).wait().unwrap();
    writer.close().wait().unwrap();
    let notes = notes(&place.open());
    place.clock.advance(secs(5));
    eventually("the sweep", || head(&notes) == 2);
}
