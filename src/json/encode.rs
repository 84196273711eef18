//! Writes a value as compact JSON, and stops at the first byte or level past the limits.
//!
//! serde_json does the writing, between three parts of ours that share one [`Encoder`]:
//!
//! - [`Inspected`] stands in front of it, and sees what JSON cannot show. It refuses NaN, which
//!   serde_json would write as `null`. It also notes a [`Hint`] for sets and enums, which merge
//!   differently from the lists and maps that they look like.
//! - The encoder is its formatter. It counts the levels, and records where each hint applies.
//! - [`Sink`] is its writer, and counts the bytes.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{self, Write};

use serde::de::DeserializeOwned;
use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::ser::Formatter;
use serde_json::value::RawValue;

use super::decode::{VALUE, read_back};
use super::tree::{Json, check_readable, compact};
use crate::bounds::{Bound, JSON_DEPTH};
use crate::error::{Code, Error, Result};

/// Writes `value` as compact text that is within the limits and reads back as a `T`.
///
/// The items of a `HashSet` are sorted, so that equal sets give equal text.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(value: &T, bound: Bound) -> Result<String> {
    let text = serialize(value, bound)?;
    check_readable(&text, None)?;
    read_back::<T>(&text)?;
    Ok(text)
}

/// Like [`encode`] but checks only the limits, for a value that was just read or is checked later.
pub(crate) fn serialize<T: Serialize>(value: &T, bound: Bound) -> Result<String> {
    Encoder::new(bound).run(value)
}

/// Widens `bound` for a value as its type writes it, which defaults can make larger than its
/// stored text.
pub(crate) fn for_views(mut bound: Bound) -> Bound {
    bound.slack = bound.max.saturating_mul(16).clamp(1 << 20, u32::MAX as usize) - bound.max;
    bound
}

/// Widens `bound` for a value that was written as `seen` and then edited. All that the edit adds
/// will be stored, so it may add no more than `bound`.
pub(crate) fn for_edit_of(seen: &str, mut bound: Bound) -> Bound {
    bound.slack = seen.len();
    bound
}

/// What a value's type says about an array or an object, and its JSON does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hint {
    /// The array is a set.
    pub(super) set: bool,
    /// The object's one key names a variant of an enum.
    pub(super) variant: bool,
    /// The collection is a struct's field, so a text that leaves it out means that it is empty.
    pub(super) field: bool,
}

/// A value as its type sees it: the compact text that the type writes, with the hints that it gave.
pub(super) struct TypeView {
    pub(super) text: String,
    /// Each hint with the offset of its array or object in `text`, sorted by offset.
    hints: Vec<(u32, Hint)>,
}

impl TypeView {
    pub(super) fn of<T: Serialize>(value: &T, bound: Bound) -> Result<Self> {
        let encoder = Encoder { hints: Some(RefCell::default()), ..Encoder::new(bound) };
        let text = encoder.run(value)?;
        Ok(Self { text, hints: encoder.hints.unwrap_or_default().into_inner() })
    }

    pub(super) fn json(&self) -> Json<'_> {
        Json::trusted(&self.text)
    }

    /// The hint for `part`, if it is a part of this view and has one.
    pub(super) fn hint(&self, part: Json<'_>) -> Option<Hint> {
        let offset = part.offset_in(&self.text)?;
        let found = self.hints.binary_search_by_key(&offset, |&(at, _)| at as usize);
        found.ok().map(|at| self.hints[at].1)
    }
}

/// The state that the serializer, its formatter and its writer share.
struct Encoder {
    bound: Bound,
    written: Cell<usize>,
    depth: Cell<usize>,
    /// The error for a limit that was passed. It is kept here because serde's errors carry only text.
    refusal: Cell<Option<Error>>,
    /// The hint for the array or object that opens next.
    next: Cell<Hint>,
    hints: Option<RefCell<Vec<(u32, Hint)>>>,
}

impl Encoder {
    fn new(bound: Bound) -> Self {
        let (written, depth, refusal, next) = Default::default();
        Self { bound, written, depth, refusal, next, hints: None }
    }

    fn run<T: Serialize>(&self, value: &T) -> Result<String> {
        let mut bytes = Vec::with_capacity(128);
        let sink = Sink { encoder: self, bytes: &mut bytes };
        let mut serializer = serde_json::Serializer::with_formatter(sink, self);
        let outcome = Inspected::root(value, self).serialize(&mut serializer);
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        let unfit = |cause| Error::caused(Code::InvalidInput, "the value is not JSON", cause);
        outcome.map_err(unfit)?;
        if bytes.len() > 4096 {
            bytes.shrink_to_fit();
        }
        Ok(String::from_utf8(bytes).expect("serde_json writes UTF-8"))
    }

    fn hint(&self, hint: Hint) {
        self.next.set(hint);
    }

    /// Writes the items of the array that opens next, each apart, and sorts them.
    fn sorted(&self, items: impl IntoIterator<Item: Serialize>) -> io::Result<Vec<Box<RawValue>>> {
        let apart = Self::new(self.bound);
        apart.written.set(self.written.get());
        apart.depth.set(self.depth.get() + 1);
        self.refuse_on(JSON_DEPTH.check(VALUE, apart.depth.get()))?;
        let mut texts = Vec::new();
        for item in items {
            texts.push(RawValue::from_string(self.refuse_on(apart.run(&item))?)?);
        }
        // Of two whole numbers, the shorter is the smaller.
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        texts.sort_unstable_by(|a, b| (digits(a.get()), a.get()).cmp(&(digits(b.get()), b.get())));
        Ok(texts)
    }

    /// Refuses a size that is past the limit.
    #[inline]
    fn check_size(&self, bytes: usize) -> io::Result<()> {
        self.refuse_on(self.bound.check(VALUE, bytes))
    }

    /// If `outcome` is an error, keeps it for the caller and gives serde another error to stop with.
    fn refuse_on<T>(&self, outcome: Result<T>) -> io::Result<T> {
        outcome.map_err(|refusal| {
            self.refusal.set(Some(refusal));
            io::ErrorKind::InvalidInput.into()
        })
    }

    fn open(&self, writer: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth.set(self.depth.get() + 1);
        self.refuse_on(JSON_DEPTH.check(VALUE, self.depth.get()))?;
        let hint = self.next.take();
        if let Some(hints) = self.hints.as_ref().filter(|_| hint != Hint::default()) {
            hints.borrow_mut().push((self.written.get() as u32, hint));
        }
        writer.write_all(bracket)
    }

    fn close(&self, writer: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth.set(self.depth.get() - 1);
        writer.write_all(bracket)
    }
}

impl Formatter for &Encoder {
    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }

    fn write_raw_fragment<W: Write + ?Sized>(&mut self, to: &mut W, raw: &str) -> io::Result<()> {
        to.write_all(self.refuse_on(compact(raw, self.depth.get()))?.as_bytes())
    }
}

/// The output buffer, which refuses to grow past the encoder's limit.
struct Sink<'a> {
    encoder: &'a Encoder,
    bytes: &'a mut Vec<u8>,
}

impl Write for Sink<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let written = self.encoder.written.get() + bytes.len();
        self.encoder.check_size(written)?;
        self.encoder.written.set(written);
        let len = self.bytes.len() + bytes.len();
        // Doubling a large buffer would be most of a merge's peak memory.
        if len > self.bytes.capacity() && len > 1 << 20 {
            self.bytes.reserve_exact(bytes.len() + len / 8);
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Options and newtypes use stack but no level of JSON, so they are counted too.
const MAX_CALLS: usize = 5 * JSON_DEPTH.max;

/// Wraps a value, a serializer or an unfinished compound, so that each call passes through here.
struct Inspected<'e, T> {
    inner: T,
    context: Context<'e>,
}

/// Where a wrapped value is within the whole.
#[derive(Clone, Copy)]
struct Context<'e> {
    encoder: &'e Encoder,
    calls: usize,
    /// Whether the value, or each value of the compound, is a struct's field.
    field: bool,
}

impl<'e> Context<'e> {
    fn holding<T>(self, inner: T) -> Inspected<'e, T> {
        Inspected { inner, context: Self { calls: self.calls + 1, ..self } }
    }

    fn field(self, field: bool) -> Self {
        Self { field, ..self }
    }

    fn compound<T>(self, inner: T, fields: bool) -> Inspected<'e, T> {
        Inspected { inner, context: self.field(fields) }
    }

    fn open_collection(self, set: bool) {
        self.encoder.hint(Hint { set, variant: false, field: self.field });
    }

    fn open_variant(self) {
        self.encoder.hint(Hint { variant: true, ..Hint::default() });
    }
}

impl<'e, T> Inspected<'e, T> {
    fn root(inner: T, encoder: &'e Encoder) -> Self {
        Self { inner, context: Context { encoder, calls: 0, field: false } }
    }
}

impl<T: Serialize> Serialize for Inspected<'_, T> {
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        if self.context.calls > MAX_CALLS {
            let refusal = Err(JSON_DEPTH.exceeded(VALUE));
            return self.context.encoder.refuse_on(refusal).map_err(S::Error::custom);
        }
        self.inner.serialize(Inspected { inner, context: self.context })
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
        self.context.encoder.check_size(text.len()).map_err(S::Error::custom)?;
        self.inner.serialize_str(text)
    }

    /// The default would gather all of the text first, however long.
    fn collect_str<T: Display + ?Sized>(self, text: &T) -> Result<S::Ok, S::Error> {
        self.inner.collect_str(text)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.serialize_some(&self.context.field(false).holding(value))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_struct(name, &self.context.holding(value))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.context.open_variant();
        let value = self.context.field(false).holding(value);
        self.inner.serialize_newtype_variant(name, index, variant, &value)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let (name, context) = (bare_name::<I>(), self.context);
        context.open_collection(matches!(name, "HashSet" | "BTreeSet"));
        if name == "HashSet" {
            return self
                .inner
                .collect_seq(context.encoder.sorted(items).map_err(S::Error::custom)?);
        }
        self.inner.collect_seq(items.into_iter().map(|item| context.field(false).holding(item)))
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        self.context.open_collection(false);
        Ok(self.context.compound(self.inner.serialize_seq(len)?, false))
    }

    fn serialize_tuple(self, len: usize) -> Result<Self::SerializeTuple, S::Error> {
        Ok(self.context.compound(self.inner.serialize_tuple(len)?, false))
    }

    fn serialize_tuple_struct(
        self,
        name: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleStruct, S::Error> {
        Ok(self.context.compound(self.inner.serialize_tuple_struct(name, len)?, false))
    }

    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        self.context.open_variant();
        let inner = self.inner.serialize_tuple_variant(name, index, variant, len)?;
        Ok(self.context.compound(inner, false))
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        // A map of unknown length is how serde writes a struct with a flattened field.
        if len.is_some() {
            self.context.open_collection(false);
        }
        Ok(self.context.compound(self.inner.serialize_map(len)?, len.is_none()))
    }

    fn serialize_struct(self, name: Name, len: usize) -> Result<Self::SerializeStruct, S::Error> {
        Ok(self.context.compound(self.inner.serialize_struct(name, len)?, true))
    }

    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        self.context.open_variant();
        let inner = self.inner.serialize_struct_variant(name, index, variant, len)?;
        Ok(self.context.compound(inner, true))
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
                self.inner.$method($($key,)? &self.context.holding(value))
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
