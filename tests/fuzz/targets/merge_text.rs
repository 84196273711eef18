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
        Err(error) => {
            return assert!([Code::LimitExceeded, Code::InvalidInput].contains(&error.code()));
        }
    }
    // The model knows only one spelling of each number, and no rounding.
    let is_plain = |pair: &[u8]| !pair[0].is_ascii_digit() || !b"0123456789.eE".contains(&pair[1]);
    if let [Ok(base), Ok(mine), Ok(value)] = texts.map(serde_json::from_str::<Value>)
        && !input.contains('-')
        && input.as_bytes().windows(2).all(is_plain)
    {
        model::check([&base, &mine, &value], current);
    }
});
