//! Types whose JSON is not simply their fields in order.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicU32, Ordering};

use serde::Deserialize;

use super::OnConflict::{Fail, PreferCurrent, PreferMine};
use super::*;

#[test]
fn the_order_of_a_hash_map_is_no_change() {
    let map = |a, h| format!("{{'h':{h},'g':0,'f':0,'e':0,'d':0,'c':0,'b':0,'a':{a}}}");
    assert_eq!(merged::<HashMap<String, u8>>(&map(0, 0), &map(1, 0), &map(0, 2)), map(1, 2));
    assert_eq!(merged::<HashMap<String, u8>>(&map(0, 0), "", &map(0, 0)), "");
}

#[test]
fn sets_merge_by_membership_and_keep_the_stored_order() {
    let [base, mine, stored] = ["[1,2,3,4,5,6]", "[2,3,4,5,6,7,9]", "[6,5,8,3,2,1,7]"];
    assert_eq!(merged::<HashSet<u8>>(base, mine, stored), "[6,5,8,3,2,7,9]");
    assert_eq!(merged::<BTreeSet<u8>>(base, mine, stored), "[6,5,8,3,2,7,9]");
    assert_eq!(merged::<HashSet<u8>>(base, "", "[6,5,4,3,2,1]"), "");
}

#[test]
fn an_item_stored_twice_leaves_a_set_for_good() {
    assert_eq!(patched::<HashSet<u8>>("[2,1,2]", |set| _ = set.remove(&2)), "[1]");
}

#[test]
fn items_of_a_set_keep_their_unknown_fields() {
    #[derive(Serialize, Deserialize, PartialEq, Eq, Hash)]
    struct Tag {
        name: char,
    }
    let stored = "[{'name':'c','u':3},{'name':'b','u':2},{'name':'a','u':1}]";
    let text = patched::<HashSet<Tag>>(stored, |tags| _ = tags.remove(&Tag { name: 'a' }));
    assert_eq!(text, "[{'name':'c','u':3},{'name':'b','u':2}]");
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Sparse {
    n: u8,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    list: Vec<u8>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    map: BTreeMap<String, u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pair: Option<(u8, u8)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    maybe: Option<Vec<u8>>,
    last: u8,
}

#[test]
fn a_default_is_written_only_once_it_changes_and_in_its_place() {
    assert_eq!(patched::<Sparse>("{'last':1}", |it| it.last = 2), "{'last':2}");
    assert_eq!(patched::<Sparse>("{'last':1}", |it| it.n = 2), "{'n':2,'last':1}");
}

#[test]
fn a_skipped_field_is_removed_only_if_it_was_cleared() {
    let stored = "{'list':[1],'pair':null,'map':{}}";
    assert_eq!(patched::<Sparse>(stored, |it| it.list.clear()), "{'pair':null,'map':{}}");
    let text = patched::<Sparse>(stored, |it| it.pair = Some((1, 2)));
    assert_eq!(text, "{'list':[1],'pair':[1,2],'map':{}}");
}

#[test]
fn a_collection_skipped_as_empty_takes_both_first_additions() {
    let text = merged::<Sparse>("{}", "{'list':[1],'map':{'a':1}}", "{'list':[2],'map':{'b':2}}");
    assert_eq!(text, "{'list':[2,1],'map':{'b':2,'a':1}}");
    assert_eq!(
        merged::<Sparse>("{'map':{'a':1}}", "{'map':{'a':1,'b':2}}", "{}"),
        "{'map':{'b':2}}"
    );
}

#[test]
fn a_skipped_option_is_absent_and_not_empty() {
    let [mine, stored] = ["{'pair':[1,1],'maybe':[1]}", "{'pair':[2,2],'maybe':[2]}"];
    assert_eq!(pointers::<Sparse>("{}", mine, stored), ["/pair", "/maybe"]);
}

#[test]
fn a_default_that_differs_each_time_is_pinned_by_the_first_write() {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    fn next() -> u32 {
        NEXT.fetch_add(1, Ordering::Relaxed)
    }
    #[derive(Serialize, Deserialize)]
    struct Stamped {
        #[serde(default = "next")]
        stamp: u32,
        n: u8,
    }
    assert_eq!(patched::<Stamped>("{'n':0,'u':1}", |it| it.n = 1), "{'stamp':0,'n':1,'u':1}");
}

#[derive(Serialize, Deserialize)]
struct Renamed {
    #[serde(alias = "old", default, skip_serializing_if = "Option::is_none")]
    new: Option<Sparse>,
    #[serde(alias = "name")]
    title: String,
}

#[test]
fn an_alias_gives_way_only_when_its_field_changes() {
    let stored = "{'old':{'n':1,'v':1},'name':'a','u':1}";
    assert_eq!(patched::<Renamed>(stored, |_| ()), stored);
    assert_eq!(patched::<Renamed>(stored, |it| it.new = None), "{'name':'a','u':1}");
    let text = patched::<Renamed>(stored, |it| it.new.as_mut().unwrap().n = 2);
    assert_eq!(text, "{'name':'a','u':1,'new':{'n':2,'v':1}}");
    let text = patched::<Renamed>(stored, |it| it.title = "b".into());
    assert_eq!(text, "{'old':{'n':1,'v':1},'u':1,'title':'b'}");
}

#[derive(Serialize, Deserialize)]
enum External {
    A { x: u8, y: u8 },
    B(u8),
    C(u8),
}

#[test]
fn one_variant_merges_inside_and_two_conflict_whole() {
    let base = "{'A':{'x':0,'y':0}}";
    let text = merged::<External>(base, "{'A':{'x':1,'y':0}}", "{'A':{'x':0,'y':2,'u':1}}");
    assert_eq!(text, "{'A':{'x':1,'y':2,'u':1}}");
    assert_eq!(pointers::<External>(base, "{'B':1}", "{'C':1}"), [""]);
    assert_eq!(
        preferring::<External>(PreferMine, [base, "{'A':{'x':1,'y':0}}", "{'C':1}"]),
        "{'A':{'x':1,'y':0}}"
    );
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    A {
        a: u8,
    },
    B {
        b: u8,
    },
    C {
        #[serde(skip_serializing_if = "Option::is_none")]
        c: Option<u8>,
    },
    #[serde(other)]
    Other,
}

#[test]
fn a_preferred_variant_comes_whole() {
    let sides = ["{'type':'A','a':0}", "{'type':'A','a':1}", "{'type':'B','b':2}"];
    assert_eq!(preferring::<Tagged>(PreferMine, sides), "{'type':'A','a':1}");
    assert_eq!(preferring::<Tagged>(PreferCurrent, sides), "{'type':'B','b':2}");
    let sides = ["{'type':'A','a':0}", "{'type':'C'}", "{'type':'A','a':1}"];
    assert_eq!(preferring::<Tagged>(PreferCurrent, sides), "{'type':'A','a':1}");
}

#[test]
fn a_field_added_to_a_variant_that_is_gone_conflicts() {
    #[derive(Serialize, Deserialize)]
    struct Item {
        id: u8,
        #[serde(flatten)]
        state: Tagged,
    }
    let [base, mine, stored] = ["'C'", "'C','c':1", "'B','b':2"]
        .map(|state| format!("[{{'id':1,'type':'A','a':0}},{{'id':2,'type':{state}}}]"));
    assert_eq!(pointers::<Vec<Item>>(&base, &mine, &stored), ["/1"]);
    assert_eq!(pointers::<Vec<Item>>(&base, &stored, &mine), ["/1"]);
}

#[test]
fn an_unknown_field_does_not_leak_into_a_new_variant() {
    let text =
        patched::<Tagged>("{'type':'A','a':0,'c':7,'u':1}", |it| *it = Tagged::C { c: None });
    assert_eq!(text, "{'type':'C','u':1}");
}

#[test]
fn a_variant_that_the_type_lacks_survives() {
    let text =
        patched::<Vec<Tagged>>("[{'type':'Z','z':1}]", |it| it.insert(0, Tagged::A { a: 1 }));
    assert_eq!(text, "[{'type':'A','a':1},{'type':'Z','z':1}]");
}

#[test]
fn a_merge_that_its_type_rejects_is_refused() {
    #[derive(Serialize, Deserialize)]
    #[serde(try_from = "Vec<u8>")]
    struct Short(Vec<u8>);
    impl TryFrom<Vec<u8>> for Short {
        type Error = &'static str;
        fn try_from(items: Vec<u8>) -> Result<Self, Self::Error> {
            if items.len() < 2 { Ok(Self(items)) } else { Err("too long") }
        }
    }
    let merge = three_way::<Short>(Some("[]"), Some("[1]"), Some("[2]"), Fail, RECORD_BYTES);
    assert_eq!(merge.unwrap_err().code(), crate::Code::InvalidInput);
}
