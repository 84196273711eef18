//! What is refused on the way in, and how damage is reported on the way out.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serializer};
use serde_json::value::RawValue;

use super::*;
use crate::Code;
use crate::bounds::Bound;
use crate::json::merge::patch;

fn refusal<T: Serialize + DeserializeOwned>(value: &T) -> Code {
    json::encode(value, RECORD_BYTES).unwrap_err().code()
}

fn at_most(max: usize) -> Bound {
    let mut bound = RECORD_BYTES;
    bound.max = max;
    bound
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

#[test]
fn the_size_limit_is_exact_for_every_call() {
    for (max, expected) in [(5, Ok(())), (4, Err(Code::LimitExceeded))] {
        let code = |result: crate::Result<()>| result.map_err(|error| error.code());
        let bound = at_most(max);
        assert_eq!(code(json::encode(&vec![1, 2], bound).map(drop)), expected);
        assert_eq!(code(json::encode(&HashSet::from([1, 2]), bound).map(drop)), expected);
        assert_eq!(code(patch::<Value>("[ 1 ]", "[1]", "[1,2]", bound).map(drop)), expected);
        for [base, stored] in [[Some("[]"), Some("[2]")], [None, None]] {
            let mine = Some(if base.is_some() { "[1]" } else { "[1,2]" });
            let merge = three_way::<Value>(base, mine, stored, OnConflict::Fail, bound);
            assert_eq!(code(merge.map(drop)), expected);
        }
    }
}

#[test]
fn an_endless_value_is_stopped_at_a_limit() {
    #[derive(Deserialize)]
    enum Endless {
        Long,
        Deep,
        Wrapped,
    }
    impl Serialize for Endless {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self {
                Self::Long => serializer.collect_seq(0u64..),
                Self::Deep => serializer.collect_seq([self]),
                Self::Wrapped => serializer.serialize_some(self),
            }
        }
    }
    for value in [Endless::Long, Endless::Deep, Endless::Wrapped] {
        assert_eq!(json::encode(&value, at_most(1000)).unwrap_err().code(), Code::LimitExceeded);
    }
}

#[test]
fn the_depth_limit_is_exact_and_covers_raw_and_stored_text() {
    assert_eq!(json::encode(&value(&nested(100)), RECORD_BYTES).unwrap(), nested(100));
    assert_eq!(refusal(&value(&nested(101))), Code::LimitExceeded);
    assert_eq!(refusal(&[RawValue::from_string(nested(100)).unwrap()]), Code::LimitExceeded);
    let error = patch::<Value>(&nested(100_000), "[]", "[1]", RECORD_BYTES).unwrap_err();
    assert_eq!(error.code(), Code::LimitExceeded);

    let deep = |items: &str| "{'a':".repeat(99) + items + &"}".repeat(99);
    assert_eq!(merged::<Value>(&deep("[]"), &deep("[1]"), &deep("[2]")), deep("[2,1]"));
}

#[test]
fn what_would_not_read_back_is_refused() {
    #[derive(Serialize, Deserialize)]
    struct Lopsided {
        #[serde(rename(serialize = "b"))]
        a: u8,
    }
    assert_eq!(refusal(&f64::NAN), Code::InvalidInput);
    assert_eq!(refusal(&vec![Some(f32::INFINITY)]), Code::InvalidInput);
    assert_eq!(refusal(&HashMap::from([((1, 2), 3)])), Code::InvalidInput);
    assert_eq!(refusal(&Lopsided { a: 1 }), Code::InvalidInput);
    assert_eq!(patch::<u8>("1", "1", "256", RECORD_BYTES).unwrap_err().code(), Code::InvalidInput);
}

#[test]
fn text_is_compact_and_equal_sets_are_equal_text() {
    let raw = RawValue::from_string(j("{ 'a b' : [ 1.10 ] }")).unwrap();
    assert_eq!(json::encode(&raw, RECORD_BYTES).unwrap(), j("{'a b':[1.10]}"));
    let set: HashSet<u8> = (5..13).collect();
    assert_eq!(json::encode(&set, RECORD_BYTES).unwrap(), "[5,6,7,8,9,10,11,12]");
}

#[test]
fn damage_is_reported_with_its_place_and_without_control_characters() {
    #[derive(Debug, Deserialize)]
    enum State {}
    let error = json::decode::<Vec<u8>>("[\n 1,,\n]", "the board").unwrap_err();
    assert_eq!(
        error.to_string(),
        "corrupt: the board cannot be read at line 2 column 4: expected value"
    );
    let error = json::decode::<State>(&format!(r#""\u001b{}""#, "x".repeat(9999)), "it");
    let message = error.unwrap_err().to_string();
    assert!(message.len() < 400 && !message.contains('\u{1b}'), "{message}");
    let merge =
        three_way::<u8>(Some("1"), Some("2"), Some("{"), OnConflict::PreferMine, RECORD_BYTES);
    assert_eq!(merge.unwrap_err().code(), Code::Corrupt);
}

#[test]
fn a_merge_needs_memory_for_only_a_few_copies_of_the_value() {
    const SIZE: usize = 100_000;
    let text = |a: &str, b| format!(r#"{{"a":"{a}","b":"{b}","c":"{}"}}"#, "c".repeat(SIZE));
    let [base, mine, stored] = [text("", ""), text("mine", ""), text("", "current")];
    let heap = allocation_counter::measure(|| {
        let [base, mine, stored] = [&base, &mine, &stored].map(|text| Some(text.as_str()));
        three_way::<Value>(base, mine, stored, OnConflict::Fail, RECORD_BYTES).unwrap();
    });
    assert!(heap.bytes_max < 10 * SIZE as u64, "{heap:?}");
}
