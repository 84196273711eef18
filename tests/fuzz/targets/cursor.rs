//! Paging through a listing and through an index, with true cursors and with altered ones.
#![no_main]

use arbitrary::Arbitrary;
use leasehold::{Code, Database, Record};

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    is_reversed: bool,
    limit: u8,
    /// The first field, and the start of a range on the second.
    group: bool,
    from: &'a str,
    /// How much of a true cursor is kept, and what comes after that.
    kept: u8,
    tail: &'a str,
    records: [(&'a str, bool, &'a str); 5],
}

type Fields = (bool, String);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let Input { is_reversed, group, from, tail, .. } = input;
    let limit = usize::from(input.limit % 3 + 1);
    let records = Database::memory().collection::<Fields>("records");
    let index = records.index("index", ["/0", "/1"]).wait().unwrap();
    for (id, group, text) in input.records.into_iter().filter(|(id, ..)| !id.is_empty()) {
        records.put(id, &(group, text.into())).wait().unwrap();
    }
    let mut all = records.list().wait().unwrap().records;
    assert!(all.is_sorted_by_key(|record| record.id.clone()));
    let directed = |records: Vec<Record<Fields>>| {
        if is_reversed { records.into_iter().rev().collect() } else { records }
    };

    // A listing takes any text for its cursor.
    let list = records.list().prefix(from).after(tail);
    let listed = if is_reversed { list.reverse() } else { list }.wait().unwrap().records;
    let is_after = |id: &str| tail.is_empty() || if is_reversed { id < tail } else { id > tail };
    let expected = all.iter().filter(|it| it.id.starts_with(from) && is_after(&it.id));
    assert_eq!(listed, directed(expected.cloned().collect()));

    all.retain(|record| record.value.0 == group && *record.value.1 >= *from);
    all.sort_by(|a, b| a.value.cmp(&b.value));
    let expected = directed(all);
    let query = |is_reversed, cursor: &Option<String>| {
        let query = index.find(group).range(from..).after(cursor);
        if is_reversed { query.reverse() } else { query }
    };
    let (mut paged, mut cursor) = (Vec::new(), None);
    loop {
        let page = query(is_reversed, &cursor).limit(limit).wait().unwrap();
        paged.extend(page.records);
        let Some(next) = page.next else { break };
        assert!(paged.len() <= expected.len());

        let altered = next.chars().take(input.kept.into()).chain(tail.chars()).collect();
        match query(is_reversed, &Some(altered)).wait() {
            Ok(rest) => assert!(expected.ends_with(&rest.records)),
            Err(error) => {
                assert_eq!(error.code(), Code::InvalidInput);
                assert!(!error.to_string().contains(char::is_control));
            }
        }
        cursor = Some(next);
        assert_eq!(query(!is_reversed, &cursor).wait().unwrap_err().code(), Code::InvalidInput);
        assert_eq!(
            index.find(!group).after(&cursor).wait().unwrap_err().code(),
            Code::InvalidInput
        );
    }
    assert_eq!(paged, expected);
});
