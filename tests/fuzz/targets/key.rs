//! Any two texts as keys and as names.
#![no_main]

use leasehold::{Code, Key};

libfuzzer_sys::fuzz_target!(|input: (u8, &str, &str)| {
    // Repeating the texts reaches the limits, which short inputs never would.
    let times = usize::from(input.0.saturating_sub(200)).pow(2).max(1);
    let (a, b) = (input.1.repeat(times), input.2.repeat(times));

    if let (Some(outer), Some(inner)) = (parse(&a), parse(&b)) {
        assert_eq!(outer.covers(&inner), segments(&inner).starts_with(&segments(&outer)));
        assert_eq!(outer.cmp(&inner), outer.as_str().cmp(inner.as_str()));
    }

    let name = Key::name(&a);
    assert_eq!(segments(&name).len(), 1);
    assert_eq!(parse(name.as_str()).as_ref(), Some(&name));
    assert_eq!(name == Key::name(&b), a == b);
    // The likeliest text to collide with is the escaped form itself.
    assert_eq!(name == Key::name(&name), name.as_str() == a);
});

fn segments(key: &Key) -> Vec<&str> {
    key.as_str().split('/').collect()
}

fn parse(text: &str) -> Option<Key> {
    let key = Key::new(text).map_err(|error| {
        assert!(!error.to_string().contains(char::is_control));
        error.code()
    });
    assert_eq!(key.clone().map(|key| key.to_string()), resolve(text));
    let key = key.ok()?;
    assert_eq!(Key::new(&key).unwrap(), key, "the normal form is a fixed point");
    assert_eq!(serde_json::from_str::<Key>(&serde_json::to_string(&key).unwrap()).unwrap(), key);
    Some(key)
}

/// The documented rule, from the last segment back.
fn resolve(text: &str) -> Result<String, Code> {
    if text.len() > 4096 {
        return Err(Code::LimitExceeded);
    }
    let (mut kept, mut climbs) = (Vec::new(), 0);
    for segment in text.rsplit('/').filter(|segment| !matches!(*segment, "" | ".")) {
        match (segment, climbs) {
            ("..", _) => climbs += 1,
            (_, 0) => kept.push(segment),
            _ => climbs -= 1,
        }
    }
    kept.reverse();
    match (climbs, kept.len()) {
        (1.., _) | (_, 0) => Err(Code::InvalidInput),
        (_, 257..) => Err(Code::LimitExceeded),
        _ => Ok(kept.join("/")),
    }
}
