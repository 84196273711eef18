//! Reads JSON as serde_json does, except that a struct has to be an object.
//!
//! serde_json also takes an array for a struct, and fills the fields in the order of their declaration.
//! A model cannot know that order, so `["a", "knows", "b"]` for a relation would be stored jumbled.

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Unexpected, Visitor,
};
use serde_json::{Error, Map, Value};

pub(super) struct ByName(pub(super) Value);

/// Leaves the methods for values that contain no others to serde_json.
macro_rules! forward_scalars {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.0.$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for ByName {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor)
            }
            Value::Object(fields) => visitor.visit_map(Fields::new(fields)),
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(_) => Err(Error::invalid_type(Unexpected::Other("array"), &"an object")),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // That is how `RawValue` asks for the text.
        match name.starts_with("$serde_json") {
            true => self.0.deserialize_newtype_struct(name, visitor),
            false => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::Object(fields) if fields.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Fields::new(fields)))
            }
            other => other.deserialize_enum(name, variants, visitor),
        }
    }

    forward_scalars! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64 deserialize_ignored_any
    }

    serde::forward_to_deserialize_any! {
        bool char str string bytes byte_buf unit unit_struct seq tuple tuple_struct identifier
    }
}

impl IntoDeserializer<'_, Error> for ByName {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Fields {
    rest: serde_json::map::IntoIter,
    /// That of the last key.
    value: Value,
}

impl Fields {
    fn new(fields: Map<String, Value>) -> Self {
        Self { rest: fields.into_iter(), value: Value::Null }
    }
}

impl<'de> MapAccess<'de> for Fields {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = value;
        // serde_json has rules for keys that are numbers or enums, and applies them only within an object.
        Map::from_iter([(key, Value::Null)]).deserialize_map(OnlyKey(seed))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(ByName(self.value.take()))
    }
}

/// Reads the key of an object that has one.
struct OnlyKey<K>(K);

impl<'de, K: DeserializeSeed<'de>> Visitor<'de> for OnlyKey<K> {
    type Value = Option<K::Value>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        object.next_key_seed(self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};
    use serde_json::json;
    use serde_json::value::RawValue;

    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Link {
        from: u8,
        to: u8,
    }

    #[derive(Debug, Serialize, Deserialize)]
    struct Wrapped(Link);

    #[derive(Debug, Serialize, Deserialize)]
    enum Shape {
        Dot,
        Line { from: u8, to: u8 },
        Pair(u8, u8),
        Arrow(Link),
    }

    #[derive(Debug, Default, Serialize, Deserialize)]
    #[serde(default)]
    struct Arguments {
        link: Option<Link>,
        wrapped: Option<Wrapped>,
        by_number: BTreeMap<u8, Link>,
        shapes: Vec<Shape>,
        pair: (u8, f32),
        any: Value,
        raw: Option<Box<RawValue>>,
    }

    fn read(arguments: &Value) -> Result<Value, Error> {
        Arguments::deserialize(ByName(arguments.clone())).map(|read| json!(read))
    }

    #[test]
    fn what_has_no_array_for_a_struct_is_read_as_serde_json_reads_it() {
        let link = json!({ "from": 1, "to": 2 });
        for arguments in [
            json!({ "link": link, "wrapped": link, "by_number": { "7": link }, "unknown": [[]] }),
            json!({ "shapes": ["Dot", { "Line": link }, { "Pair": [1, 2] }, { "Arrow": link }] }),
            json!({ "link": null, "pair": [1, 2], "any": [{ "a": [1.5] }], "raw": [link] }),
            json!({ "pair": [1, 2, 3] }),
            json!({ "pair": [256, 2] }),
            json!({ "by_number": { "x": link } }),
            json!({ "shapes": [{ "Line": link, "Arrow": link }] }),
        ] {
            let plain = Arguments::deserialize(&arguments).map(|read| json!(read));
            assert_eq!(read(&arguments).ok(), plain.ok(), "{arguments}");
        }
    }

    #[test]
    fn an_array_for_a_struct_is_refused_at_any_depth() {
        for arguments in [
            json!({ "link": [1, 2] }),
            json!({ "wrapped": [1, 2] }),
            json!({ "by_number": { "7": [1, 2] } }),
            json!({ "shapes": [{ "Line": [1, 2] }] }),
            json!({ "shapes": [{ "Arrow": [1, 2] }] }),
        ] {
            let refusal = read(&arguments).unwrap_err().to_string();
            assert_eq!(refusal, "invalid type: array, expected an object");
        }
    }
}
