//! Any JSON value and two series of edits to it, against the model.
#![no_main]

mod model;
mod record;

use arbitrary::{Result, Unstructured};
use serde_json::{Value, json};

const KEYS: [&str; 5] = ["a", "b", "id", "~/", "é\""];

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(&mut Unstructured::new(input)).unwrap());

fn run(input: &mut Unstructured) -> Result<()> {
    let base = value(input, 4)?;
    let mut sides = [base.clone(), base.clone()];
    while !input.is_empty() {
        edit(&mut sides[input.choose_index(2)?], input)?;
    }
    let [mine, current] = &sides;
    model::check([&base, mine, current], &current.to_string().replace('é', r"\u00e9"));
    Ok(())
}

fn value(input: &mut Unstructured, depth: u8) -> Result<Value> {
    let len = 0..input.int_in_range(0..=4)?;
    Ok(match input.int_in_range(0..=if depth == 0 { 0 } else { 3 })? {
        0 => input
            .choose(&[json!(0), json!(1), json!(1.5), json!("1"), json!("é"), json!(null)])?
            .clone(),
        1 => len.map(|_| value(input, depth - 1)).collect::<Result<_>>()?,
        2 => len.map(|_| item(input, depth - 1)).collect::<Result<_>>()?,
        _ => len
            .map(|_| Ok((*input.choose(&KEYS)?, value(input, depth - 1)?)))
            .collect::<Result<_>>()?,
    })
}

fn item(input: &mut Unstructured, depth: u8) -> Result<Value> {
    Ok(json!({ "id": input.int_in_range(0..=7)?, "a": value(input, depth)? }))
}

fn edit(place: &mut Value, input: &mut Unstructured) -> Result<()> {
    let (at, key) = (input.choose_index(6)?, *input.choose(&KEYS)?);
    match (place, input.int_in_range(0..=7)?) {
        (Value::Array(items), 0) => items.insert(at.min(items.len()), item(input, 1)?),
        (Value::Array(items), 1) => items.push(value(input, 1)?),
        (Value::Array(items), 2) if at < items.len() => drop(items.remove(at)),
        (Value::Array(items), 3) if at < items.len() => items.swap(0, at),
        (Value::Array(items), 4..7) if at < items.len() => edit(&mut items[at], input)?,
        (Value::Object(members), 0) => drop(members.remove(key)),
        (Value::Object(members), 1..7) => edit(members.entry(key).or_insert(Value::Null), input)?,
        (place, _) => *place = value(input, 2)?,
    }
    Ok(())
}
