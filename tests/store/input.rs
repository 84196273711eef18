//! Ids, values and limits.

use leasehold::{Code, Record, Version};
use serde_json::{Value, json};

use crate::support::{Place, code, on_every_backend};
use crate::{tasks, value};

on_every_backend!(
    bad_input_is_refused_and_changes_nothing,
    text_stays_text_and_what_is_written_reads_back,
    a_record_of_another_type_is_an_error_and_is_kept,
);

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(0), |inner, _| json!([inner]))
}

fn bad_input_is_refused_and_changes_nothing(place: Place) {
    let db = place.open();
    let (values, floats) = (db.collection::<Value>("c"), db.collection::<f64>("c"));
    let kept = values.insert("kept", &json!(1.5)).wait().unwrap();
    let (long, huge) = ("x".repeat(1025), json!("x".repeat(16 << 20)));

    let invalid = [
        code(values.get("").wait()),
        code(values.put("", &json!(1)).wait()),
        code(db.collection::<Value>("").len().wait()),
        code(db.collection("").put("a", &1).wait()),
        code(floats.put("a", &f64::NAN).wait()),
        code(floats.update("kept", |value| *value = f64::INFINITY).wait()),
        code(db.batch().if_version(kept.version).delete(&values, "kept").wait()),
        code(values.merge(&Record::new("", Version::ZERO, json!(1)), &json!(2)).wait()),
    ];
    assert_eq!(invalid, [Code::InvalidInput; 8]);

    let mut draft = values.checkout().wait().unwrap();
    draft.remove("kept");
    draft.insert(&long, json!(1));
    let oversized = [
        code(values.get(&long).wait()),
        code(values.list().after(&long).wait()),
        code(db.collection::<Value>(&long).list().wait()),
        code(values.put("a", &json!(1)).retry_key(&long).wait()),
        code(values.put("a", &huge).wait()),
        code(values.put("a", &nested(101)).wait()),
        code(values.update("kept", |value| *value = nested(101)).wait()),
        code(values.merge(&kept, &nested(101)).wait()),
        code(values.commit(&draft).wait()),
        code(db.batch().delete(&values, "kept").put(&values, "a", &nested(101)).wait()),
    ];
    assert_eq!(oversized, [Code::LimitExceeded; 10]);
    assert_eq!(values.list().wait().unwrap().records, [kept]);
}

fn text_stays_text_and_what_is_written_reads_back(place: Place) {
    let odd = "'; DROP TABLE x; --\0%_\\\u{1b}é";
    let values = place.open().collection::<Value>(odd);
    let (longest_id, largest) = ("x".repeat(1024), json!("x".repeat((16 << 20) - 2)));
    let records = [
        (odd, json!({odd: odd, "n": [u64::MAX, i64::MIN, 5e-324, 1.0]})),
        ("007", nested(100)),
        ("7", largest),
        (&longest_id, json!(null)),
    ];
    for (id, written) in &records {
        values.insert(id, written).wait().unwrap();
    }

    let reader = place.open().collection::<Value>(odd);
    assert!(records.iter().all(|(id, written)| value(&reader, id) == *written));
    assert_eq!(reader.list().wait().unwrap().next.as_deref(), Some("7"));

    // A retry's outcome wraps the value, and has to be readable too.
    let deep = || {
        values
            .merge(&Record::new("007", Version::new(2), json!(1)), &nested(99))
            .on_conflict(leasehold::OnConflict::PreferMine)
            .retry_key(odd)
    };
    assert_eq!(deep().wait().unwrap(), deep().wait().unwrap());
}

fn a_record_of_another_type_is_an_error_and_is_kept(place: Place) {
    let db = place.open();
    db.collection("tasks").insert("t", &7).wait().unwrap();
    let error = tasks(&db).get("t").wait().unwrap_err();
    assert!(error.code() == Code::TypeMismatch && error.to_string().contains("\"t\""), "{error}");
    assert_eq!(code(tasks(&db).update("t", |_| {}).wait()), Code::TypeMismatch);
    assert_eq!(code(tasks(&db).checkout().wait()), Code::TypeMismatch);
    assert_eq!(value(&db.collection::<u32>("tasks"), "t"), 7);
}
