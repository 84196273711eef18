//! Any index equals a scan and a sort, however the records came to be and whenever it was built.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::value::RawValue;

use crate::ids;
use crate::support::{Place, seeded};

/// Every value that a field takes, in the order that is documented. Those on one line are equal.
const LADDER: &[&[&str]] = &[
    &["null"],
    &["false"],
    &["true"],
    &["-1e300"],
    &["-9007199254740993"],
    &["-9007199254740992", "-9007199254740992.0"],
    &["-10", "-1e1"],
    &["-1.55"],
    &["-1.5", "-15e-1"],
    &["-0.001"],
    &["0", "-0", "0.0", "0e7"],
    &["1e-300"],
    &["0.1", "0.10"],
    &["0.10000000000000000001"],
    &["2", "2.0", "0.2E+1"],
    &["2.5"],
    &["10"],
    &["18446744073709551615"],
    &["18446744073709551616"],
    &[r#""""#],
    &[r#""\u0000""#],
    &[r#""\u0000a""#],
    &[r#""10""#],
    &[r#""2""#],
    &[r#""B""#],
    &[r#""a""#, r#""\u0061""#],
    &[r#""a\u0000""#],
    &[r#""ab""#],
    &[r#""é""#, r#""\u00e9""#],
    &[r#""\uffff""#],
    &[r#""😀""#, r#""\ud83d\ude00""#],
    &[r#"{"a":1}"#],
];

/// A rung of the ladder, and one of its spellings.
#[derive(Clone, Copy, Debug)]
struct Field(usize, &'static str);

impl Field {
    fn json(self) -> Box<RawValue> {
        RawValue::from_string(self.1.to_owned()).unwrap()
    }
}

#[derive(Clone, Debug)]
struct Item {
    first: Option<Field>,
    tags: Vec<Field>,
}

impl Item {
    fn json(&self) -> Box<RawValue> {
        let first = self.first.map(|field| format!(r#""first":{},"#, field.1)).unwrap_or_default();
        let tags: Vec<_> = self.tags.iter().map(|tag| tag.1).collect();
        RawValue::from_string(format!(r#"{{{first}"tags":[{}]}}"#, tags.join(","))).unwrap()
    }
}

#[derive(Clone, Debug)]
struct Query {
    /// With this, the range is on the tags.
    first: Option<Field>,
    range: (Bound<Field>, Bound<Field>),
    is_reversed: bool,
    page: usize,
}

fn field() -> impl Strategy<Value = Field> + Clone {
    (prop_oneof![0..LADDER.len(), 13..16usize], any::<prop::sample::Index>())
        .prop_map(|(rung, spelling)| Field(rung, LADDER[rung][spelling.index(LADDER[rung].len())]))
}

fn query() -> impl Strategy<Value = Query> {
    let bound = prop_oneof![
        Just(Bound::Unbounded),
        field().prop_map(Bound::Included),
        field().prop_map(Bound::Excluded)
    ];
    (prop::option::of(field()), (bound.clone(), bound), any::<bool>(), 1..9usize)
        .prop_map(|(first, range, is_reversed, page)| Query { first, range, is_reversed, page })
}

/// Scans and sorts. A field that is missing is `None`, which sorts first.
fn expected(items: &BTreeMap<String, Item>, query: &Query) -> Vec<String> {
    let rung = |field: Field| Some(field.0);
    let mut entries: Vec<_> = (items.iter())
        .flat_map(|(id, item)| {
            item.tags.iter().map(move |&tag| (item.first.and_then(rung), rung(tag), id))
        })
        .collect();
    entries.sort_unstable();
    entries.dedup();
    entries.retain(|&(first, tag, _)| {
        let ranged = if query.first.is_some() { tag } else { first };
        let is_inside = |bound: Bound<Field>, side: Ordering| match bound.map(rung) {
            Bound::Included(end) => ranged == end || ranged.cmp(&end) == side,
            Bound::Excluded(end) => ranged.cmp(&end) == side,
            Bound::Unbounded => true,
        };
        query.first.is_none_or(|wanted| first == rung(wanted))
            && is_inside(query.range.0, Ordering::Greater)
            && is_inside(query.range.1, Ordering::Less)
    });
    if query.is_reversed {
        entries.reverse();
    }
    entries.into_iter().map(|(.., id)| id.clone()).collect()
}

fn check(cases: u32, new_place: fn() -> Place) {
    let item = (prop::option::weighted(0.9, field()), prop::collection::vec(field(), 0..4))
        .prop_map(|(first, tags)| Item { first, tags });
    let writes = prop::collection::vec(("[ab\0é]{1,2}", prop::option::weighted(0.85, item)), 1..50);
    let inputs = (writes, any::<prop::sample::Index>(), prop::collection::vec(query(), 8));
    let result = TestRunner::new(seeded(cases)).run(&inputs, |(writes, built_after, queries)| {
        let place = new_place();
        // The writer never declares the index.
        let [writer, reader] = [(); 2].map(|()| place.open().collection::<Box<RawValue>>("items"));
        let (built_after, mut items, mut index) =
            (built_after.index(writes.len()), BTreeMap::new(), None);
        for (done, (id, item)) in writes.into_iter().enumerate() {
            match item {
                Some(item) => {
                    writer.put(&id, &item.json()).wait().unwrap();
                    items.insert(id, item);
                }
                None => assert_eq!(writer.delete(&id).wait().is_ok(), items.remove(&id).is_some()),
            }
            if done == built_after {
                index = Some(reader.index("both", ["/first", "/tags/*"]).wait().unwrap());
            }
        }
        let index = index.unwrap();
        let everything = Query {
            first: None,
            range: (Bound::Unbounded, Bound::Unbounded),
            is_reversed: false,
            page: 100,
        };
        for query in queries.iter().chain([&everything]) {
            let find = || {
                let find =
                    query.first.map_or_else(|| index.all(), |first| index.find(first.json()));
                let find =
                    find.range((query.range.0.map(Field::json), query.range.1.map(Field::json)));
                if query.is_reversed { find.reverse() } else { find }
            };
            let (mut found, mut cursor) = (Vec::new(), None);
            loop {
                let page = find().after(cursor).limit(query.page).wait().unwrap();
                found.extend(ids(page.records));
                cursor = page.next;
                if cursor.is_none() {
                    break;
                }
            }
            assert_eq!(found, expected(&items, query), "{query:?}");
            assert_eq!(find().count().wait().unwrap(), found.len() as u64);
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn an_index_in_memory_equals_a_scan_and_a_sort() {
    check(300, Place::memory);
}

#[test]
#[cfg(feature = "sqlite")]
fn an_index_on_sqlite_equals_a_scan_and_a_sort() {
    check(30, Place::sqlite);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs scripts/with-postgres"]
fn an_index_on_postgres_equals_a_scan_and_a_sort() {
    check(15, Place::postgres);
}
