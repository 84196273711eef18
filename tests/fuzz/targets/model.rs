//! The documented rules of merge on plain JSON, stated apart from the code.

use std::collections::{BTreeMap, BTreeSet};

use leasehold::OnConflict::{Fail, PreferCurrent, PreferMine};
use serde_json::Value;

use crate::record;

/// Holds every way to merge three values against the model. `stored` is a text of `current`.
pub fn check([base, mine, current]: [&Value; 3], stored: &str) {
    let read = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(read(&record::update(stored, mine).unwrap()), *mine);
    // The model does not state the rule for a repeated id.
    if [base, mine, current].into_iter().any(repeats_an_id) {
        return;
    }

    for on_conflict in [Fail, PreferMine, PreferCurrent] {
        let (text, conflicts) = record::merge(base, mine, stored, on_conflict).unwrap();
        let mut model = Model { prefers_mine: on_conflict == PreferMine, conflicts: 0 };
        let expected = model.merge([base, mine, current].map(Some));
        assert_eq!(conflicts.len(), model.conflicts);
        if on_conflict != Fail || conflicts.is_empty() {
            assert_eq!(expected.map(by_id), Some(by_id(read(&text))));
        }
        for conflict in conflicts.iter().filter(|conflict| conflict.current.is_some()) {
            assert_eq!(conflict.current.as_ref(), current.pointer(&conflict.pointer));
        }
    }
}

fn repeats_an_id(value: &Value) -> bool {
    match value {
        Value::Array(items) => {
            let ids: Vec<_> = items.iter().filter_map(|item| item.get("id")).collect();
            (1..ids.len()).any(|at| ids[..at].contains(&ids[at])) || items.iter().any(repeats_an_id)
        }
        Value::Object(members) => members.values().any(repeats_an_id),
        _ => false,
    }
}

struct Model {
    prefers_mine: bool,
    conflicts: usize,
}

impl Model {
    fn merge(&mut self, sides @ [base, mine, current]: [Option<&Value>; 3]) -> Option<Value> {
        if base == mine || base == current {
            return if base == mine { current } else { mine }.cloned();
        }
        if let [Some(b), Some(m), Some(c)] = sides.map(|side| side?.as_object()) {
            let keys: BTreeSet<_> = m.keys().chain(c.keys()).collect();
            let member =
                |key: &String| Some((key.clone(), self.merge([b, m, c].map(|it| it.get(key)))?));
            return Some(keys.into_iter().filter_map(member).collect());
        }
        if let [Some(b), Some(m), Some(c)] = sides.map(|side| items(side?)) {
            let order = |side: &Items| {
                let mut ids: Vec<_> =
                    b.keys().filter(|&id| m.contains_key(id) && c.contains_key(id)).collect();
                ids.sort_by_key(|&id| side[id].0);
                ids
            };
            let orders = BTreeSet::from([&b, &m, &c].map(order));
            self.conflicts += usize::from(orders.len() == 3);
            let ids: BTreeSet<_> = m.keys().chain(c.keys()).collect();
            let item =
                |id| self.merge([&b, &m, &c].map(|side| side.get(id).map(|item: &(_, _)| item.1)));
            return Some(ids.into_iter().filter_map(item).collect());
        }
        if let [Some(b), Some(m), Some(c)] = sides.map(|side| side?.as_array())
            && m.starts_with(b)
            && c.starts_with(b)
        {
            return Some([c, &m[b.len()..]].concat().into());
        }
        self.conflicts += usize::from(mine != current);
        if self.prefers_mine { mine } else { current }.cloned()
    }
}

/// Each item and its position, by id.
type Items<'a> = BTreeMap<String, (usize, &'a Value)>;

fn items(array: &Value) -> Option<Items<'_>> {
    let mut items = Items::new();
    for (at, item) in array.as_array()?.iter().enumerate() {
        let id = item.get("id").filter(|id| id.is_string() || id.is_number())?;
        if items.insert(id.to_string(), (at, item)).is_some() {
            return None;
        }
    }
    Some(items)
}

/// Sorts the arrays that have ids, whose order the model does not give.
fn by_id(value: Value) -> Value {
    if let Some(items) = items(&value) {
        return items.into_values().map(|(_, item)| by_id(item.clone())).collect();
    }
    match value {
        Value::Array(items) => items.into_iter().map(by_id).collect(),
        Value::Object(members) => members.into_iter().map(|(key, it)| (key, by_id(it))).collect(),
        other => other,
    }
}
