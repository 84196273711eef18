//! Any lines of JSON as the fields of an index, against the order that `Index` documents.
#![no_main]

use std::cmp::Ordering;

use leasehold::{Code, Database};
use serde_json::value::RawValue;

/// How much of a text counts for the order, in an index of two fields.
const ORDERED_BYTES: usize = 746;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Null,
    Bool(bool),
    Negative(std::cmp::Reverse<Magnitude>),
    Zero,
    Positive(Magnitude),
    String(Vec<u8>),
    Compound(Vec<u8>),
}

/// The power of ten, and the digits after the point, of a number such as `0.25e3`.
type Magnitude = (i128, Vec<u8>);

libfuzzer_sys::fuzz_target!(|input: &str| {
    let records = Database::memory().collection::<Box<RawValue>>("records");
    let index = records.index("index", ["/0", "/1"]).wait().unwrap();
    // A `%` makes a text so long that the next few bytes decide whether it is cut.
    let input = input.replace('%', &"7".repeat(ORDERED_BYTES - 2));
    let values: Vec<_> =
        input.lines().filter_map(|line| RawValue::from_string(line.into()).ok()).take(6).collect();

    let mut stored = Vec::new();
    for pair in values.iter().zip(values.iter().rev()) {
        let id = stored.len().to_string();
        match records.put(&id, &serde_json::value::to_raw_value(&pair).unwrap()).wait() {
            Ok(_) => stored.push(fields(&records.get(&id).wait().unwrap().unwrap().value)),
            Err(error) => {
                assert!([Code::InvalidInput, Code::LimitExceeded].contains(&error.code()))
            }
        }
    }

    let found = index.all().wait().unwrap().records;
    assert_eq!(found.len(), stored.len());
    for pair in found.windows(2) {
        let [a, b] = [0, 1].map(|at| (fields(&pair[at].value), &pair[at].id));
        let order = a.0.iter().zip(&b.0).find(|(a, b)| a != b).map(|(a, b)| cut(a).cmp(&cut(b)));
        assert_ne!(order.unwrap_or(a.1.cmp(b.1)), Ordering::Greater, "{pair:?}");
    }
    for (at, record) in found.iter().enumerate() {
        let [first, _] = parts(&record.value);
        let is_equal = |other: &[Field; 2]| other[0] == field(first);
        let equal = stored.iter().filter(|other| is_equal(other)).count();
        assert_eq!(index.count((first,)).wait().unwrap(), equal as u64, "{first}");
        let below = found[..at].iter().filter(|other| !is_equal(&fields(&other.value))).count();
        assert_eq!(index.all().range(..first).count().wait().unwrap(), below as u64, "{first}");
    }
});

fn parts(pair: &RawValue) -> [&RawValue; 2] {
    serde_json::from_str(pair.get()).unwrap()
}

fn fields(pair: &RawValue) -> [Field; 2] {
    parts(pair).map(field)
}

fn field(value: &RawValue) -> Field {
    let text = value.get();
    match text.as_bytes()[0] {
        b'n' => Field::Null,
        b't' | b'f' => Field::Bool(text == "true"),
        b'"' => Field::String(serde_json::from_str::<String>(text).unwrap().into()),
        b'[' | b'{' => Field::Compound(text.into()),
        b'-' => {
            magnitude(&text[1..]).map_or(Field::Zero, |it| Field::Negative(std::cmp::Reverse(it)))
        }
        _ => magnitude(text).map_or(Field::Zero, Field::Positive),
    }
}

fn magnitude(number: &str) -> Option<Magnitude> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let digits = mantissa.replace('.', "");
    let zeros = digits.find(|digit| digit != '0')?;
    let point = mantissa.find('.').unwrap_or(mantissa.len());
    let power = exponent.parse::<i128>().expect("a huge exponent is refused") + point as i128
        - zeros as i128;
    Some((power, digits.trim_matches('0').into()))
}

/// Leaves one byte of what does not count, so that a text which is cut comes after one which just fits.
fn cut(field: &Field) -> Field {
    let mut field = field.clone();
    if let Field::String(text)
    | Field::Compound(text)
    | Field::Positive((_, text))
    | Field::Negative(std::cmp::Reverse((_, text))) = &mut field
        && text.len() > ORDERED_BYTES
    {
        text.splice(ORDERED_BYTES.., [0]);
    }
    field
}
