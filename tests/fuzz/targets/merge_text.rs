//! Any three lines of JSON, with the spellings that no serializer writes: equal keys, needless
//! escapes, half surrogates and huge numbers.
#![no_main]

mod model;
mod record;

use leasehold::{Code, OnConflict};
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [base, mine, current] = input.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let texts = [base, mine, current];
    let [Ok(raw_base), Ok(raw_mine), Ok(_)] = texts.map(|text| RawValue::from_string(text.into()))
    else {
        return;
    };
    match record::merge(&raw_base, &raw_mine, current, OnConflict::PreferMine) {
        Ok((text, _)) => drop(RawValue::from_string(text).unwrap()),
        Err(error) => return assert_eq!(error.code(), Code::LimitExceeded),
    }
    // `Value` takes -0.0 for 0.0, and a merge does not.
    if let [Ok(base), Ok(mine), Ok(value)] = texts.map(serde_json::from_str::<Value>)
        && !input.contains('-')
    {
        model::check([&base, &mine, &value], current);
    }
});
