//! JSON Lines, and ids in a field of the user's choice.

use leasehold::Code;
use serde_json::{Value, json};

use super::samples::{ISSUES, MANNERS, MEMORY, TASKS};
use super::support::code;
use super::*;

fn lines<T>(text: &str) -> Fixture<T> {
    let Fixture { folder, doc } = Fixture::<T>::holding(text);
    Fixture { doc: JsonFile::builder(doc.path()).json_lines().id_field("name").open(), folder }
}

/// Commits two changes that were made to the same reading of the file.
fn merge<T>(
    it: &Fixture<T>,
    mine: impl Fn(&mut T),
    theirs: impl Fn(&mut T) + Send,
) -> leasehold::Result<()>
where
    T: Serialize + serde::de::DeserializeOwned + Default + Send + 'static,
{
    let mut draft = it.doc.checkout().wait().unwrap();
    mine(&mut draft);
    it.doc.update(theirs).wait().unwrap();
    it.doc.commit(&draft).wait().map(drop)
}

#[test]
fn issues_merge_and_every_other_byte_stays() {
    #[derive(Serialize, Deserialize)]
    struct Issue {
        id: String,
        status: String,
    }
    let expected = ISSUES.replacen("open", "closed", 1).replace("blocked", "open");
    for manner in MANNERS {
        let it = lines::<Vec<Issue>>(&manner(ISSUES));
        merge(&it, |all| all[0].status = "closed".into(), |all| all[2].status = "open".into())
            .unwrap();
        assert_eq!(it.text(), manner(&expected));
    }
}

#[test]
fn tasks_under_a_tag_merge_and_every_other_byte_stays() {
    let expected = TASKS.replace("pending", "done").replace("\"low\"", "\"high\"");
    for manner in MANNERS {
        let it = Fixture::<Value>::holding(manner(TASKS));
        let set = |task: usize, field: &'static str, text: &'static str| {
            move |file: &mut Value| file["master"]["tasks"][task][field] = text.into()
        };
        merge(&it, set(1, "status", "done"), set(0, "priority", "high")).unwrap();
        assert_eq!(it.text(), manner(&expected));
    }
}

#[test]
fn entities_merge_by_name_beside_relations_that_have_none() {
    let relation = r#"{"from":"Bob","relationType":"knows","to":"Ada","type":"relation"}"#;
    let observe = |text: &'static str| {
        move |all: &mut Vec<Value>| all[1]["observations"].as_array_mut().unwrap().push(text.into())
    };
    let mut expected: Vec<_> = MEMORY.lines().skip(1).chain([relation]).map(String::from).collect();
    expected[0] = expected[0].replace("[]", r#"["theirs","mine"]"#);
    for manner in MANNERS {
        let it = lines::<Vec<Value>>(&manner(MEMORY));
        let mine = |all: &mut Vec<Value>| {
            observe("mine")(all);
            all.push(serde_json::from_str(relation).unwrap());
        };
        let theirs = |all: &mut Vec<Value>| {
            observe("theirs")(all);
            all.remove(0);
        };
        merge(&it, mine, theirs).unwrap();
        let text = it.text();
        let found = text.trim_start_matches('\u{feff}').lines().filter(|it| !it.trim().is_empty());
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn two_changes_to_one_item_that_has_no_id_conflict() {
    let point_to = |name: &'static str| move |all: &mut Vec<Value>| all[2]["to"] = name.into();
    let it = lines::<Vec<Value>>(MEMORY);
    assert_eq!(code(merge(&it, point_to("Cy"), point_to("Di"))), Code::Conflict);
    assert_eq!(code(merge(&it, point_to("Cy"), |all| drop(all.remove(2)))), Code::Conflict);
}

#[test]
fn unknown_fields_follow_the_chosen_id_and_a_repeat_of_it_is_named() {
    #[derive(Serialize, Deserialize)]
    struct Flag {
        name: String,
        on: bool,
    }
    let it = lines::<Vec<Flag>>("{\"name\":\"a\",\"on\":true,\"note\":1}\n");
    it.doc.update(|all| all[0] = Flag { name: "b".into(), on: false }).wait().unwrap();
    assert_eq!(it.text(), "{\"name\":\"b\",\"on\":false}\n");

    let it = lines::<Vec<Flag>>(&"{\"name\":\"a\",\"on\":true}\n".repeat(2));
    let error = merge(&it, |all| all[0].on = false, |all| all[1].on = false).unwrap_err();
    assert!(error.to_string().contains(r#"has the id "a""#), "{error}");
}

#[test]
fn lines_come_and_go_in_the_manner_of_the_file() {
    let edited = |text, change: fn(&mut Vec<Value>)| {
        let it = lines::<Vec<Value>>(text);
        it.doc.update(change).wait().unwrap();
        it.text()
    };
    let push = |all: &mut Vec<Value>| all.push(json!({ "a": [1, 2], "b": 3 }));
    assert_eq!(edited("", push), "{\"a\":[1,2],\"b\":3}\n");
    assert_eq!(edited("{\"b\": 0}", push), "{\"b\": 0}\n{\"a\": [1, 2], \"b\": 3}");
    assert_eq!(edited("\u{feff}7\r\n\r\n", push), "\u{feff}7\r\n{\"a\":[1,2],\"b\":3}\r\n\r\n");
    assert_eq!(edited("1\r\n\n 2 \n3", |all| drop(all.pop())), "1\r\n\n 2 ");
    assert_eq!(edited("1\n\u{feff}2", |all| all.reverse()), "\u{feff}2\n1");
    assert_eq!(edited("1\n2\n", Vec::clear), "");

    let it = lines::<Value>("1\n");
    assert_eq!(code(it.doc.update(|value| *value = json!({})).wait()), Code::InvalidInput);
}

#[test]
fn a_line_that_does_not_fit_a_tagged_enum_is_named_and_not_the_next() {
    #[derive(Debug, serde::Serialize, serde::Deserialize)]
    #[serde(tag = "type")]
    enum Event {
        Vote { id: u32 },
    }
    let it = lines::<Vec<Event>>("\n{\"type\":\"Vote\"}\r\n\n{\"type\":\"Vote\",\"id\":1}\n");
    let error = it.doc.read().wait().unwrap_err();
    assert!(error.to_string().contains("at line 2 column"), "{error}");
}

#[test]
fn a_bad_line_is_named_by_its_number_and_never_overwritten() {
    let cases = [
        ("{\"id\":\"a\",\"votes\":0}\r\n\r\n{\"id\":\"b\",\"vo\r\n{}", "line 3 column"),
        (
            "{\"id\":\"a\",\"votes\":0}\n\n{\"id\":\"b\",\"votes\":\"x\"}",
            "line 3 column 21: invalid type",
        ),
        ("{\"id\":\"a\",\"votes\":0},\n", "line 1 column 21"),
        ("\n<<<<<<< HEAD\n", "line 2 column 1: it has the conflict markers"),
        ("{}\r{}\r", "a CR alone"),
        (TWO_TASKS, "not JSON Lines"),
    ];
    for (text, cause) in cases {
        let it = lines::<Vec<Task>>(text);
        let error = it.doc.update(Vec::clear).wait().unwrap_err();
        assert!(error.code() == Code::Corrupt && error.to_string().contains(cause), "{error}");
        assert_eq!(it.text(), text);
    }
}
