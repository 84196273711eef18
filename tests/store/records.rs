//! Reading and writing records, one at a time and in batches.

use leasehold::{Code, Error, Version};

use crate::support::{Place, code, on_every_backend};
use crate::{task, tasks, value};

on_every_backend!(
    a_record_is_inserted_replaced_and_deleted,
    versions_rise_also_when_an_id_is_created_again,
    a_version_condition_holds_for_every_kind_of_write,
    an_update_can_borrow_fail_or_change_nothing,
    a_read_sees_what_another_process_has_just_written,
    pages_cover_a_collection_once_in_byte_order,
    a_batch_is_atomic_over_collections,
    a_batch_sees_its_own_earlier_writes,
);

fn a_record_is_inserted_replaced_and_deleted(place: Place) {
    let db = place.open();
    let (tasks, elsewhere) = (tasks(&db), db.collection::<u32>("other"));
    assert_eq!(tasks.get("t").wait().unwrap(), None);

    let inserted = tasks.insert("t", &task("a")).wait().unwrap();
    assert_eq!(tasks.get("t").wait().unwrap(), Some(inserted));
    assert_eq!(code(tasks.insert("t", &task("b")).wait()), Code::AlreadyExists);
    assert_eq!((elsewhere.get("t").wait().unwrap(), elsewhere.len().wait().unwrap()), (None, 0));

    tasks.put("t", &task("c")).wait().unwrap();
    assert_eq!((value(&tasks, "t"), tasks.len().wait().unwrap()), (task("c"), 1));

    tasks.delete("t").wait().unwrap();
    assert_eq!(code(tasks.delete("t").wait()), Code::NotFound);
    assert_eq!(code(tasks.update("t", |_| {}).wait()), Code::NotFound);
    assert_eq!((tasks.get("t").wait().unwrap(), tasks.len().wait().unwrap()), (None, 0));
}

fn versions_rise_also_when_an_id_is_created_again(place: Place) {
    let tasks = tasks(&place.open());
    let first = tasks.insert("t", &task("a")).wait().unwrap().version;
    tasks.delete("t").wait().unwrap();
    let other = tasks.insert("u", &task("a")).wait().unwrap().version;
    let again = tasks.insert("t", &task("a")).wait().unwrap().version;
    assert!(first < other && other < again);
    assert_eq!(code(tasks.delete("t").if_version(first).wait()), Code::Conflict);
}

fn a_version_condition_holds_for_every_kind_of_write(place: Place) {
    let db = place.open();
    let tasks = tasks(&db);
    let old = tasks.put("t", &task("a")).if_version(Version::ZERO).wait().unwrap();
    let mut draft = tasks.checkout().wait().unwrap();
    draft.insert("u", task("u"));
    let new = tasks.update("t", |task| task.votes = 1).if_version(old.version).wait().unwrap();

    let refusals = [
        code(tasks.put("t", &task("b")).if_version(old.version).wait()),
        code(tasks.put("t", &task("b")).if_version(Version::ZERO).wait()),
        code(tasks.put("absent", &task("b")).if_version(old.version).wait()),
        code(tasks.delete("t").if_version(old.version).wait()),
        code(tasks.update("t", |_| panic!("it ran")).if_version(old.version).wait()),
        code(tasks.merge(&old, &task("b")).if_version(old.version).wait()),
        code(tasks.commit(&draft).if_version(draft.version()).wait()),
        code(
            db.batch()
                .put(&tasks, "u", &task("b"))
                .delete(&tasks, "t")
                .if_version(old.version)
                .wait(),
        ),
    ];
    assert_eq!(refusals, [Code::Conflict; 8]);
    assert_eq!(tasks.list().wait().unwrap().records, std::slice::from_ref(&new));
    tasks.commit(&draft).if_version(new.version).wait().unwrap();
}

fn an_update_can_borrow_fail_or_change_nothing(place: Place) {
    let tasks = tasks(&place.open());
    let (title, mut runs) = (String::from("borrowed"), 0);
    let change = |task: &mut crate::Task| {
        runs += 1;
        task.title.push_str(&title);
    };
    let created = tasks.update("t", change).or_insert(&task("new, ")).wait().unwrap();
    assert_eq!((runs, created.value.title.as_str()), (1, "new, borrowed"));

    let failed = tasks.try_update("t", |task| {
        task.votes = 9;
        Err(Error::other(std::fmt::Error))
    });
    assert!(failed.wait().unwrap_err().into_source().unwrap().is::<std::fmt::Error>());
    assert_eq!(tasks.update("t", |_| {}).or_insert(&task("unused")).wait().unwrap(), created);
}

fn a_read_sees_what_another_process_has_just_written(place: Place) {
    let (mine, theirs) = (tasks(&place.open()), tasks(&place.open()));
    for n in 0..20 {
        let written = theirs.put("t", &task(&n.to_string())).wait().unwrap();
        assert_eq!(mine.get("t").wait().unwrap(), Some(written));
    }
}

fn pages_cover_a_collection_once_in_byte_order(place: Place) {
    let db = place.open();
    let numbers = db.collection::<u32>("numbers");
    let mut ids: Vec<String> =
        ["B", "a", "a\0", "a b", "é", "\u{ffff}", "😀"].map(String::from).into();
    ids.extend((0..1100).map(|n| n.to_string()));
    ids.iter().fold(db.batch(), |batch, id| batch.insert(&numbers, id, &0)).wait().unwrap();
    numbers.delete(ids.pop().unwrap()).wait().unwrap();
    ids.sort();

    for (limit, longest) in [(None, 100), (Some(553), 553), (Some(usize::MAX), 1000)] {
        let (mut listed, mut after) = (Vec::new(), None);
        for _ in 0..ids.len().div_ceil(longest) {
            let page = numbers.list().after(after).limit(limit).wait().unwrap();
            assert!(page.records.len() <= longest);
            listed.extend(page.records.into_iter().map(|record| record.id));
            after = page.next;
        }
        assert_eq!((&listed, after), (&ids, None));
    }
    assert_eq!(code(numbers.list().limit(0).wait()), Code::InvalidInput);
}

fn a_batch_is_atomic_over_collections(place: Place) {
    let db = place.open();
    let (tasks, counts) = (tasks(&db), db.collection::<u32>("counts"));
    counts.insert("taken", &0).wait().unwrap();
    let batch = |id| db.batch().insert(&tasks, "t", &task("a")).insert(&counts, id, &1).wait();

    assert_eq!(code(batch("taken")), Code::AlreadyExists);
    assert_eq!(tasks.len().wait().unwrap(), 0);
    let versions = batch("free").unwrap();
    assert_eq!(
        versions,
        [
            tasks.get("t").wait().unwrap().unwrap().version,
            counts.get("free").wait().unwrap().unwrap().version
        ]
    );
    assert_eq!(db.batch().wait().unwrap(), []);
}

fn a_batch_sees_its_own_earlier_writes(place: Place) {
    let db = place.open();
    let counts = db.collection::<u32>("counts");
    let batch = db.batch().insert(&counts, "a", &1).delete(&counts, "a").insert(&counts, "a", &2);
    assert!(batch.wait().unwrap().is_sorted());
    assert_eq!((value(&counts, "a"), counts.len().wait().unwrap()), (2, 1));
}
