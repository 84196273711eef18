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
fn items_that_the_type_drops_as_it_reads_stay_stored() {
    #[derive(Serialize, Deserialize)]
    #[serde(from = "Vec<u8>")]
    struct Digits(Vec<u8>);
    impl From<Vec<u8>> for Digits {
        fn from(numbers: Vec<u8>) -> Self {
            Self(numbers.into_iter().filter(|&number| number < 10).collect())
        }
    }
    assert_eq!(patched::<Digits>("[1,99,2]", |it| _ = it.0.remove(0)), "[99,2]");
    assert_eq!(patched::<Digits>("[1,99,2]", |it| it.0.reverse()), "[2,1,99]");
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
    assert_eq!(patched::<Sparse>("{}", |it| it.n = 2), "{'n':2}");
}

#[test]
fn a_new_key_goes_last_where_the_stored_order_is_not_the_types() {
    let text = patched::<Sparse>("{'last':1,'list':[1]}", |it| it.n = 2);
    assert_eq!(text, "{'last':1,'list':[1],'n':2}");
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
fn a_field_skipped_as_empty_keeps_the_unknown_fields_inside_it() {
    #[derive(Serialize, Deserialize)]
    struct Outer {
        #[serde(default, skip_serializing_if = "Inner::is_empty")]
        inner: Inner,
    }
    #[derive(Default, Serialize, Deserialize)]
    struct Inner {
        n: u8,
    }
    impl Inner {
        fn is_empty(&self) -> bool {
            self.n == 0
        }
    }
    let text = patched::<Outer>("{'inner':{'n':0,'u':1}}", |it| it.inner.n = 1);
    assert_eq!(text, "{'inner':{'n':1,'u':1}}");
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
        n: f64,
    }
    let text = patched::<Vec<Stamped>>("[{'n':0,'u':1},{'n':1.10}]", |it| it[0].n = 1.0);
    assert_eq!(text, "[{'stamp':0,'n':1.0,'u':1},{'stamp':1,'n':1.10}]");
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

#[test]
fn an_alias_stays_in_the_items_that_do_not_change() {
    let text = patched::<Vec<Renamed>>("[{'new':null,'name':'a'},{'name':'b'}]", |it| {
        it[0] = Renamed { new: Some(Sparse::default()), title: "c".into() };
    });
    assert_eq!(text, "[{'new':{'n':0,'last':0},'title':'c'},{'name':'b'}]");
}

#[test]
fn an_alias_is_found_among_a_thousand_unknown_fields() {
    let unknown: String = (0..1000).map(|n| format!(",'u{n}':0")).collect();
    let text = patched::<Renamed>(&format!("{{'name':'a'{unknown}}}"), |it| it.title = "b".into());
    assert_eq!(text, format!("{{{},'title':'b'}}", &unknown[1..]));
}

#[test]
fn a_search_for_too_many_aliases_is_refused() {
    #[derive(Serialize, Deserialize)]
    #[serde(from = "BTreeMap<String, u8>")]
    struct AnyCase(BTreeMap<String, u8>);
    impl From<BTreeMap<String, u8>> for AnyCase {
        fn from(map: BTreeMap<String, u8>) -> Self {
            Self(map.into_iter().map(|(key, n)| (key.to_lowercase(), n)).collect())
        }
    }
    let clear = |keys: u8| {
        let map = |letter| Value::from_iter((0..keys).map(|n| (format!("{letter}{n}"), n)));
        let [stored, seen] = ['K', 'k'].map(|letter| map(letter).to_string());
        crate::json::merge::patch::<AnyCase>(&stored, &seen, "{}", RECORD_BYTES)
    };
    assert_eq!(clear(100).unwrap(), "{}");
    assert_eq!(clear(101).unwrap_err().code(), crate::Code::InvalidInput);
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

#[test]
fn a_change_of_variant_conflicts_whole_with_a_change_inside_it() {
    let [base, inside, other] = ["{'B':0}", "{'B':1}", "{'C':0}"];
    assert_eq!(pointers::<External>(base, inside, other), [""]);
    assert_eq!(pointers::<External>(base, other, inside), [""]);
}

/// The same JSON can be a set on one side and a list on another.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Shape {
    Set {
        it: BTreeSet<u8>,
    },
    List {
        it: Vec<u8>,
    },
    Maybe {
        #[serde(skip_serializing_if = "Option::is_none")]
        it: Option<Vec<u8>>,
    },
    Variant {
        it: External,
    },
    Map {
        it: BTreeMap<char, u8>,
    },
}

#[test]
fn a_place_whose_type_has_changed_merges_by_the_stricter_rule() {
    let conflicts = |sides: [(&str, &str); 3]| {
        let [base, mine, stored] = sides.map(|(tag, it)| format!("{{'type':'{tag}'{it}}}"));
        pointers::<Shape>(&base, &mine, &stored)
    };
    for sides in [
        [("set", ",'it':[1,2]"), ("set", ",'it':[2]"), ("list", ",'it':[1]")],
        [("maybe", ""), ("maybe", ",'it':[1]"), ("list", ",'it':[2]")],
        [("variant", ",'it':{'B':0}"), ("variant", ",'it':{'B':1}"), ("map", ",'it':{'C':0}")],
    ] {
        assert_eq!(conflicts(sides), ["/it"], "{sides:?}");
    }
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

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "of")]
enum Adjacent {
    A(Sparse),
    B { b: u8 },
    Unit,
}

#[derive(Serialize, Deserialize)]
struct Machine {
    state: Adjacent,
    counts: BTreeMap<char, u8>,
}

#[test]
fn a_preferred_variant_takes_nothing_beside_it() {
    let machine = |state: &str, [x, y]: [u8; 2]| {
        format!("{{'state':{{'type':{state}}},'counts':{{'x':{x},'y':{y}}}}}")
    };
    let (base, mine) = (machine("'A','of':{}", [0, 0]), "'A','of':{'n':1,'last':0}");
    for other in ["'Unit'", "'B','of':{'b':1}"] {
        let sides = [&*base, &machine(mine, [1, 0]), &machine(other, [2, 2])];
        assert_eq!(preferring::<Machine>(PreferMine, sides), machine(mine, [1, 2]));
        let conflicts = outcome::<Machine>(sides, PreferMine).conflicts;
        assert!(conflicts.iter().map(|it| &it.pointer).eq(["/state", "/counts/x"]));
    }
}

#[test]
fn hundreds_of_preferred_variants_all_come_whole() {
    let states = |state| {
        let members: Vec<_> = (100..400).map(|n| format!("'{n}':{{'type':{state}}}")).collect();
        format!("{{{}}}", members.join(","))
    };
    let [base, mine, stored] = ["'B','b':0", "'B','b':1", "'A','a':0"].map(states);
    let outcome = outcome::<BTreeMap<u16, Tagged>>([&base, &stored, &mine], PreferCurrent);
    assert_eq!((outcome.text, outcome.conflicts.len()), (Some(j(&mine)), 300));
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
