//! How keys are spelled and compared.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use leasehold::{Code, Key};
use proptest::prelude::*;

use crate::support::{code, seeded};

fn key(path: &str) -> Key {
    Key::new(path).unwrap()
}

#[test]
fn every_way_to_make_a_key_normalises_and_refuses_alike() {
    let ways: [fn(&str) -> Option<Key>; 4] = [
        |path| Key::new(path).ok(),
        |path| path.parse().ok(),
        |path| Key::try_from(path.to_owned()).ok(),
        |path| serde_json::from_value(path.into()).ok(),
    ];
    for make in ways {
        assert_eq!(make("./a//b/").unwrap().as_str(), "a/b");
        assert_eq!(["", "..", "../a"].map(make), [None, None, None]);
    }
}

#[test]
fn a_key_prints_compares_and_hashes_as_its_text() {
    let hasher = RandomState::new();
    for text in ["a/b", &"long".repeat(100)] {
        let key = key(text);
        assert_eq!(format!("{key:>5} {key:?}"), format!("{text:>5} {text:?}"));
        assert_eq!(serde_json::to_value(&key).unwrap(), text);
        assert_eq!(hasher.hash_one(&key), hasher.hash_one(text));
        assert!(HashSet::from([key]).contains(text));
    }
    assert_eq!(key("a.b").partial_cmp(&key("a/b")), Some(Ordering::Less));
}

#[test]
fn a_key_covers_itself_and_what_lies_below_it() {
    let others = ["src", "src/a/b", "srcs", "sr", "lib/src"];
    assert_eq!(others.map(|it| key("src").covers(&key(it))), [true, true, false, false, false]);
}

#[test]
fn a_short_key_in_normal_form_allocates_nothing() {
    let heap = allocation_counter::measure(|| drop(["a", "src/main.rs"].map(key)));
    assert_eq!(heap.count_total, 0);
}

#[test]
fn the_limit_on_segments_counts_those_that_are_left() {
    let path = |segments| vec!["a"; segments].join("/");
    assert_eq!(key(&format!("./{}/..", path(257))).as_str(), path(256));
    assert_eq!(code(Key::new(path(257))), Code::LimitExceeded);
}

/// Reservations outlive the program that made them, so these spellings must never change.
#[test]
fn a_name_is_escaped_up_to_a_kibibyte_and_hashed_past_it() {
    for (text, name) in [("a", "a"), ("a/%", "a%2F%25"), ("", "%"), (".", "%."), ("..", "%..")] {
        assert_eq!(Key::name(text).as_str(), name);
    }
    assert_eq!(Key::name("/".repeat(1024)).as_str(), "%2F".repeat(1024));
    let hash = "90fac7cb8916d69c62f4030d320469c14f3c90372a9aca241e006648110da0dc";
    assert_eq!(Key::name("/".repeat(1025)).as_str(), format!("%#{hash}"));
}

/// Text in which the characters that matter to a key are common.
fn text() -> impl Strategy<Value = String> {
    prop_oneof![9 => "[ab./%2F5#]{0,8}", 1 => any::<String>(), 1 => "[a/]{1020,1030}"]
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_key_is_what_resolving_the_path_gives(path in text()) {
        let resolved = path.split('/').try_fold(Vec::new(), |mut kept, segment| {
            match segment {
                "" | "." => {}
                ".." => drop(kept.pop()?),
                name => kept.push(name),
            }
            Some(kept)
        });
        let expected = resolved.filter(|kept| (1..=256).contains(&kept.len())).map(|kept| kept.join("/"));
        prop_assert_eq!(Key::new(&path).ok().map(|key| key.to_string()), expected);
    }

    #[test]
    fn a_name_is_one_segment_that_no_other_text_has(a in text(), b in text()) {
        let key = Key::name(&a);
        prop_assert!(!key.as_str().contains('/'));
        prop_assert_eq!(&Key::new(&key).unwrap(), &key);
        prop_assert_eq!(key == Key::name(&b), a == b);
        prop_assert_eq!(key == Key::name(&key), key.as_str() == a);
    }
}
