//! What an edit does not mean to change stays as it is, and what no reader could read is refused.

use leasehold::{Code, Collection, Database, Record, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::support::code;

/// A record in a database of its own. Its JSON has single quotes, which need no escaping.
struct Stored(Database);

fn raw(json: &str) -> Box<RawValue> {
    RawValue::from_string(json.replace('\'', "\"")).unwrap()
}

fn parsed<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(raw(json).get()).unwrap()
}

impl Stored {
    fn new(json: &str) -> Self {
        let stored = Self(Database::memory());
        stored.put(json);
        stored
    }

    fn typed<T>(&self) -> Collection<T> {
        self.0.collection("records")
    }

    fn put(&self, json: &str) {
        self.typed().put("r", &raw(json)).wait().unwrap();
    }

    fn get<T: Serialize + DeserializeOwned + 'static>(&self) -> Record<T> {
        self.typed().get("r").wait().unwrap().unwrap()
    }

    fn text(&self) -> String {
        self.get::<Box<RawValue>>().value.get().replace('"', "'")
    }
}

/// The text after `edit` is saved by `update`, `merge` and `commit`, which must all agree.
#[track_caller]
fn edited<T>(json: &str, edit: fn(&mut T)) -> Result<String, Code>
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    let update = |it: &Stored| it.typed().update("r", edit).wait().map(drop);
    let merge = |it: &Stored| {
        let mut mine = it.get().value;
        edit(&mut mine);
        it.typed().merge(&it.get(), &mine).wait().map(drop)
    };
    let commit = |it: &Stored| {
        let mut draft = it.typed().checkout().wait().unwrap();
        edit(draft.get_mut("r").unwrap());
        it.typed().commit(&draft).wait().map(drop)
    };
    type Save<'a> = &'a dyn Fn(&Stored) -> Result<()>;
    let ways: [Save<'_>; 3] = [&update, &merge, &commit];
    let [first, others @ ..] = ways.map(|save| {
        let stored = Stored::new(json);
        let outcome = save(&stored).map(|()| stored.text()).map_err(|error| error.code());
        assert!(outcome.is_ok() || stored.text() == json, "a refused write changed the record");
        outcome
    });
    assert_eq!(others, [first.clone(), first.clone()]);
    first
}

#[derive(Serialize, Deserialize)]
struct Step {
    id: u8,
    title: String,
}

/// Steps from words such as `1a`, which has the id 1 and the title `a`. `1ax` has the note `x` too.
fn steps(words: &str) -> String {
    let step = |word: &str| match (&word[..1], &word[1..2], &word[2..]) {
        (id, title, "") => format!("{{'id':{id},'title':'{title}'}}"),
        (id, title, note) => format!("{{'id':{id},'title':'{title}','note':'{note}'}}"),
    };
    format!("[{}]", words.split_whitespace().map(step).collect::<Vec<_>>().join(","))
}

fn renumber(steps: &mut [Step]) {
    steps.iter_mut().zip(1..).for_each(|(step, id)| step.id = id);
}

#[test]
fn unknown_fields_stay_with_an_item_that_is_renumbered() {
    let after = |stored, edit| edited::<Vec<Step>>(&steps(stored), edit);
    assert_eq!(after("1ax", |it| it[0].id = 2), Ok(steps("2ax")));
    assert_eq!(
        after("1ax 2by", |it| it.iter_mut().for_each(|it| it.id += 1)),
        Ok(steps("2ax 3by"))
    );
    assert_eq!(after("1ax 2by", |it| (it[0].id, it[1].id) = (2, 1)), Ok(steps("2ax 1by")));
    let remove_first = |it: &mut Vec<Step>| {
        it.remove(0);
        renumber(it);
    };
    assert_eq!(after("1ax 2by 3cz", remove_first), Ok(steps("1by 2cz")));
    let insert_first = |it: &mut Vec<Step>| {
        it.insert(0, Step { id: 0, title: "n".into() });
        renumber(it);
    };
    assert_eq!(after("1ax 2by", insert_first), Ok(steps("1n 2ax 3by")));
}

#[test]
fn a_renumbered_item_keeps_the_digits_of_its_numbers() {
    #[derive(Serialize, Deserialize)]
    struct Line {
        id: u8,
        cost: f64,
    }
    let lines = |id| format!("[{{'id':{id},'cost':0.10000000000000000001}}]");
    assert_eq!(edited::<Vec<Line>>(&lines(1), |it| it[0].id = 2), Ok(lines(2)));
}

#[test]
fn an_edit_with_two_readings_is_refused_only_if_they_store_different_things() {
    // This exchanges either the titles, or the items and then their ids.
    let exchange = |it: &mut Vec<Step>| {
        it.reverse();
        renumber(it);
    };
    assert_eq!(edited(&steps("1ax 2by"), exchange), Err(Code::InvalidInput));
    assert_eq!(edited(&steps("1a 2b"), exchange), Ok(steps("1b 2a")));
    assert_eq!(edited(&steps("1ax 2bx"), exchange), Ok(steps("1bx 2ax")));

    // The second item is either renumbered and retitled, or replaced.
    let rewrite = |it: &mut Vec<Step>| (it[0].id, it[1].id, it[1].title) = (3, 4, "c".into());
    assert_eq!(edited(&steps("1ax 2by"), rewrite), Err(Code::InvalidInput));
    assert_eq!(edited(&steps("1ax 2b"), rewrite), Ok(steps("3ax 4c")));
}

#[test]
fn a_new_item_inherits_nothing_from_the_one_that_it_replaces() {
    let replace = |it: &mut Vec<Step>| it[1] = Step { id: 3, title: "c".into() };
    assert_eq!(edited(&steps("1ax 2by"), replace), Ok(steps("1ax 3c")));
}

#[test]
fn unknown_fields_follow_an_item_into_another_array_or_under_another_key() {
    #[derive(Serialize, Deserialize)]
    struct Board {
        done: Vec<Step>,
        todo: Vec<Step>,
    }
    let board = |done, todo| format!("{{'done':{},'todo':{}}}", steps(done), steps(todo));
    let finish = |it: &mut Board| it.done.push(it.todo.remove(0));
    assert_eq!(edited(&board("", "1ax 2by"), finish), Ok(board("1ax", "2by")));
    let finish_as_7 = |it: &mut Board| it.done.push(Step { id: 7, ..it.todo.remove(0) });
    assert_eq!(edited(&board("", "1ax 2by"), finish_as_7), Ok(board("7ax", "2by")));
    assert_eq!(edited(&board("", "1ax 2ay"), finish_as_7), Ok(board("7ax", "2ay")));
    let replace = |it: &mut Board| (it.todo, it.done) = (vec![], parsed(&steps("1c")));
    assert_eq!(edited(&board("", "1ax"), replace), Ok(board("1c", "")));

    type Slots = std::collections::BTreeMap<char, Step>;
    let rename = |it: &mut Slots| *it = it.pop_first().map(|it| ('q', it.1)).into_iter().collect();
    let slot = |key| format!("{{'{key}':{{'id':1,'title':'a','note':'x'}}}}");
    assert_eq!(edited(&slot('p'), rename), Ok(slot('q')));
}

/// Merges `mine` with the `base` that a host handed back for `stored`, after another's write if any.
fn merged_by_host(
    stored: &str,
    other: Option<&str>,
    base: &str,
    mine: &str,
) -> Result<String, Code> {
    let stored = Stored::new(stored);
    let mut read = stored.get::<Value>();
    read.value = parsed(base);
    other.inspect(|other| stored.put(other));
    let merge = stored.typed().merge(&read, &parsed(mine)).wait();
    merge.map(|_| stored.text()).map_err(|error| error.code())
}

/// Numbers as they are stored, and after `JSON.stringify(JSON.parse(…))`.
const THROUGH_JAVASCRIPT: [(&str, &str); 8] = [
    ("2.0", "2"),
    ("1.10", "1.1"),
    ("-0.0", "0"),
    ("1e18", "1000000000000000000"),
    ("1000000000000000000000", "1e+21"),
    ("9007199254740993", "9007199254740992"),
    ("-1234567890123456789", "-1234567890123456800"),
    ("18446744073709551615", "18446744073709552000"),
];

#[test]
fn a_number_that_a_host_respelled_or_rounded_can_be_edited() {
    for (exact, host) in THROUGH_JAVASCRIPT {
        let hours = |number| format!("{{'hours':{number}}}");
        assert_eq!(merged_by_host(&hours(exact), None, &hours(host), &hours("3")), Ok(hours("3")));
    }
}

#[test]
fn a_number_that_a_host_respelled_or_rounded_is_no_change() {
    for (exact, host) in THROUGH_JAVASCRIPT {
        // A list is edited, an item with that id is edited, and an item that holds it is removed.
        let before = |n, other| {
            format!("{{'a':[{n},5],'b':[{{'id':{n},'v':0}},{{'id':7,'v':{n}}}],'c':{other}}}")
        };
        let after = |n, other| format!("{{'a':[{n},6],'b':[{{'id':{n},'v':1}}],'c':{other}}}");
        let (stored, base, mine) = (before(exact, 0), before(host, 0), after(host, 0));
        assert_eq!(merged_by_host(&stored, None, &base, &mine), Ok(after(exact, 0)));
        let other = before(exact, 1);
        assert_eq!(merged_by_host(&stored, Some(&other), &base, &mine), Ok(after(exact, 1)));
    }
}

#[test]
fn items_whose_ids_a_host_rounded_together_stay_apart() {
    let items = |a, b, v| format!("[{{'id':{a},'v':0}},{{'id':{b},'v':{v}}}]");
    let (a, b, host) = ("1234567890123456789", "1234567890123456790", "1234567890123456800");
    let merged =
        merged_by_host(&items(a, b, 0), None, &items(host, host, 0), &items(host, host, 1));
    assert_eq!(merged, Ok(items(a, b, 1)));
}

#[test]
fn an_item_that_a_host_moved_keeps_its_exact_id() {
    let todo = |id| format!("{{'done':[],'todo':[{{'id':{id}}}]}}");
    let done = |id| format!("{{'done':[{{'id':{id}}}],'todo':[]}}");
    let (exact, host) = ("9007199254740993", "9007199254740992");
    assert_eq!(merged_by_host(&todo(exact), None, &todo(host), &done(host)), Ok(done(exact)));
}

#[test]
fn an_edit_that_a_double_could_not_show_is_still_an_edit() {
    let [even, odd] = ["9007199254740992", "9007199254740993"];
    assert_eq!(edited::<u64>(even, |n| *n += 1), Ok(odd.into()));
    assert_eq!(edited::<u64>(odd, |n| *n -= 1), Ok(even.into()));
    assert_eq!(merged_by_host(even, Some(odd), even, "5"), Err(Code::Conflict));
}

#[test]
fn what_no_reader_could_read_is_refused_where_it_enters() {
    for (json, cause) in [
        (r"['\ud83d']", "surrogate"),
        (r"{'\ude00\ud83d':1}", "surrogate"),
        ("{'n':-1e999}", "-1e999"),
        ("[-1e-99999999999]", "exponent"),
        ("0e1000000000", "exponent"),
    ] {
        let stored = Stored::new("0");
        let (records, bad) = (stored.typed::<Box<RawValue>>(), raw(json));
        let mut draft = records.checkout().wait().unwrap();
        draft.insert("new", bad.clone());
        for outcome in [
            records.put("r", &bad).wait().map(drop),
            records.update("r", |value| *value = bad.clone()).wait().map(drop),
            records.merge(&stored.get(), &bad).wait().map(drop),
            records.commit(&draft).wait().map(drop),
            stored.0.batch().insert(&records, "new", &bad).wait().map(drop),
        ] {
            let error = outcome.expect_err(json);
            let is_named = error.to_string().contains(cause);
            assert!(error.code() == Code::InvalidInput && is_named, "{error}");
        }
        assert_eq!(stored.typed::<Value>().list().wait().unwrap().records.len(), 1);
    }
    Stored::new(r"['\ud83d\ude00','\\ud83d','1e999',1e308,1e-999,1e-0999999999]").get::<Value>();
}

#[test]
fn a_repeated_id_gets_in_the_way_only_of_two_edits_to_its_own_items() {
    let commit_both = |first: usize, second: usize| {
        let stored = Stored::new(&steps("9aw 1bx 9cy 2dz"));
        let records = stored.typed::<Vec<Step>>();
        let drafts = [(first, "F"), (second, "S")].map(|(at, title)| {
            let mut draft = records.checkout().wait().unwrap();
            draft.get_mut("r").unwrap()[at].title = title.into();
            draft
        });
        records.commit(&drafts[0]).wait().unwrap();
        records.commit(&drafts[1]).wait().map(|_| stored.text())
    };
    assert_eq!(commit_both(1, 3).unwrap(), steps("9aw 1Fx 9cy 2Sz"));
    assert_eq!(commit_both(1, 2).unwrap(), steps("9aw 1Fx 9Sy 2dz"));
    assert_eq!(code(commit_both(0, 2)), Code::Conflict);
    let error = commit_both(0, 2).unwrap_err();
    assert!(error.to_string().contains("more than one item has the id 9"), "{error}");
}
