//! A serializer that stands before serde_json's, to see what JSON cannot show.
//!
//! serde_json writes NaN as `null`, which an `Option<f64>` would read back as `None`; and it
//! writes a set, a list and a tuple alike, though they merge differently.

use std::fmt::Display;

use serde::ser::{self, Error as _, Serialize, Serializer};

use super::VALUE;
use super::encoder::{Encoder, Hint};
use crate::bounds::JSON_DEPTH;

/// Options and newtypes use stack but no level of JSON, so they are counted too.
const MAX_CALLS: usize = 5 * JSON_DEPTH.max;

/// A value, a serializer or a compound under way, with the place that it has in the whole.
pub(super) struct Inspected<'e, T> {
    inner: T,
    place: Place<'e>,
}

#[derive(Clone, Copy)]
struct Place<'e> {
    encoder: &'e Encoder,
    calls: usize,
    /// Whether the value, or each value of the compound, is a struct's field.
    field: bool,
}

impl<'e> Place<'e> {
    fn holding<T>(self, inner: T) -> Inspected<'e, T> {
        Inspected { inner, place: Self { calls: self.calls + 1, ..self } }
    }

    fn field(self, field: bool) -> Self {
        Self { field, ..self }
    }

    fn compound<T>(self, inner: T, fields: bool) -> Inspected<'e, T> {
        Inspected { inner, place: self.field(fields) }
    }

    fn open_collection(self, set: bool) {
        self.encoder.hint(Hint { set, variant: false, field: self.field });
    }

    fn open_variant(self) {
        self.encoder.hint(Hint { variant: true, ..Hint::default() });
    }
}

impl<'e, T> Inspected<'e, T> {
    pub(super) fn root(inner: T, encoder: &'e Encoder) -> Self {
        Self { inner, place: Place { encoder, calls: 0, field: false } }
    }
}

impl<T: Serialize> Serialize for Inspected<'_, T> {
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        if self.place.calls > MAX_CALLS {
            let refusal = Err(JSON_DEPTH.exceeded(VALUE));
            return self.place.encoder.keep(refusal).map_err(S::Error::custom);
        }
        self.inner.serialize(Inspected { inner, place: self.place })
    }
}

/// The name of a type without its path and parameters.
///
/// serde tells a set from a list in no other way. Should a compiler name types differently, sets
/// merge as lists do, which can give needless conflicts but loses nothing.
fn bare_name<T>() -> &'static str {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    path.rsplit(':').next().unwrap_or_default()
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($argument),*)
        }
    )*};
}

macro_rules! finite {
    ($($method:ident($type:ty);)*) => {$(
        fn $method(self, number: $type) -> Result<S::Ok, S::Error> {
            if !number.is_finite() {
                return Err(S::Error::custom(format_args!("JSON has no number {number}")));
            }
            self.inner.$method(number)
        }
    )*};
}

type Name = &'static str;

impl<'e, S: Serializer> Serializer for Inspected<'e, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Inspected<'e, S::SerializeSeq>;
    type SerializeTuple = Inspected<'e, S::SerializeTuple>;
    type SerializeTupleStruct = Inspected<'e, S::SerializeTupleStruct>;
    type SerializeTupleVariant = Inspected<'e, S::SerializeTupleVariant>;
    type SerializeMap = Inspected<'e, S::SerializeMap>;
    type SerializeStruct = Inspected<'e, S::SerializeStruct>;
    type SerializeStructVariant = Inspected<'e, S::SerializeStructVariant>;

    forward! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_char(value: char);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    finite! {
        serialize_f32(f32);
        serialize_f64(f64);
    }

    fn serialize_str(self, text: &str) -> Result<S::Ok, S::Error> {
        // serde_json would search all of it for escapes before it wrote a byte.
        self.place.encoder.admit(text.len()).map_err(S::Error::custom)?;
        self.inner.serialize_str(text)
    }

    /// The default would gather all of the text first, however long.
    fn collect_str<T: Display + ?Sized>(self, text: &T) -> Result<S::Ok, S::Error> {
        self.inner.collect_str(text)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.serialize_some(&self.place.field(false).holding(value))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_struct(name, &self.place.holding(value))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.place.open_variant();
        let value = self.place.field(false).holding(value);
        self.inner.serialize_newtype_variant(name, index, variant, &value)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let (name, place) = (bare_name::<I>(), self.place);
        place.open_collection(matches!(name, "HashSet" | "BTreeSet"));
        if name == "HashSet" {
            return self.inner.collect_seq(place.encoder.sorted(items).map_err(S::Error::custom)?);
        }
        self.inner.collect_seq(items.into_iter().map(|item| place.field(false).holding(item)))
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        self.place.open_collection(false);
        Ok(self.place.compound(self.inner.serialize_seq(len)?, false))
    }

    fn serialize_tuple(self, len: usize) -> Result<Self::SerializeTuple, S::Error> {
        Ok(self.place.compound(self.inner.serialize_tuple(len)?, false))
    }

    fn serialize_tuple_struct(
        self,
        name: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleStruct, S::Error> {
        Ok(self.place.compound(self.inner.serialize_tuple_struct(name, len)?, false))
    }

    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        self.place.open_variant();
        let inner = self.inner.serialize_tuple_variant(name, index, variant, len)?;
        Ok(self.place.compound(inner, false))
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        // A map of unknown length is how serde writes a struct with a flattened field.
        if len.is_some() {
            self.place.open_collection(false);
        }
        Ok(self.place.compound(self.inner.serialize_map(len)?, len.is_none()))
    }

    fn serialize_struct(self, name: Name, len: usize) -> Result<Self::SerializeStruct, S::Error> {
        Ok(self.place.compound(self.inner.serialize_struct(name, len)?, true))
    }

    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        self.place.open_variant();
        let inner = self.inner.serialize_struct_variant(name, index, variant, len)?;
        Ok(self.place.compound(inner, true))
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident($($key:ident)?)),* })*) => {$(
        impl<S: ser::$trait> ser::$trait for Inspected<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($key: Name,)?
                value: &T,
            ) -> Result<(), S::Error> {
                self.inner.$method($($key,)? &self.place.holding(value))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) }
}
